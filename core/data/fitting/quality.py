"""Warn about data that is valid but unrepresentative: constant, or too few samples."""

import numpy as np

from fqtool.core.base.notes import counted
from fqtool.core.data.stacks import Array
from fqtool.core.graph.signatures import EntryPoint

SCARCE_BELOW = 10


class QualityCheck:
    """Observes the samples of one entry point. It costs nothing once each input has varied."""

    def __init__(self, entry: EntryPoint) -> None:
        self._entry = entry
        self._first: tuple[Array, ...] = ()
        self._unchanged = set(range(len(entry.inputs)))
        self._calls = self._rows = 0

    def see(self, values: tuple[Array, ...]) -> None:
        self._first = self._first or tuple(value.copy() for value in values)
        self._unchanged = {index for index in self._unchanged if np.array_equal(values[index], self._first[index])}
        self._calls += 1
        self._rows += len(values[0]) if values[0].ndim > 1 else 1

    def warnings(self, name: str, fewest: int) -> list[str]:
        if not self._calls:
            return []
        found = []
        inputs = self._entry.inputs
        if self._calls > 1 and len(self._unchanged) == len(inputs):
            advice = "Give varied ones."
            found.append(f"All {self._calls} samples of {name} are the same, so the data is constant. {advice}")
        else:  # Integer inputs such as masks are often constant, and have no range to measure.
            for index in sorted(self._unchanged):
                first = self._first[index]
                if first.dtype.kind == "f" and first.size * self._calls > 1 and first.min() == first.max():
                    found.append(
                        f'Input "{inputs[index].name}" is constant in {name}: always {first.flat[0]:g}. '
                        "Give the values that it has in use."
                    )
        if self._rows < fewest:
            found.append(
                f"Only {counted(self._rows, 'sample')} of {name} for "
                f"{', '.join(spec.name for spec in inputs)}: too few to be representative. Give 100 or more."
            )
        return found
