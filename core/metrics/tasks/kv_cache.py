"""A language model's cache of keys and values, which only the model itself reads."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from fqtool.core.metrics.tasks.examples import Examples, Output
from fqtool.core.metrics.tasks.language_model import scores_tokens
from fqtool.core.metrics.tasks.regression import Regression
from fqtool.core.metrics.tasks.task import Task


@dataclass(frozen=True, eq=False)
class KVCache(Regression):
    least_db: ClassVar[float] = 4.0  # With sound 4-bit weights, the last layers' values come under 10 dB.

    @classmethod
    def find(cls, examples: Examples, outputs: list[Output], declared: bool) -> Iterator[Task]:
        if declared or not any(scores_tokens(examples, each) for each in examples.outputs):
            return
        fed = {t.shape for each in examples.outputs for t in examples.inputs(each) if t.dtype.name == "FLOAT32"}
        for output in outputs:
            if output.spec.is_real and any(_may_follow(examples.shape(output), shape) for shape in fed):
                reason = "it is a language model's cache"
                yield cls.centred(output, reason, examples.values(output), keeps_sqnr=False)

    @property
    def has_quantities(self) -> bool:
        return False


def _may_follow(result: tuple[int, ...], fed: tuple[int, ...]) -> bool:
    """A cache keeps its shape, or grows along one axis."""
    return len(result) == len(fed) > 2 and sum(a != b for a, b in zip(result, fed, strict=True)) <= 1
