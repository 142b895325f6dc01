"""Which outputs decide on a class, and how often they decide rightly."""

from collections.abc import Iterable

import numpy as np

from fqtool.core.base.errors import InputError
from fqtool.core.graph.model import Array
from fqtool.core.metrics.classification import class_positions
from fqtool.core.metrics.outputs import OutputComparison
from fqtool.verify.compare.signatures import OutputPair


def class_outputs(outputs: Iterable[OutputComparison]) -> list[OutputComparison]:
    tallies = list(outputs)
    shapes, writers = [each.output.reference.shape for each in tallies], [each.writer for each in tallies]
    return [tallies[position] for position in class_positions(shapes, writers)]


def class_count(tally: OutputComparison) -> int | None:
    shape = tally.output.reference.shape
    if not tally.is_real or not shape:
        return None
    return shape[-1] if shape[-1] > 1 else max(2, *shape[1:], 0)


class Accuracy:
    """Counts, as the samples go by, how many of the labels each model hits."""

    def __init__(self, output: OutputPair, labels: Array) -> None:
        self.output, self.labels = output, labels
        self.rows = self.reference_hits = self.hits = self._widest = 0

    def add(self, wanted: Array, picked: Array) -> None:
        truth = self.labels[self.rows : self.rows + wanted.size]
        self.rows += wanted.size
        self._widest = max(self._widest, wanted.size)
        if truth.size == wanted.size:
            self.reference_hits += int(np.count_nonzero(wanted == truth))
            self.hits += int(np.count_nonzero(picked == truth))

    def finish(self) -> None:
        # The last samples may not have filled a batch.
        if not 0 <= len(self.labels) - self.rows < max(self._widest, 1) or not self.rows:
            raise InputError(
                f'there are {len(self.labels)} labels, but output "{self.output.name}" made {self.rows} predictions. '
                "Give one label for each."
            )

    def label_of(self, number: int) -> int | None:
        return int(self.labels[number]) if self._widest == 1 else None
