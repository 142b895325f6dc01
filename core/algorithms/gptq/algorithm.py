"""Fit one layer's integer weights and its bias, so that its quantized inputs give the float model's outputs."""

from dataclasses import dataclass

import numpy as np

from fqtool.core.algorithms.analysis.linear import Linear
from fqtool.core.algorithms.gptq.rounding import Rounder, choose_steps
from fqtool.core.base.intervals import Interval
from fqtool.core.graph.model import Array
from fqtool.core.planning.plan import QuantizedWeights
from fqtool.core.quantization.weights import Layer
from fqtool.core.runtime.workers import side_by_side

_WIDEST = 1536  # Inputs fitted together; a wider layer goes in parts, as the work grows with the cube.
_DAMPING = 0.003
_QUIET = 0.05  # The share of the typical power that even an input which never spoke is credited with.
_IDLE = np.float32(0.1)  # How much an error counts where the activation flattens the output.
_SHARED = 2  # How much more an error counts if a whole sample shares it: no pooling averages that away.
_PRUNED = 0.1  # With this share of zeros the weights were pruned, and the zeros stay.


@dataclass(frozen=True)
class Rows:
    """What a layer reads at some positions, as [group, row, input], in the float model and in the quantized one."""

    exact: Array
    actual: Array
    counts: Array  # Of rows, for each sample.


class Regression:
    """`effective_range` bounds the outputs that matter."""

    def __init__(self, layer: Layer, linear: Linear, rows: Rows, effective_range: Interval) -> None:
        self._layer, self._linear, self._rows = layer, linear, rows
        self._weights = self._flat(layer.weights)
        self._target = rows.exact @ self._weights.swapaxes(1, 2)
        whole = self._target + (0 if layer.bias is None else layer.bias.reshape(len(self._weights), 1, -1))
        self._emphasis = np.where((whole > effective_range[0]) & (whole < effective_range[1]), np.float32(1), _IDLE)

    def rounded(self, importance: Array, work: float) -> QuantizedWeights:
        """The best weights, with the old bias. `importance` is by output; `work` bounds the search for scales."""
        layer, weights = self._layer, self._weights
        inputs, missing = self._weighted(self._rows.actual), self._weighted(self._target)
        missing -= inputs @ weights.swapaxes(1, 2)
        power = np.einsum("gri,gri->gi", inputs, inputs).astype(np.float64)
        power += _QUIET * (np.median(power, axis=1, keepdims=True) + _QUIET * power.mean(axis=1, keepdims=True))
        kept = weights != 0 if np.count_nonzero(weights) < (1 - _PRUNED) * weights.size else None
        ends = np.linspace(0, weights.shape[2], -(-weights.shape[2] // _WIDEST) + 1).astype(int)
        integers, steps = np.empty_like(weights), np.empty((0, 0, 0))
        for part in map(slice, ends, ends[1:]):
            hessian, correction = _regress(inputs[..., part], missing, power[:, part])
            ideal, rounder = (
                weights[..., part] + correction,
                Rounder(hessian, layer, None if kept is None else kept[..., part]),
            )
            if len(ends) == 2:
                steps = choose_steps(layer, ideal, power, importance, rounder, work)
            elif not steps.size:
                steps = choose_steps(layer, weights, power, importance, rounder, work=0)
            own = steps[..., part] if steps.shape[2] > 1 else steps
            integers[..., part] = rounder.round(ideal, own)[0]
            if part.stop < ends[-1]:
                missing -= inputs[..., part] @ (integers[..., part] * own - weights[..., part]).swapaxes(1, 2)
        scales = {
            "block": steps[0, :, :: layer.precision.block_size or 1],
            "channel": steps.ravel(),
            "tensor": steps.ravel()[:1],
        }
        return QuantizedWeights(
            self._linear.tensor_of(integers.astype(np.int8)), scales[layer.precision.granularity], layer.bias
        )

    def with_bias(self, rounded: QuantizedWeights) -> QuantizedWeights:
        """The same weights, and the bias that leaves no mean error."""
        if self._layer.bias is None:
            return rounded
        groups, outputs, size = self._weights.shape
        steps = rounded.scale
        if steps.ndim == 2:
            steps = np.repeat(steps, size // steps.shape[1], axis=1)
        else:
            steps = np.broadcast_to(steps, groups * outputs).reshape(groups, outputs, 1)
        error = self._target - self._rows.actual @ (self._flat(rounded.values) * steps).swapaxes(1, 2)
        mean = (error * self._emphasis).sum(axis=1) / (self._emphasis.sum(axis=1) + 1)  # Few rows are not trusted.
        return QuantizedWeights(rounded.values, rounded.scale, self._layer.bias + mean.reshape(self._layer.bias.shape))

    def _flat(self, weights: Array) -> Array:
        matrix = self._linear.matrix(weights)
        return matrix.reshape(*matrix.shape[:2], -1)

    def _weighted(self, rows: Array) -> Array:
        """Rows for least squares: without the mean that the bias takes, and scaled by what they count."""
        one_output = self._weights.shape[1] == 1  # Several outputs share their rows, and so cannot weigh them apart.
        emphasis = self._emphasis if one_output else np.ones((*rows.shape[:2], 1), np.float32)
        mean = emphasis.swapaxes(1, 2) @ rows / emphasis.sum(axis=1, keepdims=True)
        rows, counts = rows - (0 if self._layer.bias is None else mean), self._rows.counts
        if counts.min() == counts.max() > 1:
            samples = rows.reshape(len(rows), len(counts), -1, rows.shape[2])
            samples += np.full((1, counts[0]), _SHARED / counts[0], np.float32) @ samples
            rows = samples.reshape(rows.shape)
        return rows * np.sqrt(emphasis) if one_output else rows


def _regress(inputs: Array, missing: Array, power: Array) -> tuple[Array, Array]:
    """The inputs' covariance, and the change of weights that makes up for what is `missing` from the outputs.

    The change is found on each half of the samples, and made only as far as it holds on the other half.
    """
    middle = inputs.shape[1] // 2
    halves = [(inputs[:, rows], missing[:, rows]) for rows in (slice(middle), slice(middle, None))]
    # With few rows for the inputs, most of their correlation is chance.
    doubt = (_DAMPING + inputs.shape[2] / inputs.shape[1]) * power + 1e-30

    def solve(half: tuple[Array, Array]) -> tuple[Array, Array]:
        read, wanted = half
        hessian = (read.swapaxes(1, 2) @ read).astype(np.float64)
        np.einsum("gii->gi", hessian)[:] += doubt / 2
        return hessian, np.linalg.solve(hessian, read.swapaxes(1, 2) @ wanted).astype(np.float32)

    hessians, changes = zip(*side_by_side(solve, halves, inputs.size), strict=True)
    effects = [(read @ change, wanted) for change, (read, wanted) in zip(changes[::-1], halves, strict=True)]
    agreed = sum(float(np.vdot(effect, wanted)) for effect, wanted in effects)
    made = sum(float(np.vdot(effect, effect)) for effect, _ in effects)
    trust = min(agreed / made, 1.0) if agreed > 0 and made > 0 else 0.0
    return hessians[0] + hessians[1], (changes[0] + changes[1]).swapaxes(1, 2) * np.float32(trust / 2)
