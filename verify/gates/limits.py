"""Hold the measurements to their limits. A gate that fails names the limit that would have passed."""

import math
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from numbers import Real

from fqtool.core.base.errors import InputError, listing, suggestion
from fqtool.core.metrics.outputs import OutputComparison
from fqtool.verify.compare.accuracy import class_outputs
from fqtool.verify.compare.measurements import Measurements
from fqtool.verify.reports.report import Gate

MIN_SQNR_DB = 10.0
_SLACK = 1e-9  # So that 1 sample in 100 is no more than 0.01.

PerTensor = Mapping[str, float] | Iterable[str] | str
"""Limits by tensor name or regular expression, or texts as the flags take them."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    min_sqnr: float = MIN_SQNR_DB
    tolerance: float | None = None
    atol: float | None = None
    rtol: float | None = None
    min_agreement: float | None = None
    max_accuracy_drop: float | None = None
    tensor_min_sqnr: dict[str, float] = field(default_factory=dict)  # By the names of the report.
    tensor_tolerance: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_number("min-sqnr", self.min_sqnr)
        for flag in ("tolerance", "atol", "rtol"):
            check_number(flag, getattr(self, flag), least=0)
        check_number("min-agreement", self.min_agreement, least=0, most=1)
        check_number("max-accuracy-drop", self.max_accuracy_drop, least=-1, most=1)


def check_number(flag: str, value: float | None, least: float = -math.inf, most: float = math.inf) -> None:
    if value is None or (isinstance(value, Real) and math.isfinite(value) and least <= value <= most):
        return
    wanted = "a fraction, such as 0.01 for 1%" if most == 1 else "a finite number" + " of 0 or more" * (least == 0)
    raise InputError(f"--{flag} is {value!r}. Give {wanted}.")


def per_tensor(flag: str, given: PerTensor | None, names: Mapping[str, str]) -> dict[str, float]:
    """Limits by the report's names. `names` maps all that a user may write to those. An exact name beats a pattern."""
    texts = [given] if isinstance(given, str) else given or ()
    by_pattern, by_name = {}, {}
    for pattern, limit in given.items() if isinstance(given, Mapping) else (_parse(flag, text) for text in texts):
        check_number(flag, limit, least=0 if "tolerance" in flag else -math.inf)
        if pattern in names:
            by_name[names[pattern]] = limit
        else:
            by_pattern.update(dict.fromkeys((names[name] for name in _search(flag, pattern, names)), limit))
    return by_pattern | by_name


def _parse(flag: str, text: str) -> tuple[str, float]:
    pattern, _, limit = text.rpartition("=")
    try:
        if pattern:
            return pattern, float(limit)
    except ValueError:
        pass
    raise InputError(f'--{flag} "{text}" is not NAME=NUMBER. Write it like conv2/relu=20.')


def _search(flag: str, pattern: str, names: Collection[str]) -> list[str]:
    try:
        found = [name for name in names if re.search(pattern, name)]
    except re.error:
        found = []
    if not found:
        raise InputError(f'--{flag} "{pattern}" fits no tensor that it applies to. {suggestion(pattern, names)}')
    return found


def judge(measured: Measurements, limits: Limits) -> list[Gate]:
    outputs = [each for each in measured.outputs.values() if each.error.count]
    gates = [gate for each in outputs for gate in _output_gates(each, limits)]
    if not gates:
        detail = "every output was empty, so nothing was compared"
        gates.append(Gate("compared", "Outputs compared", None, 0, 1, "", False, detail))
    return [*gates, *_task_gates(measured, limits), *_tensor_gates(measured, limits)]


def at_least(kind: str, title: str, tensor: str | None, measured: float, limit: float, unit: str = "") -> Gate:
    passed = measured >= limit - _SLACK
    hint = "" if passed else _would_pass(kind, tensor, measured, ROUND_FLOOR)
    return Gate(kind, title, tensor, measured, float(limit), unit, passed, hint)


