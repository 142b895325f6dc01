"""Hold accuracy and task metrics to the baseline's. After a bad retrain, float and quantized still agree."""

import math
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from fqtool.core.metrics.catalog import title_of
from fqtool.core.metrics.error import decibels
from fqtool.verify.gates.gate import Gate, at_most

CEILING_DB = 80.0  # Past it, figures are the noise of float arithmetic, which differs from one processor to another.
DETECTIONS = "detection_sqnr_db"
GATED_METRICS = (DETECTIONS, "target_error", "perplexity", "label_iou")

_Z = 1.645  # 95% confidence. More would miss real losses on small data; less would fail sound retrains.
_MIN_LOSS = 0.01  # Pixels and tokens are so many, and so alike, that chance would excuse nothing.
_MAX_LOSS = 0.1  # On a few dozen samples, chance would excuse a loss that no user accepts.
_MAX_IOU_LOSS = 0.02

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
    loss, limit = round(before.quantized - now.quantized, 6), min(max(chance, _MIN_LOSS), _MAX_LOSS)
    detail = (
        f"fell from {before.quantized:.1%} to {now.quantized:.1%} (float: {before.reference:.1%} to "
        f"{now.reference:.1%}); if that is on purpose, add --update-baseline"
    )
    return Gate("baseline", title, before.output, loss, limit, "", loss <= limit, "" if loss <= limit else detail)


def metric_gate(output: str, metric: str, before: float, now: float | None, limit_db: float) -> Gate:
    """An error may grow by as many dB as an SQNR may fall."""
    title = f"Drift of the {title_of(metric)} ({output})"
    if now is None:
        advice = "it detects nothing in these samples" if metric == DETECTIONS else "give --labels"
        detail = f"the baseline has this figure, but this run has not: {advice}; or add --update-baseline"
        return Gate("baseline", title, output, None, None, "", False, detail)
    moved = f"went from {before:.4g} to {now:.4g}"
    if metric == "label_iou":
        loss = round(before - now, 6)
        detail = "" if loss <= _MAX_IOU_LOSS else f"{moved}; if that is on purpose, add --update-baseline"
        return Gate("baseline", title, output, loss, _MAX_IOU_LOSS, "", not detail, detail)
    if metric == DETECTIONS:
        loss = min(before, CEILING_DB) - min(now, CEILING_DB)
    else:
        loss = 0.0 if now == before else decibels(now**2, before**2)
    return at_most("max-drift", title, output, round(loss, 2), limit_db, "dB", moved)
