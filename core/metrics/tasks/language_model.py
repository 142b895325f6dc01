"""Language models: a distribution over the vocabulary for each token."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from fqtool.core.base.choices import TaskKind
from fqtool.core.graph.model import Array
from fqtool.core.metrics.tasks.classification import Classification
from fqtool.core.metrics.tasks.examples import Examples, Output
from fqtool.core.metrics.tasks.task import Answers, Limit, Tally, wrong_samples_limit

_SMALLEST_VOCABULARY = 24
_MOST_KL = 0.5  # In nats. Plain 4-bit weights cost a small model about this much.
_LEAST_DB = 5.0
_SHOWN = ("kl", "agreement", "clear_agreement", "probability_sqnr_db", "wrong_samples")


@dataclass(frozen=True, eq=False)
class LanguageModel(Classification):
    kind: ClassVar[TaskKind] = TaskKind.LANGUAGE_MODEL
    sample_metrics: ClassVar[tuple[str, ...]] = ("kl", "agreement")

    @classmethod
    def find(cls, examples: Examples, outputs: list[Output], declared: bool) -> Iterator[Classification]:
        for output in outputs:
            if scores_tokens(examples, output, declared):
                yield replace(cls.of(examples, output, "it scores each token of the vocabulary", -1), temperature=1.0)

    def measure(self, answers: Answers) -> Tally:
        tally, tables = super().measure(answers), self.probabilities(answers)
        if (following := _next_tokens(answers, *tables[0].shape)) is not None:
            places = np.arange(len(following)), following
            chances = [each[places] for each in tables]
            tally |= {"tokens": len(following), "surprise": -np.log(np.maximum(chances, 1e-37)).sum(axis=1)}
        return tally

    def metrics(self, tally: Tally) -> dict[str, float]:
        measured = super().metrics(tally)
        found = {name: measured[name] for name in _SHOWN}
        if tally.get("tokens"):
            ours, theirs = (math.exp(each / tally["tokens"]) for each in tally["surprise"])
            found |= {"perplexity": theirs, "float_perplexity": ours}
        return found | self.confusion(tally).label_metrics()

    def limits(self, tally: Tally) -> Iterator[Limit]:
        yield Limit("kl", _MOST_KL, False)
        yield Limit("probability_sqnr_db", _LEAST_DB, True)
        yield wrong_samples_limit(len(tally["errors"]))
        yield from self.accuracy_limit(tally)

    def caveat(self, tally: Tally) -> str:
        return ""


def scores_tokens(examples: Examples, output: Output, declared: bool = False) -> bool:
    shape = examples.shape(output)
    if not output.spec.is_real or len(shape) not in (2, 3) or shape[-1] < 2:
        return False
    tokens = [tensor.shape for tensor in examples.inputs(output) if tensor.dtype.name in ("INT32", "INT64")]
    # A score for each position, as in question answering, is as wide as the table of positions.
    if declared or not tokens or shape in tokens:
        return declared
    lookups = [op for op in examples.graph.graph.operators() if op.kind in ("GATHER", "EMBEDDING_LOOKUP")]
    tables = [table.shape for op in lookups for table in examples.graph.constants(op) if len(table.shape) == 2]
    sizes = {rows for rows, width in tables if rows >= _SMALLEST_VOCABULARY and rows > width}
    return shape[-1] in sizes - {width for _, width in tables}


def _next_tokens(answers: Answers, rows: int, vocabulary: int) -> Array | None:
    """The labels, or else the input's tokens from the second on. Positions count up, and a mask has lower numbers."""
    if answers.labels is not None and answers.labels.size == rows:
        return answers.labels
    fitting = [each.ravel() for each in answers.inputs if each.dtype.kind == "i" and each.size == rows > 1]
    fitting = [each for each in fitting if 0 <= each.min() <= each.max() < vocabulary and (np.diff(each) != 1).any()]
    is_one_sequence = all(each.ndim < 2 or len(each) == 1 for each in answers.inputs if each.size == rows)
    return max(fitting, key=np.max)[1:] if fitting and is_one_sequence else None
