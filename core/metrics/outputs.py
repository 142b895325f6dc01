"""Measure one output over the samples: its error, that of each distinct slice, and the classes that it picks."""

import math
from dataclasses import dataclass

import numpy as np

from fqtool.core.base.intervals import UNBOUNDED, Interval
from fqtool.core.graph.model import Array
from fqtool.core.graph.value_graph import is_real
from fqtool.core.metrics.classification import predicted
from fqtool.core.metrics.error import Error, decibels
from fqtool.core.metrics.slices import ColumnStats
from fqtool.verify.compare.signatures import OutputPair


@dataclass(frozen=True)
class OutputSlice:
    """A run of indices along one axis of an output, counted from the end."""

    axis: int
    indices: slice
    sqnr_db: float

    @property
    def suffix(self) -> str:
        return f"[..., {self.indices.start}:{self.indices.stop}{', :' * (-1 - self.axis)}]"

    def of(self, values: Array) -> Array:
        return np.moveaxis(values, self.axis, -1)[..., self.indices]


@dataclass(frozen=True)
class _Axis:
    columns: ColumnStats
    signal: Array
    noise: Array

    def __add__(self, other: "_Axis") -> "_Axis":
        return _Axis(self.columns + other.columns, self.signal + other.signal, self.noise + other.noise)


class OutputComparison:
    def __init__(self, output: OutputPair, writer: str, ends: Interval, atol: float | None, rtol: float | None) -> None:
        self.writer = writer  # The kind of operator that computes it.
        self.output, self.ends, self.is_real = output, ends, is_real(output.reference)
        self.error, self.on_host, self.device_to_host = Error(), Error(), Error()
        self.rows = self.agreeing = self.samples = self.misshapen = 0
        self.atol_needed = self.rtol_needed = 0.0
        self._atol, self._rtol = atol, rtol
        self._axes: dict[int, _Axis | None] = {}  # None where the size of the axis varies.

    def prepared(self, values: Array) -> Array:
        """Numbers as the application uses them."""
        if values.dtype.kind in "SUO":
            return values
        if values.dtype.kind == "c":
            values = np.stack([values.real, values.imag], -1)
        real = np.atleast_1d(values).astype(np.float32, copy=False)
        return real if self.ends == UNBOUNDED else real.clip(*np.array(self.ends, np.float32))

    def comparable(self, expected: Array, actual: Array) -> tuple[Array, Array]:
        """Two float arrays of one shape. An output of another size, or another text, is wholly missed."""
        expected, actual = self.prepared(expected), self.prepared(actual)
        if expected.dtype.kind != "f":
            same = np.atleast_1d(expected == actual) if expected.shape == actual.shape else np.zeros(1)
            return np.ones(same.shape, np.float32), same.astype(np.float32)
        return expected, actual.reshape(expected.shape) if actual.size == expected.size else np.zeros_like(expected)

    def add(self, expected: Array, actual: Array, on_device: Array | None) -> tuple[Error, Array, Array]:
        """Count a sample. Returns its error, and the classes that the reference and the quantized model pick."""
        self.samples += 1
        self.misshapen += expected.size != actual.size
        if on_device is not None:
            self.on_host += Error.between(*self.comparable(expected, actual))
            self.device_to_host += Error.between(*self.comparable(actual, on_device))
            actual = on_device
        expected, actual = self.comparable(expected, actual)
        error = Error.between(expected, actual)
        self.error += error
        if not expected.size:
            return error, expected.ravel(), actual.ravel()
        with np.errstate(all="ignore"):
            miss = np.where(expected == actual, 0, np.abs(actual.astype(np.float64) - expected))
            miss[np.isnan(miss)] = math.inf
            self._add_tolerances(np.abs(expected), miss)
            if self.is_real:
                self._add_axes(expected, miss)
        wanted, picked = self._classes(expected), self._classes(actual)
        self.rows += wanted.size
        self.agreeing += int(np.count_nonzero(wanted == picked))
        return error, wanted, picked

    @property
    def decides(self) -> bool:
        """Whether it looks like a choice among classes: probabilities, their argmax, or a row of logits."""
        one_row = len(self.output.reference.shape) == 2 and self.writer in ("FULLY_CONNECTED", "LOGISTIC")
        return one_row or self.writer in ("SOFTMAX", "LOG_SOFTMAX", "ARG_MAX")

    @property
    def agreement(self) -> float:
        return self.agreeing / self.rows if self.rows else 1.0

    def parts(self) -> list[OutputSlice]:
        """The distinct slices, or none for an ordinary output."""
        for axis, sums in self._axes.items():
            if sums and len(runs := sums.columns.slices()) > 1:
                return [OutputSlice(axis, run, decibels(sums.signal[run].sum(), sums.noise[run].sum())) for run in runs]
        return []

    @property
    def worst_db(self) -> float:
        """The figure that --min-sqnr judges. For indices, the share of wrong ones counts as noise if that is less."""
        if not self.is_real:
            return max(self.error.sqnr_db, decibels(1, 1 - self.agreement))
        return min([self.error.sqnr_db, *(part.sqnr_db for part in self.parts())])

    def _classes(self, values: Array) -> Array:
        return predicted(values, self.writer) if self.is_real else values.ravel()

    def _add_tolerances(self, size: Array, miss: Array) -> None:
        if self._atol is None and self._rtol is None:
            return
        size = np.where(np.isfinite(size), size, 0)
        self.atol_needed = max(self.atol_needed, float((miss - (self._rtol or 0) * size).max()))
        beyond = miss - (self._atol or 0)
        self.rtol_needed = max(self.rtol_needed, float((beyond / size).max(initial=0, where=beyond > 0)))

    def _add_axes(self, expected: Array, miss: Array) -> None:
        # Some detectors put the quantities before the anchors, as in [1, 84, 8400].
        quantities_first = expected.ndim == 3 and 1 < expected.shape[-2] < expected.shape[-1]
        for axis in (-1, -2) if quantities_first else (-1,):
            values, misses = (np.moveaxis(each, axis, -1).reshape(-1, each.shape[axis]) for each in (expected, miss))
            signal = np.square(values, dtype=np.float64).sum(0, where=np.isfinite(values))
            sums = _Axis(ColumnStats.of(values), signal, np.square(misses).sum(0))
            if axis not in self._axes:
                self._axes[axis] = sums
            elif before := self._axes[axis]:
                self._axes[axis] = before + sums if before.signal.shape == signal.shape else None
