"""Why a tensor's range or scale does not suit its values."""

import math
from dataclasses import replace

import numpy as np

from fqtool.core.base.intervals import UNBOUNDED, Interval, width
from fqtool.core.graph.dtypes import INT8, INT16
from fqtool.core.graph.model import Array, Operator
from fqtool.core.graph.values import real_constant
from fqtool.core.metrics.slices import distinct_slices
from fqtool.core.operators.roles import spec_of
from fqtool.core.operators.spec import Scale
from fqtool.core.operators.table import OPERATORS
from fqtool.verify.compare.pairs import TensorPair
from fqtool.verify.diagnosis.advice import (
    BEST_EFFORT,
    BUDGET,
    EXTERNAL_NORMALIZATION,
    SIXTEEN_BITS,
    Advice,
    Explanation,
    keep_float,
    keep_tensor_float,
    try_flags,
)
from fqtool.verify.diagnosis.evidence import ErrorKind, LayerEvidence, same_scale
from fqtool.verify.diagnosis.finding import Cause

_STRETCHED = 6.0  # A range this many times what matters has lost over two bits.
_SIGMOID_REACH = 8.0  # Past it, a logistic function is within 1/2000 of its limit.
_INT16_SPREAD = 500.0  # Channels that differ by more are too coarse in int16 as well.
RARE = 0.02  # The share of values that is still a tail.
MOST_TRIMMED = 100.0  # The quantizer keeps at least 1/64 of a range, and new samples reach a little further.
_TRY_A_BUDGET = try_flags(BUDGET, "to find what needs more bits")


def clipped(layer: LayerEvidence) -> Explanation:
    pair, values = layer.pair, layer.values[layer.pair]
    low, high = pair.range or UNBOUNDED
    share = float(_is_clipped(layer).mean())
    evidence = (
        f"Its range is {interval_text(low, high)}, but the values reach {interval_text(values.min(), values.max())}, "
        f"and {100 * share:.3g}% of them are clipped."
    )
    if not share:
        evidence = f"Its range of {interval_text(low, high)} fits the original, but earlier errors exceed it."
        return Explanation(Cause.CLIPPED_RANGE, evidence, _TRY_A_BUDGET)
    if _is_fixed(pair):
        return _fixed_range(layer, evidence)
    if uneven := _trimmed_channels(layer):
        return uneven
    if is_incidental(layer) or (pair.adjustment.trimmed and layer.on_calibration):
        why = "to keep it in float; the quantizer clipped this tail for a finer scale"
        return Explanation(Cause.OUTLIER_RANGE, evidence, try_flags(keep_tensor_float(layer.pairing, pair), why))
    text = "Calibrate on more samples that are like these and preprocessed in the same way. "
    is_tail = share < RARE and max(values.max(), high) - min(values.min(), low) < 2 * (high - low)
    if is_tail and not layer.pairing.was_tuned:
        advice = try_flags(BEST_EFFORT, "to leave room for such values", before=text)
        return Explanation(Cause.CLIPPED_RANGE, evidence, advice)
    return Explanation(Cause.CLIPPED_RANGE, evidence, Advice(text))


def is_incidental(layer: LayerEvidence) -> bool:
    """Whether all that it clips is a rare tail that was given up for a finer scale, or an inherited error."""
    share = float(_is_clipped(layer).mean())
    return layer.error_kind is ErrorKind.CLIPPING and (not share or (layer.pair.adjustment.trimmed and share < RARE))


def too_coarse(layer: LayerEvidence) -> Explanation:
    if _is_fixed(pair := layer.pair):  # No choice of ranges can help.
        evidence = f"Its scale of {pair.scale:.3g}, for {interval_text(*(pair.range or UNBOUNDED))}, is too coarse."
        return _near_singularity(layer) or _fixed_range(layer, evidence)
    found = sentinel(layer) or _shared_scale(layer) or _inherited_scale(layer) or _near_singularity(layer)
    return found or _ineffective_tail(layer) or uneven_channels(layer, pair) or _outliers(layer) or _too_few_bits(layer)


