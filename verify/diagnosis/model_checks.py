"""Findings that need no search: the data against the inputs' ranges, the device, and operators left in float."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from fqtool.core.base.errors import listing
from fqtool.core.base.intervals import UNBOUNDED, width
from fqtool.core.graph.dtypes import FLOAT32
from fqtool.core.graph.model import Array, Operator
from fqtool.core.graph.normalization import is_restored
from fqtool.core.graph.value_graph import CONVERSIONS, scale_of
from fqtool.core.operators.roles import spec_of
from fqtool.core.passes.pipeline import has_integer_form
from fqtool.verify.compare.measurements import Measurements
from fqtool.verify.compare.outputs import MeasuredOutput
from fqtool.verify.compare.pairs import Pairing
from fqtool.verify.compare.results import Results
from fqtool.verify.diagnosis.advice import Advice, Explanation, try_flags
from fqtool.verify.diagnosis.evidence import on_calibration
from fqtool.verify.diagnosis.finding import Cause, Finding
from fqtool.verify.diagnosis.ranges import MOST_TRIMMED, RARE, interval_text
from fqtool.verify.gates.baseline import Drift

_SOUND_INPUT_DB = 22.0  # An 8-bit input that fits its range has about 40.
_GROSS = 12.0  # No tail of ordinary data explains a range that is off by this factor.
_CHANCE = 0.03  # The share of new values that may pass the extremes of a few samples.
_MOST = 0.4
_DEVICE_SLACK_DB = 1.0
_SAME_PREPROCESSING = "Calibrate and verify on samples that are preprocessed just as the application does it."
_FAMILIAR_FACTORS = {
    255.0: "0 to 255 against 0 to 1",
    127.5: "0 to 255 against -1 to 1",
    32768.0: "16-bit audio against -1 to 1",
}


def mismatched_inputs(measured: Measurements, severity: str, traced: Sequence[Finding]) -> Iterator[Finding]:
    """Inputs whose range is far off, or off at all where output error was `traced` to their clipping."""
    if on_calibration(measured):
        return
    harmful = {each.tensor for rank, each in enumerate(traced) if not rank or each.cause == Cause.CLIPPED_RANGE}
    uneven = {each.tensor for each in traced if each.cause == Cause.UNEVEN_CHANNELS}
    for pair, errors in measured.tensors.items():
        limits, seen = pair.range, errors.histogram
        if not pair.is_input or not limits or not seen or errors.per_layer.sqnr_db >= _SOUND_INPUT_DB:
            continue
        (low, high), reach = limits, width((seen.low, seen.high))
        known = pair.adjustment.calibrated
        if known and seen.share_outside(*known) <= RARE + _CHANCE and reach * _GROSS > width(known):
            continue  # The quantizer saw such values, and chose to clip them.
        factor, share = reach / (high - low), seen.share_outside(low, high)
        clips = share > RARE
        if factor > 1 / _GROSS and not (clips and (factor > _GROSS or pair.source_name in harmful)):
            continue
        # The quantizer may clip a minority of the values on purpose. Wrong data has most of them outside.
        is_excused = pair.source_name in uneven or (share < _MOST and pair.source_name not in harmful)
        if clips and pair.adjustment.trimmed and factor < MOST_TRIMMED and is_excused:
            continue
        fate = "are clipped" if clips else f"span {reach / (pair.scale or 1):.2g} LSB"
        evidence = (
            f"The model was calibrated for inputs from {interval_text(low, high)}, but these run from "
            f"{interval_text(seen.low, seen.high)} and {fate}."
        )
        advice = Advice(_SAME_PREPROCESSING)
        for familiar, meaning in _FAMILIAR_FACTORS.items():
            if factor and 0.75 < max(factor, 1 / factor) / familiar < 1.35:
                evidence += f" That is a factor of about {familiar:g}: {meaning}, or scaling applied twice."
                if (low < -high / 8) == (seen.low < -seen.high / 8):  # Else a mean was subtracted too.
                    flags = ("--scale", f"{familiar:g}" if factor > 1 else f"1/{familiar:g}")
                    why = "to bring the calibration samples in line with these, if these are right"
                    advice = try_flags(flags, why, before=f"{_SAME_PREPROCESSING} ")
        mismatch = Explanation(Cause.DATA_MISMATCH, evidence, advice)
        yield mismatch.finding(measured.pairing, pair.source_name, pair.label, severity)


def stretched_output(compared: MeasuredOutput, values: Array) -> Iterator[Finding]:
    """An output whose range, and whose SQNR too, is set by a few huge values."""
    values = values[np.isfinite(values)] if compared.spec.is_real else values[:0]
    if compared.spec.bounds != UNBOUNDED or compared.slices() or values.size < 1000 or np.abs(values).max() <= 1:
        return
    low, high = np.quantile(values, [0.025, 0.975]).tolist()
    if 0 < _GROSS * (bulk := high - low) < np.ptp(values):
        name, least, most = compared.output.name, float(values.min()), float(values.max())
        evidence = f"Its values reach {interval_text(least, most)}, but 95% lie in {interval_text(low, high)}."
        # A short tail costs little, and may be just what the application looks for.
        low, high = (float(f"{end:.2g}") for end in (max(least, low - bulk / 2), min(most, high + bulk / 2)))
        flags = ("--output-range", f"{compared.output.reference.name}={low:g}:{high:g}")
        advice = (
            "If the application has no use for the extremes, quantize with the range that matters to it, "
            f"as in {shlex.join(flags)}"
        )
        yield Finding(name, compared.spec.writer, Cause.OUTPUT_OUTLIERS.value, "warning", evidence, advice, flags)


def device_mismatches(measured: Measurements, severity: str, past_limit: set[str | None]) -> Iterator[Finding]:
    """`past_limit` names the outputs that failed --max-device-lsb."""
    for output, compared in measured.outputs.items():
        is_worse = compared.error.sqnr_db < min(compared.on_host.sqnr_db, 80) - _DEVICE_SLACK_DB
        if (device := compared.device) and device.differing and (is_worse or output.name in past_limit):
            evidence = (
                f"The same file reaches {compared.on_host.sqnr_db:.1f} dB on this machine and "
                f"{compared.error.sqnr_db:.1f} dB on the device, where {device.differing:,} of {device.values:,} "
                "values differ."
            )
            advice = (
                "Check that the device got the same samples in the same order and type. Then run `fqtool inspect "
                "--target` for its kernels, which may misread the model or round differently."
            )
            level = "error" if output.name in past_limit else severity
            yield Finding(output.name, compared.spec.writer, Cause.DEVICE_MISMATCH.value, level, evidence, advice)


def float_operators(pairing: Pairing) -> Iterator[Finding]:
    values = pairing.quantized
    operators = [
        op for op in values.graph.operators() if op.kind not in CONVERSIONS and op.outputs and not is_restored(op)
    ]
    in_float = {t for t in values.graph.tensors() if t.dtype is FLOAT32 and not values.is_constant(t)}
    floats = [op for op in operators if not in_float.isdisjoint([*op.present, *op.outputs])]
    if "default-form" in pairing.settings and all(map(_suits_delegate, floats)):
        return  # They are in float on purpose, to stay inside XNNPACK.
    if floats and any(scale_of(tensor) for op in operators for tensor in op.outputs):
        kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(op.label for op in floats).most_common(6))
        evidence = (
            f"{len(floats)} of {len(operators)} operators compute in float ({kinds}). "
            "That costs no accuracy, but an integer-only accelerator cannot run them."
        )
        advice = try_flags(("--fully-quantize",), "to convert them, or to learn what prevents it")
        if stuck := dict.fromkeys(op.label for op in floats if not has_integer_form(op)):
            advice = Advice(f"There is no integer form of {listing(stuck, 4)}. To avoid it, change the model.")
        elif "float-ends" in pairing.settings:
            advice = Advice("The first or last ones were left in float because integers are too coarse for them.")
        first = floats[0].outputs[0]
        name = pairing.pair_of[first].source_name if first in pairing.pair_of else first.name
        yield Explanation(Cause.FLOAT_OPERATORS, evidence, advice).finding(pairing, name, floats[0].label, "info")


def _suits_delegate(op: Operator) -> bool:
    has_weights = (where := spec_of(op).weights) and where.required
    return has_integer_form(op) and not has_weights


def drifted_layers(drift: Drift, results: Results) -> Iterator[Finding]:
    """The layers that became worse themselves, as opposed to those that only inherit the loss."""
    operators = {each.name: each.op for each in results.tensors}
    advice = "Look at what changed in this layer. If the loss is intended, verify with --update-baseline."
    for name, moved in islice(drift.worsened_layers(), 3):
        evidence = f"Its per-layer SQNR fell {moved} since the baseline."
        yield Finding(name, operators[name], Cause.DRIFT.value, "error", evidence, advice)
