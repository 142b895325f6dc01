"""Compare the outputs that a device gave with this machine's, sample by sample."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fqtool.core.base.choices import Kernels
from fqtool.core.base.errors import InputError, listing
from fqtool.core.base.notes import Note
from fqtool.core.data.spec import Sample
from fqtool.core.data.stacks import Stack
from fqtool.core.graph.dtypes import INT8
from fqtool.core.graph.model import Array
from fqtool.core.graph.value_graph import ValueGraph, is_real, range_of, scale_of
from fqtool.core.graph.values import to_real
from fqtool.core.runtime.micro_arithmetic import like_micro
from fqtool.core.runtime.program import Runner, Runtime, RuntimeRefusalError
from fqtool.verify.compare.captures import Captured, read_captures
from fqtool.verify.compare.pairs import Pairing
from fqtool.verify.compare.results import DeviceResult
from fqtool.verify.compare.signatures import OutputPair

_TRIAL_SAMPLES = 8  # After so many, Micro's slow arithmetic goes on only while it is as near to the device.
_MOST_LSB = 2**31  # Stands for a value that is not finite.


class DeviceOutputs:
    """Kernels round differently, so with `tries_micro` the device is also compared with TFLite Micro's arithmetic."""

    def __init__(
        self, captured: Captured, pairing: Pairing, runtime: Runtime, samples: int | None, tries_micro: bool
    ) -> None:
        self.name = "the device outputs" if isinstance(captured, Mapping) else str(captured)
        self._calls, self._kernels, self._seen = pairing.calls, str(runtime.kernels), 0
        outputs = [output for call in pairing.calls for output in call.outputs]
        stacks, self._notes = read_captures(captured, self.name, outputs, samples)
        self._captures = {output: _Capture(self.name, output, each) for output, each in stacks.items()}
        self._lsb = {output: _lsb(pairing.quantized, output) for output in stacks}
        self._results: dict[str, dict[OutputPair, DeviceResult]] = {self._kernels: {}}
        self._micro: Runner | None = None
        if tries_micro:
            with suppress(RuntimeRefusalError):
                self._micro = like_micro(pairing.quantized.graph, runtime).start()

    def next(self, sample: Sample, on_host: Mapping[str, Array]) -> dict[OutputPair, Array]:
        """The sample's captured outputs in real units. `on_host` is by the keys of the reference's outputs."""
        call, self._seen = self._calls[sample.entry], self._seen + 1
        hosts = {output: on_host[output.reference.key] for output in call.outputs if output in self._captures}
        on_device = {output: self._captures[output].next(values) for output, values in hosts.items()}
        self._count(self._kernels, hosts, on_device)
        if self._micro:
            if values := self._run_micro(self._micro, call.translate(sample)):
                self._count(Kernels.MICRO.value, {output: values[output.position] for output in hosts}, on_device)
            if not values or self._micro_is_ruled_out():
                self._micro = None
                self._results.pop(Kernels.MICRO.value, None)
        return on_device

    def finish(self) -> None:
        for capture in self._captures.values():
            capture.finish()

    def results(self) -> dict[OutputPair, DeviceResult]:
        """Against the kernels that are nearest to the device."""
        return self._results[min(self._results, key=self._distance)]

    def notes(self) -> list[Note]:
        stored = (output.name for output, capture in self._captures.items() if capture.floats_are_stored)
        notes = [*self._notes, *(Note(f'Read "{name}" in {self.name} as stored integers.') for name in stored)]
        if absent := [each.name for call in self._calls for each in call.outputs if each not in self._captures]:
            notes.append(Note(f"There is no capture of {listing(absent)}, so this machine's values were judged.", True))
        return notes

    def _run_micro(self, runner: Runner, sample: Sample) -> list[Array] | None:
        with suppress(RuntimeRefusalError):
            return runner.run(sample)
        return None

    def _micro_is_ruled_out(self) -> bool:
        return self._seen >= _TRIAL_SAMPLES and self._distance(Kernels.MICRO.value) > self._distance(self._kernels)

    def _distance(self, kernels: str) -> int:
        return sum(each.differing for each in self._results[kernels].values())

    def _count(self, kernels: str, hosts: Mapping[OutputPair, Array], on_device: Mapping[OutputPair, Array]) -> None:
        results = self._results.setdefault(kernels, {})
        for output, values in hosts.items():
            ours, theirs, lsb = np.ravel(values), np.ravel(on_device[output]), self._lsb[output]
            ours = ours if ours.size == theirs.size else np.full(theirs.size, np.nan)
            with np.errstate(invalid="ignore"):
                gaps = np.nan_to_num(np.abs(theirs.astype(np.float64) - ours), nan=np.inf, posinf=np.inf)
            gaps = np.minimum(np.rint(gaps / lsb), _MOST_LSB) if lsb else gaps
            before = results.get(output) or DeviceResult(kernels, 0, 0, 0 if lsb else None)
            results[output] = replace(
                before,
                values=before.values + gaps.size,
                differing=before.differing + int(np.count_nonzero(gaps)),
                max_lsb=None if before.max_lsb is None else max(before.max_lsb, int(gaps.max(initial=0))),
            )


