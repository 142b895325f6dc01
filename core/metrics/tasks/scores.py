"""The forms in which an output gives classes, and how each becomes a table of probabilities."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from fqtool.core.graph.model import Array, Tensor
from fqtool.core.graph.value_graph import is_real
from fqtool.core.graph.values import to_real
from fqtool.core.metrics.error import as_numbers
from fqtool.core.metrics.tasks.examples import (
    COMPARISONS,
    DECISIONS,
    Examples,
    Output,
    Values,
    are_probabilities,
    as_rows,
    source_of,
)


class Form(Enum):
    SOFTMAX = auto()  # Probabilities that add up to 1.
    SIGMOID = auto()  # A probability for each class alone.
    LOGITS = auto()
    DECISIONS = auto()  # Class numbers or truth values.


def form_of(examples: Examples, output: Output, axis: int = -1) -> Form:
    source, rows = source_of(examples.graph, output.tensor), examples.rows(output, axis)
    if not output.spec.is_real or (source and source.kind in DECISIONS):
        return Form.DECISIONS
    if examples.writer(output) == "LOGISTIC":
        return Form.SIGMOID
    is_distribution = rows.shape[1] > 1 and are_probabilities(rows) and np.allclose(rows.sum(axis=1), 1, atol=1e-3)
    return Form.SOFTMAX if is_distribution or (output.spec.writer == "SOFTMAX" and rows.shape[1] > 1) else Form.LOGITS


def class_rows(values: Array, form: Form, axis: int) -> Array:
    """A column for each class. One value becomes two classes, split at a probability of 0.5."""
    rows = as_rows(values, axis)
    if rows.shape[1] > 1:
        return rows
    return np.concatenate([np.zeros_like(rows) if form is Form.LOGITS else 1 - rows, rows], axis=1)


def softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def sigmoid(logits: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-np.clip(logits, -80, 80))))


@dataclass(frozen=True)
class InnerScores:
    """The float tensor from which an output's decisions are made. It tells which of them are near ties."""

    tensor: Tensor
    sign: int
    axis: int | None = None  # Of an ARG_MAX.
    threshold: float = 0.0  # Of a comparison.

    @classmethod
    def of(cls, examples: Examples, output: Output) -> "InnerScores | None":
        op = source_of(examples.graph, output.tensor)
        if not op or op.kind not in DECISIONS or not is_real(op.present[0]) or op.present[0].data is not None:
            return None
        constant = examples.graph.root(op.present[1])
        if constant.data is None or constant.data.size != 1:
            return None
        value, sign = to_real(constant, constant.data).item(), 1 if op.kind.startswith(("GREATER", "ARG_MAX")) else -1
        return cls(op.present[0], sign, None, value) if op.kind in COMPARISONS else cls(op.present[0], sign, int(value))

    def rows(self, values: Array) -> Array:
        if self.axis is None:
            return class_rows(self.sign * (values.reshape(-1, 1) - self.threshold), Form.LOGITS, -1)
        return self.sign * as_rows(values, self.axis)

    def among(self, expected: Values) -> Array | None:
        return self.rows(as_numbers(expected[self.tensor.key])) if self.tensor.key in expected else None
