"""A model's loss over all its tasks, in dB, by which candidates are ranked."""

import math
from dataclasses import dataclass

import numpy as np

from fqtool.core.metrics.error import Error, decibels

_FAR_BETTER_DB = 30.0  # A part so far above the worst gains nothing by being better still.
_BEYOND_CHANCE = 2.0  # Standard errors.

Losses = dict[str, list[Error]]
"""For each part of the loss, each sample's error."""


def noise_shares(losses: Losses, standard_errors: float = 0.0) -> dict[str, float]:
    """For each part, the error's power as a share of the signal's.

    `standard_errors` adds that many, for an upper confidence bound.
    """
    shares = {}
    for name, errors in losses.items():
        signal, noise = sum(each.signal for each in errors), sum(each.noise for each in errors)
        if standard_errors and signal and math.isfinite(noise):
            variance = sum((each.noise - each.signal * noise / signal) ** 2 for each in errors)
            noise += standard_errors * math.sqrt(variance)
        shares[name] = noise / signal if signal else math.inf if noise else 0.0
    return shares


def joined(first: Losses, second: Losses) -> Losses:
    return {name: first.get(name, []) + second.get(name, []) for name in first | second}


def is_surely_worse(losses: Losses, others: Losses) -> bool:
    """Whether it scores lower on the same samples, and a paired test on some part says that this is no chance."""

    def is_beyond_chance(name: str) -> bool:
        pairs = zip(losses[name], others[name], strict=True)
        differences = np.array([ours.noise - theirs.noise for ours, theirs in pairs])
        return bool(differences.sum() > _BEYOND_CHANCE * np.linalg.norm(differences))

    return Score.of(losses).overall < Score.of(others).overall and any(map(is_beyond_chance, losses))


@dataclass(frozen=True)
class Score:
    worst: float  # The SQNR of the worst part.
    mean: float

    @classmethod
    def of(cls, losses: Losses) -> "Score":
        found = [decibels(1, share) for share in noise_shares(losses).values()] or [0.0]
        return cls(min(found), float(np.mean(np.minimum(found, min(found) + _FAR_BETTER_DB))))

    @property
    def overall(self) -> float:
        return (self.worst + self.mean) / 2

    def lead(self, other: "Score") -> float:
        """In dB, by the figure that leads the least."""
        return min(self.worst - other.worst, self.mean - other.mean)
