"""Each output's comparison, with a device's captures beside it."""

from collections.abc import Iterable

import numpy as np

from fqtool.core.base.intervals import UNBOUNDED
from fqtool.core.graph.model import Array
from fqtool.core.metrics.error import Error, comparable
from fqtool.core.metrics.outputs import OutputComparison
from fqtool.core.metrics.tasks.examples import Output
from fqtool.core.metrics.tasks.task import Task
from fqtool.core.metrics.top1 import class_positions
from fqtool.verify.compare.results import DeviceResult
from fqtool.verify.compare.signatures import OutputPair


class MeasuredOutput(OutputComparison):
    """Where a device's outputs are given, they are what is compared."""

    def __init__(self, output: OutputPair, read: Output, task: Task, atol: float | None, rtol: float | None) -> None:
        super().__init__(read.spec, atol, rtol)
        self.output, self.task, self.leads_task = output, task, read is task.output
        self.on_host, self.device_to_host = Error(), Error()
        self.device: DeviceResult | None = None
        self.is_traced_by_sqnr = task.keeps_sqnr  # Otherwise the diagnosis traces the task's loss.
        self.has_values_in_range = read.spec.bounds == UNBOUNDED

    def add(self, expected: Array, actual: Array) -> Error:
        if not self.has_values_in_range and expected.dtype.kind in "biuf":
            self.has_values_in_range = bool(
                np.any((expected >= self.spec.bounds[0]) & (expected <= self.spec.bounds[1]))
            )
        return super().add(expected, actual)

    def add_device(self, expected: Array, on_host: Array, on_device: Array) -> None:
        self.on_host += Error.between(*comparable(expected, on_host, self.spec.bounds))
        self.device_to_host += Error.between(*comparable(on_host, on_device, self.spec.bounds))


def class_outputs(outputs: Iterable[MeasuredOutput]) -> list[MeasuredOutput]:
    listed = list(outputs)
    return [listed[position] for position in class_positions([each.spec for each in listed])]