def sentinel(layer: LayerEvidence) -> Explanation | None:
    """One huge value that stands for "ignore this", in the tensor or in one that has its scale."""
    for pair in (layer.pair, *same_scale(layer.pairing, layer.pair)):
        if pair in layer.values and (found := _far_value(layer.values[pair])):
            far, share, rest = found
            op = layer.pairing.reference.producer(pair.reference)
            if op and (spec := OPERATORS.get(op.kind)) and spec.weights and spec.weights.bias is not None:
                continue  # A layer computes its extremes, so they are no sentinel.
            constants = layer.pairing.reference.constants(op) if op else []
            origin = next((t for t in constants if np.abs(real_constant(t)).max(initial=0) >= abs(far) / 2), None)
            evidence = (
                f"{share:.0%} of the values of {pair.source_name} are near {far:.3g}"
                f"{f', from the constant {origin.name}' if origin else ''}, and the others are within {rest:.3g}. "
                f"The scale of {layer.pair.source_name} is therefore {layer.pair.scale or 0:.3g}."
            )
            if origin is None:
                return Explanation(Cause.OUTLIER_RANGE, evidence, _TRY_A_BUDGET)
            return Explanation(Cause.SENTINEL_RANGE, evidence, _tuning(layer, "to leave that value out of the range"))
    return None


def uneven_channels(layer: LayerEvidence, pair: TensorPair) -> Explanation | None:
    values, scale = layer.values.get(pair), pair.scale
    if values is None or values.shape[1] < 2 or len(values) < 8:
        return None
    peaks = np.abs(values).max(0)
    widest, live = int(peaks.argmax()), peaks[peaks > 0]
    if live.size < 2 or peaks[widest] < 2 * _STRETCHED * (usual := float(np.quantile(live, 0.4, method="lower"))):
        return None
    column = np.abs(values[:, widest])
    if np.mean(column > _STRETCHED * usual) < 0.05:  # It is wide only now and then, which is an outlier.
        return None
    steps = f", which is {usual / scale:.2g} LSB" if scale else ""
    evidence = f"Channel {widest} reaches {peaks[widest]:.3g}, but a typical one only {usual:.3g}{steps}."
    advice = _tuning(layer, "to equalize the channels", pair)
    if _is_raw_feature(layer, pair):  # No layer before it could take factors, and int16 lacks the range too.
        options = [each for each in advice.options if each != SIXTEEN_BITS or peaks[widest] < _INT16_SPREAD * usual]
        why = "and normalise the features in the application, so that one scale suits them all"
        advice = try_flags(EXTERNAL_NORMALIZATION, why, *options)
    return Explanation(Cause.UNEVEN_CHANNELS, evidence, advice, pair=pair)


def interval_text(low: float, high: float) -> str:
    return f"{low + 0.0:.3g} to {high + 0.0:.3g}"


def _is_clipped(layer: LayerEvidence) -> Array:
    values, (low, high) = layer.values[layer.pair], layer.pair.range or UNBOUNDED
    slack = (layer.pair.scale or 0) / 2
    return (values < low - slack) | (values > high + slack)


def _is_raw_feature(layer: LayerEvidence, pair: TensorPair) -> bool:
    """Whether it is an input, or follows from one by sums and products with constants."""
    values, tensor = layer.pairing.reference, pair.reference
    while (op := values.producer(tensor)) and op.kind in ("ADD", "SUB", "MUL", "DIV") and len(values.inputs(op)) == 1:
        (tensor,) = values.inputs(op)
    return op is None


def _is_fixed(pair: TensorPair) -> bool:
    """Whether the kernel dictates the tensor's range."""
    spec = OPERATORS.get(pair.label)
    # The table has no uint8, whose kernels have the scales of int8.
    fixed = spec.fixed.get(INT16 if pair.tensor.dtype is INT16 else INT8) if spec else None
    return fixed is not None and math.isclose(pair.scale or 0, fixed[0], rel_tol=0.01)


