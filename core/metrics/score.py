"""A model's SQNR over all its outputs, by which candidates are ranked."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fqtool.core.metrics.error import decibels

_FAR_BETTER_DB = 30.0  # An output so far above the worst gains nothing by being better still.


@dataclass(frozen=True)
class Score:
    worst: float  # The SQNR of the worst output.
    mean: float

    @classmethod
    def of(cls, noises: Iterable[float]) -> "Score":
        """Each output's noise is a share of its signal."""
        found = [decibels(1, share) for share in noises] or [0.0]
        return cls(min(found), float(np.mean(np.minimum(found, min(found) + _FAR_BETTER_DB))))

    @property
    def overall(self) -> float:
        return (self.worst + self.mean) / 2

    def lead(self, other: "Score") -> float:
        """In dB, by the figure that leads the least."""
        return min(self.worst - other.worst, self.mean - other.mean)
