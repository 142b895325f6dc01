"""Why an operator computes something other than the float one, even before its result is rounded."""

import math
from collections.abc import Callable

import numpy as np

from fqtool.core.base.intervals import UNBOUNDED
from fqtool.core.base.notes import short_name
from fqtool.core.graph.dtypes import FLOAT32, INT4, INT32
from fqtool.core.graph.edit import is_rewritten
from fqtool.core.graph.model import Array, Tensor
from fqtool.core.graph.sparse import densify
from fqtool.core.graph.value_graph import range_of, scale_of
from fqtool.core.graph.values import real_constant, to_real
from fqtool.core.metrics.error import Error
from fqtool.core.operators.spec import Scale
from fqtool.core.operators.table import OPERATORS
from fqtool.verify.compare.pairs import TensorPair
from fqtool.verify.diagnosis import ranges
from fqtool.verify.diagnosis.advice import BEST_EFFORT, SIXTEEN_BITS, Advice, Explanation, keep_float, try_flags
from fqtool.verify.diagnosis.evidence import ErrorKind, LayerEvidence, inputs_of
from fqtool.verify.diagnosis.finding import Cause

_EXACT_DB = 90.0  # As weights are that were trained on the grid.
_SAME_DB = 35.0  # Constants that are this close differ only by their rounding.
_OFF_SCALE = 1.2  # Neither rounding nor a refit changes a layer's gain by this factor.
_FEWEST_VALUES = 16
_SHIFT = 0.25  # The least share of a layer's error that a wrong bias puts in the means, even behind a ReLU.


def miscomputed(layer: LayerEvidence) -> Explanation:
    uneven = (ranges.uneven_channels(layer, pair) for pair in inputs_of(layer.pairing, layer.pair))
    return (
        _changed_weights(layer)
        or _other_params(layer)
        or _wrong_scale(layer)
        or _bias(layer)
        or _scale_mismatch(layer)
        or ranges.sentinel(layer)
        or _rewritten(layer)
        or _constants(layer, next(filter(None, uneven), None))
        or _kernel(layer)
    )


def _constant_pair(layer: LayerEvidence, position: int | None) -> tuple[Tensor, Tensor] | None:
    """An input of the operator in the reference and in the quantized model, if it is a dense constant in both."""
    pairing, op, source_op = layer.pairing, layer.pair.op, layer.source_op
    if not op or not source_op or not (source := source_op.input(position)) or not (tensor := op.input(position)):
        return None
    source, tensor = pairing.reference.root(source), pairing.quantized.root(tensor)
    dense = source in pairing.reference.constants(source_op) and tensor in pairing.quantized.constants(op)
    return (source, tensor) if dense and source.shape == tensor.shape else None


def _changed_weights(layer: LayerEvidence) -> Explanation | None:
    """Weights that differ for another reason than rounding: they were pruned, or trained further."""
    pairing, op, source_op = layer.pairing, layer.pair.op, layer.source_op
    weights = spec.weights if (spec := OPERATORS.get(layer.pair.label)) else None
    if not op or not source_op or not weights or pairing.was_tuned:
        return None
    if not (source := source_op.input(weights.input)) or not (tensor := op.input(weights.input)):
        return None
    source, tensor = pairing.reference.root(source), pairing.quantized.root(tensor)
    if source.data is None or source.sparsity or tensor.data is None or source.shape != tensor.shape:
        return None
    if tensor.dtype is not FLOAT32 and not tensor.sparsity:
        return None
    wanted, got = real_constant(source), to_real(tensor, densify(tensor) if tensor.sparsity else tensor.data)
    if (sqnr_db := Error.between(wanted, got).sqnr_db) > _SAME_DB:
        return None
    evidence = (
        f"Its weights {short_name(source.name)} have an SQNR of {sqnr_db:.1f} dB, and {np.mean(got == 0):.0%} of them "
        f"are zero, against {np.mean(wanted == 0):.0%} in the original."
    )
    advice = Advice("If they were pruned, prune less or fine-tune. Otherwise check that the models belong together.")
    return Explanation(Cause.CHANGED_WEIGHTS, evidence, advice, model_wide=True)


def _other_params(layer: LayerEvidence) -> Explanation | None:
    """Between two quantized models with the same constants, the difference may just as well be the reference's."""
    op = layer.pair.op
    constants = filter(None, (_constant_pair(layer, position) for position in range(len(op.inputs) if op else 0)))
    if not op or any(Error.between(*map(real_constant, each)).sqnr_db < _SAME_DB for each in constants):
        return None
    # The reference's operator rounds its inputs with its own scale, so the cause may lie in an input.
    pair = max([layer.pair, *inputs_of(layer.pairing, layer.pair)], key=_scale_gap)
    if not _scale_gap(pair):
        return None
    first, second = (
        f"{tensor.dtype} from {ranges.interval_text(*limits)}" if (limits := range_of(tensor)) else str(tensor.dtype)
        for tensor in (pair.reference, pair.tensor)
    )
    evidence = f"The first model holds it as {first}, the second as {second}."
    advice = Advice("Verify each against the float model to see which of them is wrong.")
    return Explanation(Cause.OTHER_ENCODING, evidence, advice, pair)


