"""Hold the measurements to the limits that the options set."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from numbers import Real

from fqtool.core.base.errors import InputError, listing, suggestion
from fqtool.core.base.notes import Note
from fqtool.core.base.options import named_numbers
from fqtool.core.metrics.custom import load_metrics
from fqtool.core.metrics.requirements import requirements
from fqtool.core.metrics.tasks.detection_lists import DetectionList
from fqtool.core.metrics.tasks.task import POOR_DB
from fqtool.verify.compare.measurements import Measurements
from fqtool.verify.compare.models import Models
from fqtool.verify.compare.outputs import MeasuredOutput, class_outputs
from fqtool.verify.compare.pairs import Pairing
from fqtool.verify.gates.gate import Gate, at_least, at_most
from fqtool.verify.gates.interface import interface_gates
from fqtool.verify.gates.tasks import default_gates, required_gates
from fqtool.verify.options import PerTensor, VerifyOptions

_EXAMPLE = "conv2/relu=20"


class Limits:
    """The options, checked, with the limits for single tensors resolved to the names of the report."""

    def __init__(self, options: VerifyOptions, models: Models, pairing: Pairing) -> None:
        self.options, self.xnnpack_refusal = options, models.xnnpack_refusal
        self.min_sqnr = POOR_DB if options.min_sqnr is None else options.min_sqnr
        self.tolerance = models.tolerance if options.tolerance is None else options.tolerance
        names = {n: each.name for call in pairing.calls for each in call.outputs for n in (*each.aliases, each.name)}
        floors = list(named_numbers(options.tensor_min_sqnr, "--tensor-min-sqnr", _EXAMPLE))
        has_tolerance = self.tolerance is not None or bool(options.tensor_tolerance)
        self.needs_tensors = has_tolerance or any(name not in names for name, _ in floors)
        if options.outputs_only and self.needs_tensors:
            raise InputError(
                "--outputs-only cannot go with a gate on inner tensors: --tolerance or a debug model's own, "
                "--tensor-tolerance, or --tensor-min-sqnr for anything but an output's exact name. Drop one."
            )
        names |= {pair.name: pair.name for pair in pairing.pairs if pair.listed}
        quantized = {pair.name: pair.name for pair in pairing.pairs if pair.listed and pair.scale}
        self.tensor_min_sqnr = _per_tensor("tensor-min-sqnr", dict(floors), names)
        self.tensor_tolerance = _per_tensor("tensor-tolerance", options.tensor_tolerance, quantized)
        self.custom = load_metrics(options.metric)
        self.requirements = requirements(options.min_metric, options.max_metric, self.custom, models.reference)
        check_number("min-sqnr", self.min_sqnr)
        for flag, limit in (("tolerance", self.tolerance), ("atol", options.atol), ("rtol", options.rtol)):
            check_number(flag, limit, least=0)
        check_number("max-slowdown", options.max_slowdown, least=0)
        check_number("max-device-lsb", options.max_device_lsb, least=0)
        if options.max_device_lsb is not None and options.device_outputs is None:
            raise InputError("--max-device-lsb needs the outputs that a device gave. Add --device-outputs.")
        check_number("min-agreement", options.min_agreement, least=0, most=1)
        check_number("max-accuracy-drop", options.max_accuracy_drop, least=-1, most=1)


def check_number(flag: str, value: float | None, least: float = -math.inf, most: float = math.inf) -> None:
    if value is None or (isinstance(value, Real) and math.isfinite(value) and least <= value <= most):
        return
    wanted = "a fraction, such as 0.01 for 1%" if most == 1 else "a finite number" + " of 0 or more" * (least == 0)
    raise InputError(f"--{flag} is {value!r}. Give {wanted}.")


def _per_tensor(flag: str, given: PerTensor | None, names: Mapping[str, str]) -> dict[str, float]:
    """Limits by the report's names. `names` maps all that a user may write to those. An exact name beats a pattern."""
    by_pattern, by_name = {}, {}
    for pattern, limit in named_numbers(given, f"--{flag}", _EXAMPLE):
        check_number(flag, limit, least=0 if "tolerance" in flag else -math.inf)
        if pattern in names:
            by_name[names[pattern]] = limit
        else:
            by_pattern.update(dict.fromkeys((names[name] for name in _search(flag, pattern, names)), limit))
    return by_pattern | by_name