def at_most(
    kind: str, title: str, tensor: str | None, measured: float, limit: float, unit: str = "", detail: str = ""
) -> Gate:
    passed = measured <= limit + _SLACK * abs(limit)
    hint = "" if passed else "; ".join(filter(None, [detail, _would_pass(kind, tensor, measured, ROUND_CEILING)]))
    return Gate(kind, title, tensor, measured, float(limit), unit, passed, hint)


def _would_pass(kind: str, tensor: str | None, measured: float, rounding: str) -> str:
    if not math.isfinite(measured):
        return f"no --{kind} would pass"
    limit = f"{float(Context(3, rounding).plus(Decimal(f'{measured:.12g}'))):g}"
    return f"would pass with --{kind} {shlex.quote(f'{tensor}={limit}') if kind.startswith('tensor-') else limit}"


def _output_gates(tally: OutputComparison, limits: Limits) -> Iterator[Gate]:
    name = tally.output.name
    kind = "tensor-min-sqnr" if name in limits.tensor_min_sqnr else "min-sqnr"
    floor = limits.tensor_min_sqnr.get(name, limits.min_sqnr)
    yield at_least(kind, f"SQNR of {name}", name, tally.error.sqnr_db if tally.is_real else tally.worst_db, floor, "dB")
    for part in tally.parts():
        yield at_least(kind, f"SQNR of {name}{part.suffix}", name, part.sqnr_db, floor, "dB")
    if limits.atol is not None:
        beyond = " beyond --rtol" if limits.rtol else ""
        yield at_most("atol", f"Largest error of {name}{beyond}", name, tally.atol_needed, limits.atol)
    elif limits.rtol is not None:
        detail = f"add --atol {tally.atol_needed * 1.01:.3g} for values near zero"
        yield at_most("rtol", f"Relative error of {name}", name, tally.rtol_needed, limits.rtol, detail=detail)


def _task_gates(measured: Measurements, limits: Limits) -> Iterator[Gate]:
    if limits.min_agreement is not None:
        for each in class_outputs(tally for tally in measured.outputs.values() if tally.samples):
            name = each.output.name
            yield at_least("min-agreement", f"Top-1 agreement of {name}", name, each.agreement, limits.min_agreement)
    if limits.max_accuracy_drop is not None and (counts := measured.accuracy):
        name, drop = counts.output.name, (counts.reference_hits - counts.hits) / counts.rows
        yield at_most("max-accuracy-drop", f"Accuracy drop of {name}", name, drop, limits.max_accuracy_drop)


def _tensor_gates(measured: Measurements, limits: Limits) -> Iterator[Gate]:
    tallies = {pair.name: tally for pair, tally in measured.tensors.items()}
    outputs = {output.name for output in measured.outputs}
    for name, floor in limits.tensor_min_sqnr.items():
        if name in tallies and name not in outputs:
            yield at_least("tensor-min-sqnr", f"SQNR of {name}", name, tallies[name].cumulative.sqnr_db, floor, "dB")
        elif name not in outputs:
            yield _unmeasured("tensor-min-sqnr", f"SQNR of {name}", name, floor, "dB")
    steps = {name: tally.max_lsb for name, tally in tallies.items() if tally.max_lsb is not None}
    for name, limit in limits.tensor_tolerance.items():
        if name in steps:
            yield at_most("tensor-tolerance", f"Own error of {name}", name, steps.pop(name), limit, "steps")
        else:
            yield _unmeasured("tensor-tolerance", f"Own error of {name}", name, limit, "steps")
    if (tolerance := limits.tolerance) is not None and steps:
        worst, *others = sorted(steps, key=steps.__getitem__, reverse=True)
        over = [name for name in others if steps[name] > tolerance]
        detail = f"also past it: {listing(over, 3)}" if over else ""
        yield at_most("tolerance", f"Own errors, worst at {worst}", worst, steps[worst], tolerance, "steps", detail)
    elif tolerance is not None and not limits.tensor_tolerance:
        detail = "no tensor has quantization steps; use --atol or --min-sqnr for a model that computes in float"
        yield Gate("tolerance", "Own errors", None, None, tolerance, "steps", False, detail)


def _unmeasured(kind: str, title: str, name: str, limit: float, unit: str) -> Gate:
    return Gate(kind, title, name, None, limit, unit, False, "it could not be measured on these samples")
