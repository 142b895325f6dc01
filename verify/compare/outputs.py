"""Each output's comparison, with a device's captures beside it, and the accuracy on labels."""

from collections.abc import Iterable

import numpy as np

from fqtool.core.base.errors import InputError
from fqtool.core.graph.model import Array
from fqtool.core.metrics.top1 import class_positions, top1
from fqtool.core.metrics.error import Error, comparable
from fqtool.core.metrics.outputs import OutputComparison
from fqtool.core.metrics.spec import OutputSpec
from fqtool.verify.compare.signatures import OutputPair


class MeasuredOutput(OutputComparison):
    """Where a device's outputs are given, they are what is compared."""

    def __init__(self, output: OutputPair, spec: OutputSpec, atol: float | None, rtol: float | None) -> None:
        super().__init__(spec, atol, rtol)
        self.output, self.on_host, self.device_to_host = output, Error(), Error()

    def add_device(self, expected: Array, on_host: Array, on_device: Array) -> None:
        self.on_host += Error.between(*comparable(expected, on_host, self.spec.bounds))
        self.device_to_host += Error.between(*comparable(on_host, on_device, self.spec.bounds))

    def predictions(self, expected: Array, actual: Array) -> list[Array]:
        """The top-1 predictions of the float model and of the quantized one."""
        return [top1(self.spec, each) for each in comparable(expected, actual, self.spec.bounds)]

    @property
    def class_count(self) -> int | None:
        if not self.spec.is_real or not (shape := self.spec.shape):
            return None
        return shape[-1] if shape[-1] > 1 else max(2, *shape[1:], 0)


def class_outputs(outputs: Iterable[MeasuredOutput]) -> list[MeasuredOutput]:
    listed = list(outputs)
    return [listed[position] for position in class_positions([each.spec for each in listed])]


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