def _search(flag: str, pattern: str, names: Collection[str]) -> list[str]:
    try:
        found = [name for name in names if re.search(pattern, name)]
    except re.error:
        found = []
    if not found:
        raise InputError(f'--{flag} "{pattern}" fits no tensor that it applies to. {suggestion(pattern, names)}')
    return found


def judge(measured: Measurements, limits: Limits) -> tuple[list[Gate], list[Note]]:
    """The gates, and a warning for each default gate that failed but was waived."""
    outputs, evaluation = [each for each in measured.outputs.values() if each.error.count], measured.evaluation
    gates = [] if limits.options.ignore_interface else list(interface_gates(measured.pairing))
    if limits.xnnpack_refusal is not None:
        detail = f"{limits.xnnpack_refusal}; would pass with --kernels builtin, which the other figures come from"
        gates.append(Gate("kernels", "Loads with XNNPACK, the default", None, None, None, "", False, detail))
    gates += [gate for each in outputs for gate in _output_gates(each, limits)]
    # An empty list of detections is an answer too.
    if not outputs and not any(isinstance(task, DetectionList) for task in evaluation.tallies):
        detail = "every output was empty, so nothing was compared"
        gates.append(Gate("compared", "Outputs compared", None, 0, 1, "", False, detail))
    gates += _device_gates(measured, limits.options.max_device_lsb)
    gates += [*_top1_gates(measured, limits.options), *required_gates(evaluation, limits.requirements)]
    waived = []
    for task in evaluation.tasks:
        defaults = list(default_gates(evaluation, task, limits.requirements, _replaced_metrics(limits.options)))
        # Whoever lowers the floor under its default accepts a poor model, and has said how poor.
        if limits.tensor_min_sqnr.get(task.output.name, limits.min_sqnr) < POOR_DB:
            waived += [each for each in defaults if not each.passed]
        else:
            gates += defaults
    text = f"Since the SQNR limit is under {POOR_DB:g} dB, these default gates were waived, and would have failed:"
    notes = [Note(f"{text} {listing(each.title for each in waived)}.", warning=True)] if waived else []
    in_float = [each.output.name for each in outputs if each.device and each.device.max_lsb is None]
    if in_float and limits.options.max_device_lsb is not None:
        text = f"--max-device-lsb does not cover {listing(in_float)}: a value that is computed in float has no LSB."
        notes.append(Note(text, warning=True))
    return [*gates, *_tensor_gates(measured, limits)], notes


def _replaced_metrics(options: VerifyOptions) -> list[str]:
    agreement = ["agreement", "clear_agreement"] * (options.min_agreement is not None)
    return agreement + ["accuracy_drop"] * (options.max_accuracy_drop is not None)


def _output_gates(compared: MeasuredOutput, limits: Limits) -> Iterator[Gate]:
    name, options, task = compared.output.name, limits.options, compared.task
    if not compared.has_values_in_range:
        low, high = compared.spec.bounds
        detail = f"none of the float model's values lies in {low:g}:{high:g}, so nothing was compared; check the range"
        yield Gate("compared", f"Values of {name} in --output-range", name, 0, 1, "", False, detail)
    kind = "tensor-min-sqnr" if name in limits.tensor_min_sqnr else "min-sqnr"
    floor = limits.tensor_min_sqnr.get(name, limits.min_sqnr)
    # Slots past a detector's count hold anything. Elsewhere, no task excuses NaN or another size.
    is_malformed = (compared.misshapen or math.isinf(compared.error.noise)) and not isinstance(task, DetectionList)
    if task.keeps_sqnr or is_malformed or options.min_sqnr is not None or name in limits.tensor_min_sqnr:
        whole = compared.error.sqnr_db if compared.spec.is_real else compared.worst_db
        yield at_least(kind, f"SQNR of {name}", name, whole, floor, "dB")
        for part in compared.slices():
            yield at_least(kind, f"SQNR of {name}{part.suffix}", name, part.sqnr_db, floor, "dB")
    if options.atol is not None:
        beyond = " beyond --rtol" if options.rtol else ""
        yield at_most("atol", f"Largest error of {name}{beyond}", name, compared.atol_needed, options.atol)
    elif options.rtol is not None:
        detail = f"add --atol {compared.atol_needed * 1.01:.3g} for values near zero"
        yield at_most("rtol", f"Relative error of {name}", name, compared.rtol_needed, options.rtol, detail=detail)


