"""The SQNR of a signal's power and a noise's, as a finite number."""

import math
from dataclasses import dataclass

from fqtool.core.graph.model import Array
from fqtool.core.kernels.reductions import error_sums

LIMIT_DB = 200.0  # Stands for "identical", and its negative for "no signal", since JSON has no infinity.


def decibels(signal: float, noise: float) -> float:
    if noise == 0:
        return LIMIT_DB
    ratio = signal / noise
    return min(max(10 * math.log10(ratio), -LIMIT_DB), LIMIT_DB) if ratio > 0 else -LIMIT_DB


@dataclass(frozen=True, slots=True)
class Error:
    count: int = 0
    signal: float = 0.0
    noise: float = 0.0
    total: float = 0.0
    largest: float = 0.0

    @classmethod
    def between(cls, expected: Array, actual: Array) -> "Error":
        return cls(*error_sums(expected, actual))

    def __add__(self, other: "Error") -> "Error":
        sums = self.signal + other.signal, self.noise + other.noise, self.total + other.total
        return Error(self.count + other.count, *sums, max(self.largest, other.largest))

    @property
    def sqnr_db(self) -> float:
        return decibels(self.signal, self.noise)
