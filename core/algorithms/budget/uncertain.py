"""Samples on which a classifier is uncertain, made by blending samples of different classes.

Where a classifier is sure, its softmax hides the noise of all layers before it. If nearly all samples are like that, a
budget is met by a finer output alone, and is missed on any data with closer decisions.
"""

import numpy as np

from fqtool.core.algorithms.candidate import CalibratedModel
from fqtool.core.data.spec import Sample
from fqtool.core.graph.links import is_stateful
from fqtool.core.graph.model import Array
from fqtool.core.metrics.tasks.examples import FloatModel

_SURE = 0.95
_ENOUGH_UNCERTAIN = 16
_MOST_BLENDS = 48
_BISECTIONS = 7


def uncertain_samples(model: CalibratedModel) -> list[Sample]:
    """None unless the first output is one row of probabilities, and few of the model's samples are uncertain."""
    output = model.tasks[0].output if model.tasks else None
    if not output or output.spec.writer not in ("SOFTMAX", "LOGISTIC") or is_stateful(model.graph):
        return []
    samples = [each for each in (*model.held_out, *model.samples) if each.entry == output.entry]
    if len({tuple((x.shape, x.dtype.kind) for x in each.values) for each in samples}) != 1:
        return []
    if any(x.dtype.kind != "f" for x in samples[0].values) or np.prod(output.tensor.shape[:-1]) != 1:
        return []
    float_model = FloatModel(model.graph, model.runtime)

    def probabilities(given: list[Sample]) -> Array:
        rows = np.stack([each[output.key].ravel() for each in float_model.values(given)])
        return rows if rows.shape[1] > 1 else np.hstack([1 - rows, rows])

    rows = probabilities(samples)
    classes = rows.argmax(axis=1)
    if np.count_nonzero(rows.max(axis=1) < _SURE) >= _ENOUGH_UNCERTAIN or np.ptp(classes) == 0:
        return []
    firsts = np.arange(min(len(samples), _MOST_BLENDS))
    seconds = [(others := np.flatnonzero(classes != classes[n]))[n % len(others)] for n in firsts]
    shares, blends = np.full(len(firsts), 0.5), list[Sample]()
    for step in range(2, _BISECTIONS + 2):
        blends = [_blend(samples[a], samples[b], share) for a, b, share in zip(firsts, seconds, shares, strict=True)]
        shares += np.where(probabilities(blends).argmax(axis=1) == classes[firsts], 1, -1) * 0.5**step
    return blends


def _blend(first: Sample, second: Sample, share: float) -> Sample:
    pairs = zip(first.values, second.values, strict=True)
    return Sample(first.entry, tuple(np.asarray(a + (b - a) * share, a.dtype) for a, b in pairs))
