"""A layer's damped Hessian X'X, and the ridge regression that refits its weights to the quantized inputs X."""

import numpy as np

from fqtool.core.graph.model import Array
from fqtool.core.runtime.workers import parallel_map

_DAMPING = 0.003  # More keeps the weights nearer their float values, and corrects less.


def hessian_and_correction(inputs: Array, residual: Array | None, power: Array) -> tuple[Array, Array | None]:
    """The Hessian, and the change of weights that makes up for the `residual` of the outputs.

    The change is solved on each half of the rows, and shrunk to the part that holds on the other half.
    """
    # With few rows for the inputs, most of their correlation is chance.
    damping = (_DAMPING + inputs.shape[2] / inputs.shape[1]) * power + 1e-30
    if residual is None:
        return _hessian(inputs, damping), None
    middle = inputs.shape[1] // 2
    halves = [(inputs[:, rows], residual[:, rows]) for rows in (slice(middle), slice(middle, None))]

    def solve(half: tuple[Array, Array]) -> tuple[Array, Array]:
        x, y = half
        hessian = _hessian(x, damping / 2)
        return hessian, np.linalg.solve(hessian, x.swapaxes(1, 2) @ y).astype(np.float32)

    hessians, changes = zip(*parallel_map(solve, halves, inputs.size), strict=True)
    predictions = [(x @ change, y) for change, (x, y) in zip(changes[::-1], halves, strict=True)]
    covariance = sum(_dot(predicted, y) for predicted, y in predictions)
    variance = sum(_dot(predicted, predicted) for predicted, _ in predictions)
    shrinkage = min(covariance / variance, 1.0) if covariance > 0 and variance > 0 else 0.0
    return hessians[0] + hessians[1], (changes[0] + changes[1]).swapaxes(1, 2) * np.float32(shrinkage / 2)


def _hessian(inputs: Array, damping: Array) -> Array:
    hessian: Array = (inputs.swapaxes(1, 2) @ inputs).astype(np.float64)
    np.einsum("gii->gi", hessian)[:] += damping
    return hessian


def _dot(first: Array, second: Array) -> float:
    """Unlike np.vdot, it copies neither."""
    return float(np.einsum("gro,gro->g", first, second).sum(dtype=np.float64))