def _fixed_range(layer: LayerEvidence, evidence: str) -> Explanation:
    pair = layer.pair
    evidence += f" The runtime fixes that range for every {pair.tensor.dtype} {pair.label}, whatever the calibration."
    # With its readers in integers, the result is rounded again, but to a range that suits it.
    alone, with_readers = keep_float(layer.pairing, layer.source_op), keep_tensor_float(layer.pairing, pair)
    first = alone if layer.error_kind is ErrorKind.CLIPPING else with_readers
    return Explanation(Cause.FIXED_RANGE, evidence, try_flags(first, "to lift that limit", with_readers))


def _trimmed_channels(layer: LayerEvidence) -> Explanation | None:
    """The quantizer clipped a few wide channels, to keep the others resolved. Wrong data would clip those too."""
    pair, values = layer.pair, layer.values[layer.pair]
    low, high = pair.range or UNBOUNDED
    if not pair.adjustment.trimmed or np.ptp(values) > MOST_TRIMMED * (high - low):
        return None
    peaks = np.abs(values).max(0)
    is_wide = peaks > _STRETCHED * np.quantile(peaks[peaks > 0], 0.4, method="lower")
    if _is_clipped(layer)[:, ~is_wide].mean() > RARE or not (found := uneven_channels(layer, pair)):
        return None
    cut = f" To keep it that large, the quantizer clipped the range to {interval_text(low, high)}."
    return replace(found, evidence=found.evidence + cut)


def _shared_scale(layer: LayerEvidence) -> Explanation | None:
    pairing, pair, own = layer.pairing, layer.pair, layer.values[layer.pair]
    scale, peak = pair.scale or 0, float(np.abs(own).max())
    why = "to give each quantity a scale of its own, or make them separate outputs of the model"
    for other in same_scale(pairing, pair):
        spec = OPERATORS.get(other.label)
        reach = float(np.abs(layer.values[other]).max()) if other in layer.values else 0
        if spec and spec.scale is Scale.SAME and reach > _STRETCHED * peak:
            evidence = (
                f"Its values reach {peak:.3g}, but {other.label} {other.source_name} joins them with values up to "
                f"{reach:.3g} under one scale of {scale:.3g}."
            )
            flags = keep_tensor_float(pairing, pair, with_writer=pair.parent is None)
            return Explanation(Cause.SHARED_SCALE, evidence, try_flags(flags, why, SIXTEEN_BITS))
    is_output = pairing.reference.is_output([pair, *same_scale(pairing, pair)][-1].reference)
    if len(parts := distinct_slices(own)) > 1 and (pair.label == "CONCATENATION" or is_output):
        sizes = ", ".join(f"[{part.start}:{part.stop}] up to {np.abs(own[:, part]).max():.3g}" for part in parts)
        evidence = f"Its last axis holds different quantities under one scale of {scale:.3g}: {sizes}."
        return Explanation(Cause.SHARED_SCALE, evidence, try_flags(keep_tensor_float(pairing, pair), why, SIXTEEN_BITS))
    return None


def _inherited_scale(layer: LayerEvidence) -> Explanation | None:
    pair, spec = layer.pair, OPERATORS.get(layer.pair.label)
    (low, high), own = pair.range or UNBOUNDED, layer.values[pair]
    if not spec or spec.scale is not Scale.SAME or np.ptp(own) * _STRETCHED / 2 > high - low:
        return None
    evidence = (
        f"{pair.label} has to keep the range of its input, {interval_text(low, high)}, but its values only run from "
        f"{interval_text(own.min(), own.max())}."
    )
    return Explanation(Cause.SHARED_SCALE, evidence, _tuning(layer, "to narrow that range"))


def _near_singularity(layer: LayerEvidence) -> Explanation | None:
    pair, values = layer.pair, np.abs(layer.values[layer.pair])
    scale, root = pair.scale or 0, layer.pairing.reference.root(pair.reference)
    for op in layer.pairing.reference.readers(root):
        spec = spec_of(op)
        steep = spec.logarithmic or spec.pole or op.input(spec.divisor) is pair.reference
        if steep and (share := float(np.mean(values < 2 * scale))):
            evidence = (
                f"{share:.0%} of its values, down to {values.min():.3g}, are within 2 LSB of zero (the scale is "
                f"{scale:.3g}), where the {op.kind} that reads it is steepest."
            )
            return Explanation(Cause.SMALL_VALUES_LOST, evidence, _TRY_A_BUDGET)
    return None


