"""A layer's damped Hessian X'X, and the ridge regression that refits its weights to the quantized inputs X."""

import numpy as np

from fqtool.core.graph.model import Array
from fqtool.core.runtime.workers import parallel_map


def hessian_and_correction(inputs: Array, residual: Array | None, power: Array) -> tuple[Array, Array | None]:
    """The Hessian, and the change of weights that makes up for the `residual` of the outputs.

    The change is solved on each half of the rows, and shrunk to the part that holds on the other half.
    """
    # With few rows for the inputs, most of their correlation is chance.
    damping = inputs.shape[2] / inputs.shape[1] * power + 1e-30
    if residual is None:
        return _damped(inputs.swapaxes(1, 2) @ inputs, damping), None
    middle = inputs.shape[1] // 2
    halves = [(inputs[:, rows], residual[:, rows]) for rows in (slice(middle), slice(middle, None))]

    def solve(half: tuple[Array, Array]) -> tuple[Array, Array, Array]:
        x, y = half
        gram, moment = x.swapaxes(1, 2) @ x, x.swapaxes(1, 2) @ y
        return gram, moment, np.linalg.solve(_damped(gram, damping / 2), moment).astype(np.float32)

    grams, moments, changes = zip(*parallel_map(solve, halves, inputs.size), strict=True)
    covariance = sum(map(_dot, changes[::-1], moments))
    variance = sum(_dot(change, gram @ change) for change, gram in zip(changes[::-1], grams, strict=True))
    shrinkage = min(covariance / variance, 1.0) if covariance > 0 and variance > 0 else 0.0
    return _damped(grams[0] + grams[1], damping), (changes[0] + changes[1]).swapaxes(1, 2) * np.float32(shrinkage / 2)


def _damped(gram: Array, damping: Array) -> Array:
    hessian = gram.astype(np.float64)
    np.einsum("gii->gi", hessian)[:] += damping
    return hessian


def _dot(first: Array, second: Array) -> float:
    return float(np.vdot(first, second))
