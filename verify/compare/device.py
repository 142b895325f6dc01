"""Outputs that were captured on a real device, read sample by sample."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from fqtool.core.base.errors import InputError, suggestion
from fqtool.core.base.files import PathLike, reading
from fqtool.core.data.formats.npy import read_arrays, stored_stack
from fqtool.core.data.stacks import Stack
from fqtool.core.graph.model import Array
from fqtool.core.graph.value_graph import is_real, scale_of
from fqtool.core.graph.values import to_real
from fqtool.verify.compare.signatures import OutputPair

Captured = PathLike | Mapping[str, Array]


class DeviceOutputs:
    """Arrays by output name, with samples along the first axis: real values, or integers as the model stores them."""

    def __init__(self, captured: Captured, outputs: Sequence[OutputPair]) -> None:
        if isinstance(captured, Mapping):
            self.name, stacks = "the device outputs", {k: Stack.of(np.asarray(v)) for k, v in captured.items()}
        elif Path(captured).suffix.lower() in (".bin", ".raw"):
            self.name, stacks = str(captured), _read_raw(Path(captured), outputs)
        else:
            self.name, stacks = str(captured), read_arrays(Path(captured))
        if list(stacks) == [f"arr_{number}" for number in range(len(outputs))]:
            stacks = {output.name: stack for output, stack in zip(outputs, stacks.values(), strict=True)}
        known = {name: output for output in outputs for name in (*output.aliases, output.tensor.name, output.name)}
        self._stacks: dict[OutputPair, Stack] = {}
        for name, stack in stacks.items():
            if name not in known:
                raise InputError(f'{self.name} has an array "{name}", which is no output. {suggestion(name, known)}')
            self._check(name, known[name], stack)
            self._stacks[known[name]] = stack
        if not stacks:
            raise InputError(f"{self.name} holds no arrays. Save one for each output, under its name.")
        self._rows = {output: stack.split(stack.shape[0]) for output, stack in self._stacks.items()}

    def _check(self, name: str, output: OutputPair, stack: Stack) -> None:
        if not stack.shape or not stack.shape[0] or stack.dtype.kind not in "biuf":
            raise InputError(f'"{name}" in {self.name} holds no rows of numbers. Save one row for each sample.')
        tensor = output.tensor
        # Wider integers may hold the stored ones, but bytes of the other sign would be misread.
        misread = scale_of(tensor) is None or (stack.dtype.itemsize == 1 and stack.dtype != tensor.dtype.numpy)
        if stack.dtype.kind != "f" and is_real(tensor) and misread:
            raise InputError(
                f'"{name}" in {self.name} is {stack.dtype}, but that output is {tensor.dtype}. Save it in that type.'
            )

    def next(self, output: OutputPair, on_host: Array) -> Array | None:
        """The next sample's values in real units, or None for an output that was not captured."""
        if output not in self._rows:
            return None
        if (row := next(self._rows[output], None)) is None:
            raise self._miscounted(output, "fewer")
        if row.size != on_host.size:
            raise InputError(
                f'"{output.name}" in {self.name} has shape {list(self._stacks[output].shape)}, but one sample gives '
                f"{list(on_host.shape)}. Put the samples along the first axis."
            )
        stored = row if row.dtype.kind == "f" else row.astype(output.tensor.dtype.numpy)
        return to_real(output.tensor, stored).reshape(on_host.shape)

    def finish(self) -> None:
        for output, rows in self._rows.items():
            if next(rows, None) is not None:
                raise self._miscounted(output, "more")

    def _miscounted(self, output: OutputPair, which: str) -> InputError:
        return InputError(
            f'{self.name} has {self._stacks[output].shape[0]} rows for "{output.name}", {which} than there are '
            "samples. Capture one for each sample of the data, in the same order."
        )


def _read_raw(path: Path, outputs: Sequence[OutputPair]) -> dict[str, Stack]:
    """The bytes of a model's only output, sample after sample."""
    if len(outputs) > 1 or not outputs[0].tensor.dtype.is_plain:
        raise InputError(f"{path} is raw bytes, which need a model with one output of numbers. Save an .npz instead.")
    tensor = outputs[0].tensor
    with reading(path) as file:
        size = file.seek(0, 2)
    dtype, values = tensor.dtype.numpy.newbyteorder("<"), max(math.prod(tensor.shape), 1)
    count, surplus = divmod(size, values * dtype.itemsize)
    if surplus or not count:
        raise InputError(
            f'{path} has {size} bytes, but output "{outputs[0].name}" takes {values * dtype.itemsize} for each sample. '
            f"Check that it is whole, has no header, and holds {tensor.dtype}."
        )
    return {outputs[0].name: stored_stack(str(path), partial(reading, path), 0, (count, values), dtype)}
