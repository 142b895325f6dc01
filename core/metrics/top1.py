"""The top-1 predictions of any output, whatever its task, and which outputs --min-agreement and labels apply to."""

import math
from collections.abc import Sequence

import numpy as np

from fqtool.core.graph.model import Array
from fqtool.core.metrics.spec import OutputSpec


def top1(output: OutputSpec, values: Array) -> Array:
    """The predicted class of each row of an output."""
    if not output.is_real or not values.size:
        return values.ravel()
    if values.ndim and values.shape[-1] > 1:
        return np.ravel(values.argmax(-1))
    if values.ndim > 2 and values.size > 1 and values.size == max(values.shape):  # Scores kept as [1, n, 1, 1].
        return np.ravel(values.argmax())
    return np.ravel(values > (0.5 if output.writer == "LOGISTIC" else 0)).astype(np.int64)


def looks_like_classes(output: OutputSpec) -> bool:
    """Whether it holds probabilities, their argmax, or a row of logits."""
    one_row = len(output.shape) == 2 and output.writer in ("FULLY_CONNECTED", "LOGISTIC")
    return one_row or output.writer in ("SOFTMAX", "LOG_SOFTMAX", "ARG_MAX")


def is_vector(output: OutputSpec) -> bool:
    return bool(output.shape) and math.prod(output.shape[1:-1]) == 1 < output.shape[-1]


def class_positions(outputs: Sequence[OutputSpec]) -> list[int]:
    """Those that end in a softmax or an argmax; else in a sigmoid; else the first vector of scores; else the first."""
    for writers in (("SOFTMAX", "LOG_SOFTMAX", "ARG_MAX"), ("LOGISTIC",)):
        if found := [position for position, output in enumerate(outputs) if output.writer in writers]:
            return found
    return ([position for position, output in enumerate(outputs) if is_vector(output)] or [*range(len(outputs))])[:1]
