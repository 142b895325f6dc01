import operator
from functools import cache, partial, reduce

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from fqtool.core.metrics.catalog import METRIC_NAMES
from fqtool.core.metrics.evaluation import metrics_of
from fqtool.core.metrics.tasks.inference import infer_tasks
from fqtool.core.metrics.tasks.task import Answers, Limit, allowed
from support import task_models as models
from support.paths import ROOT

SAMPLES = 12
PAIRS = {  # A builder, and how to change its model.
    "softmax": (models.classifier, {"shift": [0, 5, 0, 0, 0]}),
    "class numbers": (partial(models.classifier, "class"), {"shift": [0, 5, 0, 0, 0]}),
    "multi-label": (partial(models.classifier, "sigmoid", 9 * models.normal(24, 4)), {"shift": 5}),
    "segmentation": (models.segmenter, {"moved": 2}),
    "language model": (models.language_model, {"noise": 0.3}),
    "keypoints": (models.landmarks, {"gain": 30}),
    "heatmaps": (models.heatmaps, {"moved": 2}),
    "embedding": (partial(models.classifier, "unit", models.normal(24, 8)), {"shift": 0.5}),
    "regression": (partial(models.identity, models.normal(24, 3), gain=0.8), {"shift": 0.5}),
    "raw anchors": (models.raw_detector, {"shift": -2, "moved": 1}),
    "YOLO": (partial(models.yolo, 5), {"shift": -2, "moved": 1}),
    "list": (models.ssd, {"shift": -3, "moved": 1}),
}


@cache
def measured(name):
    """The task, and each sample's tally, with labels where the task takes them."""
    build, changes = PAIRS[name]
    ours, theirs = build().examples(), build(**changes).examples()
    (task,) = infer_tasks(ours)
    tallies = []
    for sample, expected, actual in list(zip(ours.samples, ours.results, theirs.results, strict=True))[:SAMPLES]:
        answers = Answers(sample.values, expected, actual)
        labels = task.decisions(answers)[0] if hasattr(task, "decisions") else expected[task.output.key] + 1
        tallies.append(task.measure(Answers(sample.values, expected, actual, labels)))
    return task, tallies


def merged(tallies):
    names = dict.fromkeys(name for each in tallies for name in each)
    return {name: reduce(operator.add, [each[name] for each in tallies if name in each]) for name in names}


def judged(task, tally):
    return metrics_of(task, tally) | {f"limit of {each.metric}": each.value for each in task.limits(tally)}


@pytest.mark.parametrize("name", PAIRS)
@settings(max_examples=10)
@given(order=st.permutations(range(SAMPLES)), cuts=st.sets(st.integers(1, SAMPLES - 1)))
def test_any_order_and_split_of_the_samples_gives_the_same_metrics_and_limits(name, order, cuts):
    task, tallies = measured(name)
    groups = [merged([tallies[n] for n in group]) for group in np.split(order, sorted(cuts))]
    assert judged(task, merged(groups)) == pytest.approx(judged(task, merged(tallies)), rel=1e-5)


@pytest.mark.parametrize("name", PAIRS)
def test_every_metric_and_limit_is_in_the_catalog(name):
    task, tallies = measured(name)
    total = merged(tallies)
    names = {*task.metrics(total), *task.sample_metrics, *(each.metric for each in task.limits(total))}
    assert names <= set(METRIC_NAMES)


def test_the_manual_defines_every_metric():
    manual = (ROOT / "docs" / "tasks.md").read_text(encoding="utf-8")
    assert [name for name in METRIC_NAMES if f"`{name}`" not in manual] == []


def test_a_limit_answers_with_a_python_bool():
    assert Limit("kl", np.float64(0.5), False).admits(0.5) is True
    assert Limit("cosine", 0.9, True).admits(np.float32(0.5)) is False
    assert Limit("cosine", 0.9, True).admits(np.nan) is False


def test_a_limit_forgives_rounding():
    assert Limit("accuracy_drop", 0.01, False).admits(1 - 0.99)


def test_the_allowance_for_chance_approaches_the_rate():
    assert [allowed(count, 0.02) for count in (0, 10, 100, 10_000)] == [0, 1, 4, 223]
