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
    metric: str | None = None  # For the kinds min-metric and max-metric.


def at_least(kind: str, title: str, tensor: str | None, measured: float, limit: float, unit: str = "") -> Gate:
    passed = measured >= limit - _SLACK
    hint = "" if passed else would_pass(kind, tensor, measured, True)
    return Gate(kind, title, tensor, measured, float(limit), unit, passed, hint)


def at_most(
    kind: str, title: str, tensor: str | None, measured: float, limit: float, unit: str = "", detail: str = ""
) -> Gate:
    passed = measured <= limit + _SLACK * abs(limit)
    hint = "" if passed else "; ".join(filter(None, [detail, would_pass(kind, tensor, measured, False)]))
    return Gate(kind, title, tensor, measured, float(limit), unit, passed, hint)


def would_pass(kind: str, subject: str | None, measured: float, is_minimum: bool) -> str:
    """`subject` is the tensor or the metric, for the flags that name one."""
    if not math.isfinite(measured):
        return f"no --{kind} would pass"
    limit = f"{float(Context(3, ROUND_FLOOR if is_minimum else ROUND_CEILING).plus(Decimal(f'{measured:.12g}'))):g}"
    is_named = kind.startswith("tensor-") or kind.endswith("-metric")
    return f"would pass with --{kind} {shlex.quote(f'{subject}={limit}') if is_named else limit}"
