"""Every metric that a task measures, and how people read it. docs/tasks.md defines them."""

import math
from collections.abc import Collection, Mapping

from fqtool.core.base.choices import TaskKind

# The title, and the unit: "%" for a share, "dB", "count", or nothing.
_METRICS = {
    "agreement": ("top-1 agreement", "%"),
    "clear_agreement": ("agreement outside near ties", "%"),
    "worst_class_agreement": ("agreement on the worst class", "%"),
    "lost_classes": ("classes lost", "count"),
    "kl": ("KL divergence", ""),
    "probability_error": ("probability moved", "%"),
    "probability_sqnr_db": ("SQNR of the probabilities", "dB"),
    "wrong_samples": ("wholly wrong samples", "count"),
    "accuracy": ("accuracy", "%"),
    "float_accuracy": ("float accuracy", "%"),
    "accuracy_drop": ("accuracy drop", "%"),
    "worst_recall": ("recall of the worst class", "%"),
    "perplexity": ("perplexity", ""),
    "float_perplexity": ("float perplexity", ""),
    "mask_iou": ("mask IoU", ""),
    "worst_mask_iou": ("worst mask IoU", ""),
    "clear_mask_iou": ("mask IoU outside near ties", ""),
    "label_iou": ("IoU with the labels", ""),
    "float_label_iou": ("float IoU with the labels", ""),
    "detections_kept": ("detections kept", "%"),
    "detections_lost": ("detections lost", "%"),
    "detections_gained": ("detections gained", "%"),
    "score_error": ("score error", ""),
    "box_iou": ("box IoU", ""),
    "box_error": ("box error", ""),
    "box_sqnr_db": ("SQNR of the boxes", "dB"),
    "detection_sqnr_db": ("SQNR of the detections", "dB"),
    "distance": ("keypoint distance", ""),
    "worst_distance": ("worst keypoint distance", ""),
    "relative_distance": ("distance over the object's radius", "%"),
    "cosine": ("cosine", ""),
    "worst_cosine": ("worst cosine", ""),
    "sqnr_about_mean_db": ("SQNR about the mean", "dB"),
    "lost_columns": ("columns lost", "count"),
    "mean_abs_error": ("mean absolute error", ""),
    "max_abs_error": ("largest error", ""),
    "anomaly_score_error": ("change of the anomaly score", "%"),
    "target_error": ("mean error against the targets", ""),
    "float_target_error": ("float mean error against the targets", ""),
}
METRIC_NAMES = tuple(_METRICS)

_MAIN: Mapping[str, tuple[str, ...]] = {
    TaskKind.CLASSIFICATION: ("agreement", "clear_agreement", "kl"),
    TaskKind.DETECTION: ("detections_kept", "detections_gained", "score_error", "box_iou", "box_error"),
    TaskKind.SEGMENTATION: ("mask_iou", "worst_mask_iou"),
    TaskKind.KEYPOINTS: ("distance", "worst_distance", "relative_distance"),
    TaskKind.EMBEDDING: ("cosine", "worst_cosine"),
    TaskKind.REGRESSION: ("sqnr_about_mean_db", "mean_abs_error", "max_abs_error", "anomaly_score_error"),
    TaskKind.LANGUAGE_MODEL: ("kl", "agreement", "perplexity"),
}
AGAINST_LABELS = ("accuracy", "label_iou", "target_error")


def main_metrics(task: str, measured: Collection[str]) -> list[str]:
    """For a short summary: the task's first metric and its other main ones, those against labels, and the user's."""
    wanted = (*list(measured)[:1], *_MAIN.get(task, ()), *AGAINST_LABELS)
    return [name for name in measured if name in wanted or name not in _METRICS]


def title_of(metric: str) -> str:
    """A user's metric is called by its name."""
    return _METRICS.get(metric, (metric, ""))[0]


def unit_of(metric: str) -> str:
    return _METRICS.get(metric, (metric, ""))[1]


def figure_text(value: float, unit: str) -> str:
    if not math.isfinite(value):
        return "not a number" if math.isnan(value) else "infinite"
    forms = {"%": "{:.1%}", "dB": "{:.1f} dB", "count": "{:.0f}"}
    return forms.get(unit, f"{{:.4g}} {unit}".strip()).format(value)


def metric_text(metric: str, value: float) -> str:
    """Such as "top-1 agreement 99.5%"."""
    return f"{title_of(metric)} {figure_text(value, unit_of(metric))}"
