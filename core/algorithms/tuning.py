"""Run an effort's algorithms, and keep the result only if it beats min/max on the real interpreter.

The score is the task's loss. It is measured on the samples that tuned the candidate, and on others that did not.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np
from threadpoolctl import threadpool_limits

from fqtool.core.algorithms.candidate import CalibratedModel, Candidate
from fqtool.core.algorithms.efforts import EFFORTS, Schedule
from fqtool.core.algorithms.interface import Algorithm, Context, affordable
from fqtool.core.base.notes import Note
from fqtool.core.calibration.statistics import KEPT_SAMPLES
from fqtool.core.graph.dtypes import INT4, INT8
from fqtool.core.metrics.score import Losses, Score, is_surely_worse, joined
from fqtool.core.planning.recipe import Recipe

_GRAPH_CHANGE_DB = 3.0  # The gain that makes a change of operators worth its risk on other runtimes.
_TIE_DB = 0.5  # Within this, the first trial wins over its variants.
_CHANCE_DB = 2.0  # By so much, a trial can lead the refined candidate on these samples and on no others.
_HEADROOM_GAIN_DB = 1.0
_FEWEST_TO_CROSS_VALIDATE = 8


def tune(model: CalibratedModel, recipe: Recipe) -> Candidate:
    """The most accurate candidate that the recipe's effort finds."""
    start = Candidate.min_max(model, recipe)
    precisions = [each.precision for each in start.plan.operators.values()]
    if recipe.effort not in EFFORTS or not any(each.is_integer or each.weights in (INT4, INT8) for each in precisions):
        return start
    if not model.samples:
        note = Note("the statistics hold no samples to tune on, so this is --effort fast.")
        return start.with_notes(note) if model.observed else start
    schedule = EFFORTS[recipe.effort]
    model = replace(model, samples=affordable(model.graph, model.samples[:KEPT_SAMPLES], schedule.sample_work))
    # One thread each keeps the order of BLAS's sums, and so the model's bytes, the same on any number of cores.
    with threadpool_limits(1), np.errstate(all="ignore"):
        model.on_progress("Measuring channels", 0, None)
        context = Context(model, recipe, model.reference(model.samples, recipe))
        start = replace(start, model=model)
        floor = context.losses(start)
        for algorithm in schedule.graph_changes if recipe.rewrites else ():
            if (changed := algorithm.apply(start, context)) is not start:
                losses = context.losses(changed)
                if Score.of(losses).worst >= Score.of(floor).worst + _GRAPH_CHANGE_DB:
                    start, floor, context = changed, losses, Context(changed.model, recipe, context.reference)
        return _keep_if_better(start, floor, context, schedule)


def _keep_if_better(start: Candidate, floor: Losses, context: Context, schedule: Schedule) -> Candidate:
    """Where all the algorithms together score under the floor, fewer may not."""
    # A budget's search judges on the held-out samples itself, so they must not choose its candidates too.
    held_out = start.model.reference([] if start.recipe.held_out else start.model.held_out, start.recipe)
    unseen_floor = held_out.errors(start.build().graph)

    def is_better(candidate: Candidate, losses: Losses) -> bool:
        """So few held-out samples can show that tuning overfitted, but may favour min/max by chance."""
        unseen = held_out.errors(candidate.build().graph)
        lead = Score.of(joined(losses, unseen)).lead(Score.of(joined(floor, unseen_floor)))
        return lead >= 0 and not is_surely_worse(unseen, unseen_floor)

    for attempt in dict.fromkeys([schedule, *map(schedule.without, schedule.fallbacks)]):
        trials = _trials(start, context, attempt)
        if better := next((candidate for candidate, losses in trials if is_better(candidate, losses)), None):
            return better
        if attempt is schedule and (lead := _cross_validated_lead(start, schedule)) >= _HEADROOM_GAIN_DB:
            text = f"ranges wider than min/max scored {lead:.1f} dB better in cross-validation, so they were used."
            tighter = _applied(_substituted(schedule.algorithms, schedule.less_headroom), start, context)
            return tighter.with_notes(Note(f"{text} They cost SQNR on calibration samples."))
    return start.with_notes(Note("tuning did not beat min/max, so that was kept."))


def _trials(start: Candidate, context: Context, schedule: Schedule) -> list[tuple[Candidate, Losses]]:
    """One for each variant that is affordable, and the refined one; the most promising first."""

    def measured(algorithms: Sequence[Algorithm]) -> tuple[Candidate, Losses]:
        candidate = _applied(algorithms, start, context)
        return candidate, context.losses(candidate)

    def score(trial: tuple[Candidate, Losses]) -> float:
        return Score.of(trial[1]).overall

    lists = [schedule.algorithms, *(_substituted(schedule.algorithms, [each]) for each in schedule.variants)]
    trials = [measured(each) for each in lists[: max(int(schedule.trial_work / context.work), 1)]]
    scores = [score(trial) - _TIE_DB * bool(place) for place, trial in enumerate(trials)]
    trials.sort(key=score, reverse=True)
    if schedule.refinements:
        refined = measured(_substituted(lists[int(np.argmax(scores))], schedule.refinements))
        if score(refined) >= np.median(scores) - _CHANCE_DB:
            trials.insert(0, refined)
    return trials


def _cross_validated_lead(start: Candidate, schedule: Schedule) -> float:
    """The algorithms' lead over min/max in dB, by two-fold cross-validation.

    On the samples that set it, min/max never saturates, so there it beats any candidate that leaves headroom.
    """
    model, recipe = start.model, start.recipe
    samples = model.samples + ([] if recipe.held_out else model.held_out)
    if len(samples) < _FEWEST_TO_CROSS_VALIDATE or not start.plan.groups:
        return 0.0
    tuned_losses: Losses = {}
    plain_losses: Losses = {}
    folds = samples[: len(samples) // 2], samples[len(samples) // 2 :]
    for train, test in permutations(model.reference(each, recipe) for each in folds):
        plain = Candidate.min_max(model.limited_to(list(train.samples)), recipe)
        tuned = _applied(schedule.algorithms, plain, Context(plain.model, recipe, train))
        tuned_losses = joined(tuned_losses, test.errors(tuned.build().graph))
        plain_losses = joined(plain_losses, test.errors(plain.build().graph))
    return Score.of(tuned_losses).lead(Score.of(plain_losses))


def _applied(algorithms: Iterable[Algorithm], candidate: Candidate, context: Context) -> Candidate:
    for algorithm in algorithms:
        candidate = algorithm.apply(candidate, context)
    return candidate


def _substituted(algorithms: Iterable[Algorithm], replacements: Iterable[Algorithm]) -> tuple[Algorithm, ...]:
    by_class = {type(each): each for each in replacements}
    return tuple(by_class.get(type(each), each) for each in algorithms)
