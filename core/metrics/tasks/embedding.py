"""Embeddings: vectors that are compared by their angle."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fqtool.core.base.choices import TaskKind
from fqtool.core.graph.model import Array
from fqtool.core.metrics.tasks.examples import Examples, Output, as_rows
from fqtool.core.metrics.tasks.regression import Regression
from fqtool.core.metrics.tasks.task import Answers, Limit, Parts, Tally, Task

_LEAST_COSINE = 0.95
_FEWEST_DIMENSIONS = 8


@dataclass(frozen=True, eq=False)
class Embedding(Regression):
    kind: ClassVar[TaskKind] = TaskKind.EMBEDDING
    sample_metrics: ClassVar[tuple[str, ...]] = ("cosine",)
    least_db: ClassVar[float] = 3.0  # A high cosine means nothing if all the vectors point nearly the same way.

    @classmethod
    def find(cls, examples: Examples, outputs: list[Output], declared: bool) -> Iterator[Task]:
        for output in outputs:
            rows = examples.rows(output)
            if not output.spec.is_real or rows.shape[1] < (2 if declared else _FEWEST_DIMENSIONS):
                continue
            lengths = np.linalg.norm(rows, axis=1)
            if output.spec.writer == "L2_NORMALIZATION" or (len(rows) > 1 and np.allclose(lengths, 1, atol=1e-3)):
                yield cls.centred(output, "its rows have a length of 1", examples.values(output))
            elif declared or output.is_named("embed(ding|s)?s?($|[:_])"):
                yield cls.centred(output, "its name says so", examples.values(output))

    @property
    def has_quantities(self) -> bool:
        return False

    def parts(self, answers: Answers) -> Parts:
        wanted, got = map(_directions, answers.of(self.output))
        return {self.output.name: (wanted, got)}

    def measure(self, answers: Answers) -> Tally:
        wanted, got = map(_directions, answers.of(self.output))
        cosines = np.where(wanted.any(axis=1) | got.any(axis=1), (wanted * got).sum(axis=1).clip(-1, 1), 1)
        return super().measure(answers) | {"cosines": [cosines.mean()]}

    def metrics(self, tally: Tally) -> dict[str, float]:
        return {"cosine": np.mean(tally["cosines"]), "worst_cosine": np.min(tally["cosines"])} | super().metrics(tally)

    def limits(self, tally: Tally) -> Iterator[Limit]:
        yield Limit("cosine", _LEAST_COSINE, True)
        yield from super().limits(tally)


def _directions(values: Array) -> Array:
    rows = np.nan_to_num(as_rows(values)).astype(np.float64)
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30), np.float32)
