"""A measurement beside its limit. A gate that fails names the limit that would have passed."""

import math
import shlex
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

_SLACK = 1e-9  # So that 1 sample in 100 is no more than 0.01.


@dataclass(frozen=True)
class Gate:
    """A figure beside its limit. `kind` is the flag that sets the limit, where there is one."""

    kind: str
    title: str
    tensor: str | None
    measured: float | None
    limit: float | None
    unit: str
    passed: bool
    detail: str = ""  # For a failure: what moved, and the limit that would have passed.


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
