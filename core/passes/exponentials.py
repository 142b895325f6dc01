"""Stable forms of the activations that converters spell with EXP, whose large results swamp its small ones.

They are recognised by what they compute on a grid, so the order of operands and a guard against overflow do not matter.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from fqtool.core.base.intervals import Interval, magnitude
from fqtool.core.base.notes import Note, counted
from fqtool.core.graph.dtypes import FLOAT32, INT16, DType
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Array, Operator, Tensor
from fqtool.core.passes.elementwise import ElementwiseFunction, evaluate, find_functions, grid
from fqtool.core.passes.rewriter import Replacement, Rewriter

_LEAST_REACH = 1e4  # Of the grid. A clamp must not lie beyond it.
_OVERFLOW = 80.0  # The exponential of more overflows float32.
_TOLERANCE = 1e-5
_ROUNDING = 1e-15  # Of 1 + exp(x), in float64.

_Basis = Callable[[Array], list[Array]]


@dataclass(frozen=True)
class _Match:
    """`last` writes the sum of the basis functions of `exponent`, each times its gain."""

    exponent: Tensor
    interval: Interval  # The exponent's range.
    last: Operator
    gains: list[float]
    dtype: DType


def stable_softplus(rewriter: Rewriter) -> list[Note]:
    """log(1 + exp(x)) = relu(x) - log(sigmoid(|x|)). Mish is x * tanh(softplus(x)), so this covers it too."""
    # A delegate takes EXP and LOG only in float, where they are stable as they are.
    for found in () if rewriter.delegate else _matches(rewriter, lambda x: [np.logaddexp(0, x)]):
        new, x, (gain,) = Replacement(rewriter, found.last.outputs[0]), found.exponent, found.gains
        size = new.op("ABS", [x], (0.0, magnitude(found.interval)))
        rest = new.op("LOG", [new.op("LOGISTIC", [size], (0.5, 1.0))], (-math.log(2), 0.0))
        # Unlike RELU, MAXIMUM keeps its input's scale and so rounds nothing.
        positive = new.op("MAXIMUM", [x, 0.0], (0.0, max(found.interval[1], 0.0)))
        low, high = np.logaddexp(0, found.interval).tolist()
        _scale(new, new.op("SUB", [positive, rest], (low, high)), gain)
        rewriter.replace(found.last, new, found.dtype)
    count = rewriter.finish()
    text = f"wrote {counted(count, 'softplus function')} as relu(x) - log(sigmoid(|x|)), whose values stay small."
    return [Note(text)] if count else []


def stable_selu(rewriter: Rewriter) -> list[Note]:
    """a * x for a positive x, and b * (exp(x) - 1) for the others, is a * leaky_relu(elu(x), b / a)."""
    for found in _matches(rewriter, lambda x: [np.maximum(x, 0), np.expm1(np.minimum(x, 0))]):
        new, x, (above, below) = Replacement(rewriter, found.last.outputs[0]), found.exponent, found.gains
        if min(above, below) <= 0:
            continue
        least, high = min(found.interval[0], 0.0), max(found.interval[1], 0.0)
        low = math.expm1(least)
        needs_int16 = found.dtype is INT16 or rewriter.may_widen  # ELU is int8 only.
        if not (needs_int16 and rewriter.can_run([Operator("EXP", [x], [x])], INT16)):
            unit = new.op("ELU", [x], (low, high))
        else:
            power = new.op("EXP", [new.op("MINIMUM", [x, 0.0], (least, 0.0))], (low + 1, 1.0))
            parts = [new.op("MAXIMUM", [x, 0.0], (0.0, high)), new.op("SUB", [power, 1.0], (low, 0.0))]
            unit = new.op("ADD", parts, (low, high))
        if abs(below / above - 1) > _TOLERANCE:
            unit = new.op("LEAKY_RELU", [unit], (low * below / above, high), alpha=below / above)
        _scale(new, unit, above)
        rewriter.replace(found.last, new, found.dtype)
    count = rewriter.finish()
    text = f"wrote {counted(count, 'SELU or ELU function')} so that EXP sees no positive values."
    return [Note(text)] if count else []


def _scale(new: Replacement, tensor: Tensor, gain: float) -> None:
    if abs(gain - 1) > _TOLERANCE:
        new.op("MUL", [tensor, gain])


def _matches(rewriter: Rewriter, basis: _Basis) -> Iterator[_Match]:
    for subgraph in rewriter.graph.subgraphs:
        for function in find_functions(subgraph) if any(op.kind == "EXP" for op in subgraph.operators) else ():
            for op in function.operators:
                interval = rewriter.ranges.get(op.present[0].key) if op.kind == "EXP" else None
                if interval and math.isfinite(magnitude(interval)) and (fit := _fit(rewriter, function, op, basis)):
                    yield _Match(op.present[0], interval, *fit, rewriter.compute(op))


def _fit(
    rewriter: Rewriter, function: ElementwiseFunction, exp: Operator, basis: _Basis
) -> tuple[Operator, list[float]] | None:
    """An integer operator after `exp` that writes a weighted sum of the basis, and the weights.

    It is the last one whose replacement makes `exp` needless, or else the first.
    """
    seen = magnitude(rewriter.ranges.get(function.tensors[0].key, (0.0, 0.0)))
    reach = max(_LEAST_REACH, min(2 * seen, 1e30))
    values = evaluate(function.steps, grid(function.steps, (-reach, reach)))
    exponent, start = values[function.tensors.index(exp.present[0])], function.operators.index(exp)
    if not (exponent > 3).any():  # It is stable already.
        return None
    integer = takewhile(lambda op: rewriter.compute(op) is not FLOAT32, function.operators[start:])
    fits = []
    for op, result in zip(integer, values[start + 1 :], strict=False):
        known = np.isfinite(result) & np.isfinite(exponent)
        is_whole = op.outputs[0].shape == exp.present[0].shape and known[np.abs(exponent) < _OVERFLOW].all()
        if is_whole and (gains := _gains(np.stack(basis(exponent[known]), axis=1), result[known])):
            fits.append((op, gains))
    complete = [each for each in fits if _is_read_only_through(each[0], exp, function, rewriter.links)]
    return next(iter(complete[-1:] or fits), None)


def _is_read_only_through(last: Operator, exp: Operator, function: ElementwiseFunction, links: Links) -> bool:
    reached = [exp]
    for op in reached:
        if op not in function.operators or op.outputs[0] in links.outputs:
            return False
        reached += [each for each, _ in links.consumers(op.outputs[0]) if each is not last and each not in reached]
    return True


def _gains(columns: Array, result: Array) -> list[float] | None:
    """The fit must hold for the smallest results too: an epsilon there may protect a LOG or a DIV."""
    gains = np.linalg.lstsq(columns, result, rcond=None)[0]
    fitted, least = columns @ gains, np.abs(gains).min()
    rounding = _ROUNDING * np.abs(gains).max() * (fitted != 0)
    is_close = (np.abs(fitted - result) <= _TOLERANCE * np.abs(fitted) + rounding).all()
    return gains.tolist() if least > _TOLERANCE and is_close else None
