"""What a task is: a way in which an application reads one or more outputs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

import numpy as np

from fqtool.core.base.choices import TaskKind
from fqtool.core.base.intervals import Interval
from fqtool.core.graph.model import Array
from fqtool.core.metrics.error import Error, comparable
from fqtool.core.metrics.tasks.examples import Examples, Output, Values

POOR_DB = 10.0
_WRONG_SAMPLES = 0.003  # The share of wholly wrong samples that even a sound 8-bit model can have.
_LARGEST_BATCH = 256  # A longer first axis is more likely time, and slow to measure row by row.

Tally = dict[str, Any]
"""What was measured on some samples. Two merge with +: numbers, arrays and Counters add up, and lists are joined."""

Parts = dict[str, tuple[Array, Array]]
"""By name, what the application reads from the float model, and the same from the quantized one."""


@dataclass(frozen=True)
class Answers:
    """What both models made of one sample."""

    inputs: tuple[Array, ...]
    expected: Values
    actual: Values
    labels: Array | None = None
    derived: dict[Hashable, Any] = field(default_factory=dict)  # What a task computes once and needs again.

    @property
    def batch_size(self) -> int:
        return max(len(self.inputs[0]), 1) if self.inputs and self.inputs[0].ndim > 1 else 1

    def rows(self, outputs: Iterable[Output]) -> list["Answers"]:
        """One for each row of a batch, if all these outputs have such rows. Otherwise just this one."""
        size = self.batch_size
        arrays = [values[output.key] for output in outputs for values in (self.expected, self.actual)]
        if not 1 < size <= _LARGEST_BATCH or any(each.shape[:1] != (size,) for each in arrays):
            return [self]

        def cut(values: Array, row: int) -> Array:
            return values[row : row + 1] if values.shape[:1] == (size,) else values

        labels = [None] * size if self.labels is None else np.array_split(self.labels, size)
        return [
            Answers(
                tuple(cut(each, row) for each in self.inputs),
                {key: cut(each, row) for key, each in self.expected.items()},
                {key: cut(each, row) for key, each in self.actual.items()},
                labels[row],
            )
            for row in range(size)
        ]

    def of(self, output: Output) -> tuple[Array, Array]:
        return comparable(self.expected[output.key], self.actual[output.key], output.spec.bounds)


@dataclass(frozen=True)
class Limit:
    """A bound on a metric."""

    metric: str
    value: float
    is_minimum: bool
    detail: str = ""  # What it means when the bound is passed.

    def admits(self, measured: float) -> bool:
        slack = 1e-9 * abs(self.value)  # So that 1 sample in 100 is no more than 0.01.
        return bool(measured >= self.value - slack if self.is_minimum else measured <= self.value + slack)


@dataclass(frozen=True)
class Drawing:
    """Both models' answers to one sample, for a report to draw."""

    kind: str  # "mask": rows of class numbers. "boxes": x0, y0, x1, y1 and score. "points": x and y.
    reference: list[list[float]]
    quantized: list[list[float]]


@dataclass(frozen=True, eq=False)
class Task(ABC):
    kind: ClassVar[TaskKind]
    sample_metrics: ClassVar[tuple[str, ...]] = ()  # Those that mean something for a single sample.

    outputs: tuple[Output, ...]  # The first stands for all of them.
    reason: str  # What it was inferred from. It completes "since ...".
    _: KW_ONLY
    is_declared: bool = False
    keeps_sqnr: bool = True  # Whether the plain SQNR of its outputs is also a fair measure of them.

    @property
    def output(self) -> Output:
        return self.outputs[0]

    @classmethod
    @abstractmethod
    def find(cls, examples: Examples, outputs: list[Output], declared: bool) -> Iterator["Task"]:
        """The tasks among these outputs of one signature. If the user `declared` the kind, a fitting shape suffices."""

    @abstractmethod
    def parts(self, answers: Answers) -> Parts:
        """The loss: for each part, the power of the difference over that of the float model's side.

        The shapes depend only on the float model's values.
        """

    def errors(self, answers: Answers) -> dict[str, Error]:
        return {name: Error.between(*pair) for name, pair in self.parts(answers).items()}

    def can_read(self, answers: Answers) -> bool:
        return all(answers.expected[output.key].size for output in self.outputs)

    @abstractmethod
    def measure(self, answers: Answers) -> Tally: ...

    @abstractmethod
    def metrics(self, tally: Tally) -> dict[str, float]:
        """The main one first. Each is named in catalog.py."""

    def limits(self, tally: Tally) -> Iterator[Limit]:
        """The default gates."""
        return iter(())

    def caveat(self, tally: Tally) -> str:
        """Why these samples say little about the task, if so."""
        return ""

    def labels_for(self, answers: Answers) -> int:
        """How many labels, or rows of targets, the sample takes."""
        return answers.batch_size

    def ranges(self, samples: Iterable[Values]) -> dict[Output, Interval]:
        """The ranges to quantize outputs over, where min/max would be set by values that the application ignores."""
        return {}

    def drawing(self, answers: Answers) -> Drawing | None:
        return None


def allowed(count: float, rate: float, standard_errors: float = 1.65) -> int:
    """How many of `count` cases may go wrong by chance, if their true rate is `rate`."""
    return math.floor(count * rate + standard_errors * math.sqrt(count * rate) + 0.5)


def wrong_samples_limit(samples: int) -> Limit:
    return Limit("wrong_samples", allowed(samples, _WRONG_SAMPLES), False, "the worst samples are listed below")
