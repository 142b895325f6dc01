"""Which outputs choose among classes, and which class they choose. Gates and budgets share these rules."""

import math
from collections.abc import Sequence

import numpy as np

from fqtool.core.graph.model import Array


def class_positions(shapes: Sequence[tuple[int, ...]], writers: Sequence[str]) -> list[int]:
    """Those that end in a softmax or an argmax; else in a sigmoid; else the first vector of scores; else the first."""
    for wanted in (("SOFTMAX", "LOG_SOFTMAX", "ARG_MAX"), ("LOGISTIC",)):
        if found := [position for position, writer in enumerate(writers) if writer in wanted]:
            return found
    vectors = [position for position, shape in enumerate(shapes) if shape and math.prod(shape[1:-1]) == 1 < shape[-1]]
    return (vectors or [*range(len(shapes))])[:1]


def predicted(scores: Array, writer: str) -> Array:
    """The class of each row of real scores, which the operator `writer` computed."""
    if scores.ndim and scores.shape[-1] > 1:
        return np.ravel(scores.argmax(-1))
    if scores.ndim > 2 and scores.size > 1 and scores.size == max(scores.shape):  # Scores kept as [1, n, 1, 1].
        return np.ravel(scores.argmax())
    return np.ravel(scores > (0.5 if writer == "LOGISTIC" else 0)).astype(np.int64)