def _scale_gap(pair: TensorPair) -> float:
    """How far a quantized reference's scale is from the other model's."""
    theirs, ours = scale_of(pair.reference), pair.scale
    return 0.0 if theirs is None else math.inf if ours is None else abs(math.log(theirs / ours))


def _wrong_scale(layer: LayerEvidence) -> Explanation | None:
    """A layer whose results are right but for one factor."""
    spec, got, wanted = OPERATORS.get(layer.pair.label), layer.computed, layer.computed - layer.residual
    if not spec or not spec.weights or _cancels(layer, lambda error: error):
        return None
    (low, high), slack = layer.pair.range or UNBOUNDED, (layer.pair.scale or 0) / 2
    # Values that saturate, or that an activation clips, tell nothing of the factor.
    free = (np.minimum(got, wanted) > low + slack) & (np.maximum(got, wanted) < high - slack) & (got * wanted != 0)
    counts = np.maximum(free.sum(0), 1)
    x, y = ((each - (each * free).sum(0) / counts)[free] for each in (wanted, got))  # Without the bias.
    if x.size < _FEWEST_VALUES or not x.any():
        return None
    gain, error = float(x @ y / (x @ x)), np.square(y - x).sum()
    fits = np.square(y - gain * x).sum() < 0.1 * error and error > 0.1 * np.square(layer.residual[free]).sum()
    if not fits or gain <= 0 or 1 / _OFF_SCALE < gain < _OFF_SCALE:
        return None
    evidence = f"On the same inputs, its results are {gain:.2g} times the original's, so its weights' scales are off."
    in_float = keep_float(layer.pairing, layer.source_op)
    return Explanation(Cause.WRONG_SCALE, evidence, try_flags(BEST_EFFORT, "to compute them afresh", in_float))


def _cancels(layer: LayerEvidence, part: Callable[[Array], Array], share: float = 0.5) -> bool:
    """Whether that part of the per-layer error is gone from the cumulative one, as in a refitted layer."""
    expected = layer.values[layer.pair]
    left = part(layer.computed - np.clip(expected, *(layer.pair.range or UNBOUNDED)))
    return bool(np.square(left).sum() < share * np.square(part(layer.residual)).sum())


def _bias(layer: LayerEvidence) -> Explanation | None:
    spec = OPERATORS.get(layer.pair.label)
    if not spec or not spec.weights or not (found := _constant_pair(layer, spec.weights.bias)):
        return None
    source, tensor = found
    wanted, got = real_constant(source), real_constant(tensor)
    wanted = layer.pair.adjustment.rescale(layer.pair.reference_adjustment.to_source(wanted))
    misses = np.nan_to_num(got - wanted).astype(np.float64)
    worst = int(np.abs(misses).argmax())
    example = f"in channel {worst} it is {got.flat[worst]:.3g} instead of {wanted.flat[worst]:.3g}"
    in_float = keep_float(layer.pairing, layer.source_op)
    if np.mean(np.square(misses)) < 0.5 * np.mean(np.square(layer.residual)):
        return None
    most = INT32.limits[1] * tensor.quantization.scale if tensor.dtype is INT32 and tensor.quantization else np.inf
    if over := int(np.count_nonzero(np.abs(wanted) > 0.999 * most)):
        evidence = (
            f"In {over} of {wanted.size} channels, the bias {short_name(source.name)} does not fit 32 bits: {example}."
        )
        why = "or any other effort, since fqtool widens the weights' scale until the bias fits"
        return Explanation(Cause.SATURATED_BIAS, evidence, try_flags(BEST_EFFORT, why, in_float))
    # A refitted bias differs too, but it leaves the channels' means where the original has them.
    shifts = np.square(layer.residual.mean(0)).mean() > _SHIFT * np.square(layer.residual).mean()
    if layer.pairing.is_ours and (not shifts or _cancels(layer, lambda error: error.mean(0))):
        return None
    evidence = f"The bias {short_name(source.name)} is not the original's: {example}."
    return Explanation(Cause.WRONG_BIAS, evidence, try_flags(BEST_EFFORT, "to compute it afresh", in_float))