def _device_gates(measured: Measurements, limit: int | None) -> Iterator[Gate]:
    if limit is None:
        return
    for output, compared in measured.outputs.items():
        name, title, device = output.name, f"Device's difference in {output.name}", compared.device
        if device and device.max_lsb is not None:
            detail = f"{device.differing:,} of {device.values:,} values differ"
            yield at_most("max-device-lsb", title, name, device.max_lsb, limit, "steps", detail)
    if not any(each.device and each.device.max_lsb is not None for each in measured.outputs.values()):
        detail = "no captured output has quantization steps; drop the flag, and the other gates judge the capture"
        yield Gate("max-device-lsb", "Device's difference", None, None, limit, "steps", False, detail)


def _top1_gates(measured: Measurements, options: VerifyOptions) -> Iterator[Gate]:
    if options.min_agreement is not None:
        for each in class_outputs(compared for compared in measured.outputs.values() if compared.samples):
            name, agreement = each.output.name, each.agreement
            yield at_least("min-agreement", f"Top-1 agreement of {name}", name, agreement, options.min_agreement)
    if options.max_accuracy_drop is not None and (truth := measured.evaluation.truth):
        name, drop = truth.task.output.name, measured.evaluation.metrics[truth.task.output]["accuracy_drop"]
        yield at_most("max-accuracy-drop", f"Accuracy drop of {name}", name, drop, options.max_accuracy_drop)


def _tensor_gates(measured: Measurements, limits: Limits) -> Iterator[Gate]:
    tensors = {pair.name: errors for pair, errors in measured.tensors.items()}
    outputs = {output.name for output in measured.outputs}
    for name, floor in limits.tensor_min_sqnr.items():
        if name in tensors and name not in outputs:
            yield at_least("tensor-min-sqnr", f"SQNR of {name}", name, tensors[name].cumulative.sqnr_db, floor, "dB")
        elif name not in outputs:
            yield _unmeasured("tensor-min-sqnr", f"SQNR of {name}", name, floor, "dB")
    lsb = {name: errors.max_lsb for name, errors in tensors.items() if errors.max_lsb is not None}
    for name, limit in limits.tensor_tolerance.items():
        if name in lsb:
            yield at_most("tensor-tolerance", f"Per-layer error of {name}", name, lsb.pop(name), limit, "steps")
        else:
            yield _unmeasured("tensor-tolerance", f"Per-layer error of {name}", name, limit, "steps")
    if (tolerance := limits.tolerance) is not None and lsb:
        worst, *others = sorted(lsb, key=lsb.__getitem__, reverse=True)
        over = [name for name in others if lsb[name] > tolerance]
        detail = f"also past it: {listing(over, 3)}" if over else ""
        yield at_most("tolerance", f"Per-layer errors, worst at {worst}", worst, lsb[worst], tolerance, "steps", detail)
    elif tolerance is not None and not limits.tensor_tolerance:
        detail = "no tensor has quantization steps; use --atol or --min-sqnr for a model that computes in float"
        yield Gate("tolerance", "Per-layer errors", None, None, tolerance, "steps", False, detail)


def _unmeasured(kind: str, title: str, name: str, limit: float, unit: str) -> Gate:
    return Gate(kind, title, name, None, limit, unit, False, "it could not be measured on these samples")
