"""Hold figures against labels to the baseline's. That catches a bad retrain, where float and quantized still agree."""

import math
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from fqtool.core.metrics.catalog import title_of
from fqtool.core.metrics.error import decibels
from fqtool.verify.gates.gate import Gate, at_most

_Z = 1.645  # 95% confidence. More would miss real losses on small data; less would fail sound retrains.
_MAX_LOSS = 0.1  # On a few dozen samples, chance would excuse a loss that no user accepts.

_Fraction = Annotated[float, Meta(ge=0, le=1)]


@dataclass(frozen=True)
class StoredAccuracy:
    output: str
    reference: _Fraction
    quantized: _Fraction
    predictions: Annotated[int, Meta(ge=1, le=2**62)]


def accuracy_gate(before: StoredAccuracy, now: StoredAccuracy | None) -> Gate:
    """A one-sided two-proportion z-test: z * sqrt(p (1 - p) (1/n1 + 1/n2)), with the pooled accuracy p."""
    title = f"Accuracy drift of {before.output}"
    if now is None:
        detail = "the baseline has an accuracy, but this run has no labels; give --labels, or add --update-baseline"
        return Gate("baseline", title, before.output, None, None, "", False, detail)
    hits = before.quantized * before.predictions + now.quantized * now.predictions
    pooled = hits / (before.predictions + now.predictions)
    chance = _Z * math.sqrt(pooled * (1 - pooled) * (1 / before.predictions + 1 / now.predictions))
    loss, limit = round(before.quantized - now.quantized, 6), min(chance, _MAX_LOSS)
    detail = (
        f"fell from {before.quantized:.1%} to {now.quantized:.1%} (float: {before.reference:.1%} to "
        f"{now.reference:.1%}); if that is on purpose, add --update-baseline"
    )
    return Gate("baseline", title, before.output, loss, limit, "", loss <= limit, "" if loss <= limit else detail)


def error_gate(output: str, metric: str, before: float, now: float | None, limit_db: float) -> Gate:
    """An error may grow by as many dB as an SQNR may fall."""
    title = f"Drift of the {title_of(metric)} ({output})"
    if now is None:
        detail = "the baseline has this figure, but this run has not; give --labels, or add --update-baseline"
        return Gate("baseline", title, output, None, None, "", False, detail)
    growth = 0.0 if now == before else round(decibels(now**2, before**2), 2)
    return at_most("max-drift", title, output, growth, limit_db, "dB", f"rose from {before:.4g} to {now:.4g}")