def _scale_mismatch(layer: LayerEvidence) -> Explanation | None:
    pair, spec = layer.pair, OPERATORS.get(layer.pair.label)
    limits = pair.range
    others = [each for each in inputs_of(layer.pairing, pair) if each.range not in (None, limits)]
    if not spec or spec.scale is not Scale.SAME or not limits or not others:
        return None
    evidence = (
        f"{pair.label} copies integers without rescaling them, yet its range is {ranges.interval_text(*limits)} and "
        f"that of its input {others[0].source_name} is {ranges.interval_text(*(others[0].range or limits))}."
    )
    advice = try_flags(BEST_EFFORT, "or any other effort, which gives both one scale")
    return Explanation(Cause.SCALE_MISMATCH, evidence, advice)


def _rewritten(layer: LayerEvidence) -> Explanation | None:
    """The tensors inside a rewrite have no counterparts, so their rounding shows at its last operator."""
    op, values = layer.pair.op, layer.pairing.quantized
    if not op or not any(map(is_rewritten, values.inputs(op))):
        return None
    evidence = "It is the last of several operators that replace the original's, each of which rounds."
    advice = try_flags(keep_float(layer.pairing, layer.source_op), "to keep it in float", SIXTEEN_BITS)
    return Explanation(Cause.COARSE_ACTIVATIONS, evidence, advice)


def makes_up_for_earlier_error(layer: LayerEvidence) -> bool:
    """A layer that was refitted to its quantized inputs differs from the original on purpose.

    It then cancels some of the error that it inherits, or at least differs by less than that error.
    """
    spec = OPERATORS.get(layer.pair.label)
    if not (layer.pairing.was_tuned and layer.error_kind is ErrorKind.OPERATOR and spec and spec.weights):
        return False
    inherited = layer.computed - layer.residual - np.clip(layer.values[layer.pair], *(layer.pair.range or UNBOUNDED))
    return _cancels(layer, lambda error: error, 1.0) or np.square(layer.residual).sum() < np.square(inherited).sum()


def _constants(layer: LayerEvidence, uneven_input: Explanation | None) -> Explanation | None:
    pair = layer.pair
    stored = layer.pairing.quantized.constants(pair.op) if pair.op else []
    if not stored or pair.op is None:
        return None
    tensor = max(stored, key=lambda each: (each.dtype is not INT32, each.data.size if each.data is not None else 0))
    position = [each and layer.pairing.quantized.root(each) for each in pair.op.inputs].index(tensor)
    found, facts = _constant_pair(layer, position), [f"are {tensor.dtype}"]
    sqnr_db = Error.between(*map(real_constant, found)).sqnr_db if found else None
    if sqnr_db is not None and sqnr_db > _EXACT_DB:
        return uneven_input
    one_scale = tensor.quantization is not None and tensor.quantization.scale.size == 1
    if tensor.quantization and tensor.quantization.scale.size:
        facts[0] += " with one scale" if one_scale else " with a scale for each channel"
    levels = np.unique(tensor.data).size if tensor.data is not None and tensor.dtype.numpy.itemsize == 1 else 256
    if few_levels := levels < 32 and tensor.dtype is not INT4 and np.prod(tensor.shape) > 8 * levels:
        facts.append(f"take only {levels} different values")
    if sqnr_db is not None and not layer.pairing.was_tuned:
        facts.append(f"have an SQNR of {sqnr_db:.1f} dB")
    name = short_name((found[0] if found else tensor).name)
    told = " and ".join(filter(None, [", ".join(facts[:-1]), facts[-1]]))
    evidence = f"Its weights {name} {told}."
    if uneven_input and not few_levels and tensor.dtype is not INT4:
        return uneven_input
    in_float, spec = keep_float(layer.pairing, layer.source_op), OPERATORS.get(pair.label)
    per_tensor = one_scale and spec and spec.weights and spec.weights.required
    before = "Leave out --disable-per-channel if the target allows it. " if per_tensor else ""
    if tensor.dtype is INT4:
        advice = try_flags(("--weight-bits", "8"), "for finer weights", in_float, before=before)
    elif not spec or not spec.weights or not tensor.quantization or (layer.pairing.was_tuned and not few_levels):
        advice = try_flags(in_float, "to keep this operator in float", before=before)
    else:
        advice = try_flags(BEST_EFFORT, "to round the weights with GPTQ", in_float, before=before)
    return Explanation(Cause.COARSE_WEIGHTS, evidence, advice, model_wide=bool(per_tensor) or tensor.dtype is INT4)


def _kernel(layer: LayerEvidence) -> Explanation:
    largest, scale = float(np.abs(layer.residual).max()), layer.pair.scale
    size = f"{largest / scale:.3g} LSB" if scale else f"{largest:.3g}"
    evidence = f"On the same inputs, it differs from the original's {layer.pair.label} by up to {size}."
    before = "Verify with other --kernels to see whether the runtime is at fault. "
    advice = try_flags(keep_float(layer.pairing, layer.source_op), "to keep it in float", before=before)
    return Explanation(Cause.KERNEL_ERROR, evidence, advice)