def _ineffective_tail(layer: LayerEvidence) -> Explanation | None:
    pair, values = layer.pair, layer.pairing.reference
    root = values.root(pair.reference)
    readers, (low, high) = values.readers(root), pair.range or UNBOUNDED
    if not readers or values.is_output(root):
        return None
    lows, highs = zip(*map(_effective_range, readers), strict=True)
    seen_low, seen_high = max(low, min(lows)), min(high, max(highs))
    if not 0 < 4 * (seen_high - seen_low) < high - low:
        return None
    steps = (seen_high - seen_low) / (pair.scale or 1)
    evidence = (
        f"Its range is {interval_text(low, high)}, though the {readers[0].kind} that reads it tells apart only "
        f"{interval_text(seen_low, seen_high)}. That part gets {steps:.0f} quantization steps."
    )
    return Explanation(Cause.OUTLIER_RANGE, evidence, _tuning(layer, "to clip it to that effective range"))


def _outliers(layer: LayerEvidence) -> Explanation | None:
    pair, values = layer.pair, layer.values[layer.pair]
    low, high = pair.range or UNBOUNDED
    live = values[values != 0]  # The zeros of a ReLU are exact in any range.
    bulk_low, bulk_high = np.quantile(live, [0.01, 0.99]).tolist() if live.size else (0.0, 0.0)
    bulk = width((bulk_low, bulk_high))
    if high - low < _STRETCHED * bulk:
        return None
    evidence = (
        f"Its range is {interval_text(low, high)}, but 98% of its values lie in {interval_text(bulk_low, bulk_high)}, "
        f"which gets {bulk / (pair.scale or 1):.0f} quantization steps."
    )
    if np.ptp(values) * _STRETCHED < high - low:
        evidence += " None comes near the limits, so the calibration data held outliers or was scaled otherwise."
    return Explanation(Cause.OUTLIER_RANGE, evidence, _tuning(layer, "to choose the range by MSE, not min/max"))


def _too_few_bits(layer: LayerEvidence) -> Explanation:
    pair = layer.pair
    evidence = (
        f"Its range of {interval_text(*(pair.range or UNBOUNDED))} suits its values, but the outputs depend on "
        f"differences finer than its scale of {pair.scale or 0:.3g}."
    )
    in_float = keep_tensor_float(layer.pairing, pair)
    return Explanation(Cause.COARSE_ACTIVATIONS, evidence, try_flags(SIXTEEN_BITS, "for a finer scale", in_float))


def _tuning(layer: LayerEvidence, why: str, pair: TensorPair | None = None) -> Advice:
    """Plain min/max models have most to gain from more effort. One that had it needs float."""
    in_float = keep_tensor_float(layer.pairing, pair or layer.pair)
    if layer.pairing.was_tuned or _is_fixed(pair or layer.pair):
        return try_flags(in_float, "to keep this tensor in float", SIXTEEN_BITS)
    return try_flags(BEST_EFFORT, why, in_float, SIXTEEN_BITS)


def _far_value(values: Array) -> tuple[float, float, float] | None:
    """The value at which a share of them sit, far from all others; that share; and how far the others reach."""
    far = float(values.flat[np.abs(values).argmax()])
    near = np.abs(values - far) <= 0.1 * abs(far)
    rest = float(np.abs(values[~near]).max(initial=0))
    in_one_channel = values.shape[1] > 2 and near.any(0).sum() == 1 and near.any(1).all()
    if 0 < rest * 2 * _STRETCHED < abs(far) and near.mean() >= 0.01 and not in_one_channel:
        return far, float(near.mean()), rest
    return None


def _effective_range(op: Operator) -> Interval:
    if (spec := OPERATORS.get(op.kind)) is None:
        return UNBOUNDED
    reach = _SIGMOID_REACH / spec.saturates if spec.saturates else math.inf
    return max(spec.effective_range[0], -reach), min(spec.effective_range[1], reach)
