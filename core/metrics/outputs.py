"""The one comparison of an output between two models: its error, its distinct slices and its top-1 agreement."""

import numpy as np

from fqtool.core.graph.model import Array
from fqtool.core.metrics.error import Error, absolute_errors, comparable, decibels
from fqtool.core.metrics.slices import OutputSlice, SliceErrors
from fqtool.core.metrics.spec import OutputSpec
from fqtool.core.metrics.top1 import top1


class OutputComparison:
    """With `atol` or `rtol`, it also finds the least of each that passes beside the other."""

    def __init__(self, spec: OutputSpec, atol: float | None = None, rtol: float | None = None) -> None:
        self.spec, self.error = spec, Error()
        self.samples = self.misshapen = 0
        self.atol_needed = self.rtol_needed = 0.0
        self._atol, self._rtol, self._slices = atol, rtol, SliceErrors()
        self._rows = self._agreeing = 0

    def add(self, expected: Array, actual: Array) -> Error:
        """Count a sample, and return that sample's error."""
        self.samples += 1
        self.misshapen += expected.size != actual.size
        expected, actual = comparable(expected, actual, self.spec.bounds)
        error = Error.between(expected, actual)
        self.error += error
        if not expected.size:
            return error
        with np.errstate(all="ignore"):
            miss = absolute_errors(expected, actual)
            if self._atol is not None or self._rtol is not None:
                self._add_tolerances(np.abs(expected), miss)
            if self.spec.is_real:
                self._slices.add(expected, miss)
        same = top1(self.spec, expected) == top1(self.spec, actual)
        self._rows += same.size
        self._agreeing += int(np.count_nonzero(same))
        return error

    @property
    def agreement(self) -> float:
        return self._agreeing / self._rows if self._rows else 1.0

    def slices(self) -> list[OutputSlice]:
        return self._slices.slices()

    @property
    def worst_db(self) -> float:
        """The figure that --min-sqnr judges. For indices, the share of wrong ones counts as noise if that is less."""
        if not self.spec.is_real:
            return max(self.error.sqnr_db, decibels(1, 1 - self.agreement))
        return min([self.error.sqnr_db, *(each.sqnr_db for each in self.slices())])

    def _add_tolerances(self, size: Array, miss: Array) -> None:
        size = np.where(np.isfinite(size), size, 0)
        self.atol_needed = max(self.atol_needed, float((miss - (self._rtol or 0) * size).max()))
        beyond = miss - (self._atol or 0)
        self.rtol_needed = max(self.rtol_needed, float((beyond / size).max(initial=0, where=beyond > 0)))