def _lsb(values: ValueGraph, output: OutputPair) -> float | None:
    """A float output has that of the integers that it was converted from."""
    if not is_real(output.tensor):
        return 1.0
    producer = values.links.producer.get(output.tensor)
    return scale_of(producer.present[0] if producer and producer.kind == "DEQUANTIZE" else output.tensor)


class _Capture:
    """One output's rows. Floats are real values, unless they are whole numbers that fit better as stored ones."""

    def __init__(self, name: str, output: OutputPair, stacks: list[Stack]) -> None:
        self._name, self._output, self._stacks = name, output, stacks
        self._rows = self._read()
        self.floats_are_stored = self._are_stored()  # None until a sample shows it.

    def next(self, on_host: Array) -> Array:
        tensor = self._output.tensor
        if (row := next(self._rows, None)) is None:
            raise self._miscounted("fewer")
        if row.size != on_host.size:
            raise InputError(
                f'"{self._output.name}" in {self._name} has shape {list(self._stacks[0].shape)}, but one sample gives '
                f"{list(on_host.shape)}. Put the samples along the first axis."
            )
        row = row.reshape(on_host.shape)
        if row.dtype.kind == "f" and is_real(tensor) and self.floats_are_stored is False:
            return row.astype(np.float32)
        with np.errstate(invalid="ignore"):
            real = to_real(tensor, row.astype(tensor.dtype.numpy))
        if self.floats_are_stored is None and not np.array_equal(real, row):
            self.floats_are_stored = bool(np.abs(real - on_host).sum() < np.abs(row - on_host).sum())
            return real if self.floats_are_stored else row.astype(np.float32)
        return real

    def finish(self) -> None:
        if next(self._rows, None) is not None:
            raise self._miscounted("more")

    def _read(self) -> Iterator[Array]:
        return (row for stack in self._stacks for row in stack.split(stack.shape[0]))

    def _are_stored(self) -> bool | None:
        tensor = self._output.tensor
        held, scale = range_of(tensor), scale_of(tensor)
        if not held or not scale or any(stack.dtype.kind != "f" for stack in self._stacks):
            return False
        low, high = np.inf, -np.inf
        for row in self._read():
            if not np.array_equal(row, np.rint(row)):
                return False
            low, high = row.min(initial=low), row.max(initial=high)
        are_real = held[0] - 2 * scale <= low and high <= held[1] + 2 * scale
        if tensor.dtype.limits[0] <= low and high <= tensor.dtype.limits[1]:
            return None if are_real else True
        if not are_real and tensor.dtype is INT8 and low >= 0 and high <= 255:
            raise InputError(
                f'"{self._output.name}" in {self._name} goes up to {high:g}, but that output is int8. '
                "Print its values as signed numbers."
            )
        return False

    def _miscounted(self, which: str) -> InputError:
        return InputError(
            f'{self._name} has {sum(stack.shape[0] for stack in self._stacks)} rows for "{self._output.name}", {which} '
            "than there are samples. Capture one for each sample of the data, in order and in the output's type."
        )
