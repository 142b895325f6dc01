"""The SQNR of a signal's power and a noise's, as a finite number."""

import math

LIMIT_DB = 200.0  # Stands for "identical", and its negative for "no signal", since JSON has no infinity.


def decibels(signal: float, noise: float) -> float:
    if noise == 0:
        return LIMIT_DB
    ratio = signal / noise
    return min(max(10 * math.log10(ratio), -LIMIT_DB), LIMIT_DB) if ratio > 0 else -LIMIT_DB
