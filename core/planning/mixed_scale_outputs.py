"""Find where an output joins quantities of very different scales, such as boxes in pixels and scores."""

import math
from collections.abc import Callable

import numpy as np

from fqtool.core.base.intervals import width
from fqtool.core.calibration.statistics import TensorStats
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Operator, Tensor
from fqtool.core.operators.roles import computed_inputs, data_inputs, spec_of
from fqtool.core.operators.spec import Flow
from fqtool.core.planning.ranges import Ranges

SCALE_GAP = 48  # A part this many times narrower than its tensor is left with five quantization steps or fewer.
_MOST_UNITS = 4


def joining_operators(output: Tensor, links: Links, ranges: Ranges, seen: TensorStats | None) -> list[Operator]:
    """The operators from the place where the quantities meet to the output; none for an ordinary output."""
    whole = width(ranges.activations.get(output, (0.0, 0.0)))
    found = _paths(output, links, _is_transparent, lambda op: _joins(op, ranges) or _gives_units(op))
    if not found and _has_small_channels(seen, whole):
        found = _paths(output, links, _moves, lambda op: not _moves(op) and not spec_of(op).fixed)
    return found


def _paths(
    output: Tensor, links: Links, passes: Callable[[Operator], bool], starts: Callable[[Operator], bool]
) -> list[Operator]:
    """The operators that satisfy `starts` and reach the output through ones that satisfy `passes`, and those paths."""
    near = [op for op in [links.producer.get(output)] if op]
    readers: dict[Operator, list[Operator]] = {op: [] for op in near}
    for op in near:
        for tensor in computed_inputs(op):
            if passes(op) and (producer := links.producer.get(tensor)):
                near += [] if producer in readers else [producer]
                readers.setdefault(producer, []).append(op)
    found = [op for op in near if starts(op)]
    known = set(found)
    for op in found:
        found += [reader for reader in dict.fromkeys(readers[op]) if reader not in known]
        known.update(readers[op])
    return found


def _moves(op: Operator) -> bool:
    return spec_of(op).flow is Flow.MOVES


def _is_transparent(op: Operator) -> bool:
    """Whether each value of the output is one value of an input, at most shifted, scaled or cut off."""
    spec = spec_of(op)
    arithmetic = spec.flow is not Flow.OPAQUE or spec.divisor is not None or spec.effective_range[0] == 0
    return _moves(op) or (arithmetic and not spec.fixed and len(computed_inputs(op)) == 1)


def _joins(op: Operator, ranges: Ranges) -> bool:
    if not _moves(op) or len(parts := computed_inputs(op)) < 2:
        return False
    widths = [width(ranges.activations.get(part, (0.0, 0.0))) for part in parts]
    return any(0 < each * SCALE_GAP < max(widths) for each in widths)


def _gives_units(op: Operator) -> bool:
    """Whether it converts units, as a product with [640, 640, 640, 640, 1] does. Learned factors do not repeat."""
    factors = [tensor.data for _, tensor in data_inputs(op) if tensor.data is not None]
    if not factors or not (spec_of(op).flow is Flow.MULTIPLIES or spec_of(op).divisor is not None):
        return False
    units = np.unique(np.abs(factors[0][factors[0] != 0])).tolist()
    return 1 < len(units) <= min(_MOST_UNITS, factors[0].size - 1) and units[0] * SCALE_GAP < units[-1]


def _has_small_channels(stats: TensorStats | None, whole: float) -> bool:
    if stats is None or stats.channels is None or not 0 < whole < math.inf:
        return False
    low, high = np.nan_to_num(stats.channels).astype(np.float64)
    size = np.maximum(-low, high)
    alive = (low != 0) & (high - low > size / 4)  # Neither a rarely firing ReLU nor nearly constant.
    return bool(np.any(alive & (size * SCALE_GAP < whole) & (size > 1e-4 * whole)))
