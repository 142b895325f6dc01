"""Round weights so that a layer's output, not each weight, stays closest: later weights make up for earlier errors.

This is Babai's nearest-plane rounding, which GPTQ (Frantar and others, 2022) brought to neural networks.
"""

import numpy as np

from fqtool.core.graph.model import Array
from fqtool.core.quantization.weights import Layer, block_scales
from fqtool.core.runtime.workers import side_by_side

_BLOCK = 32
_MOST_TRIES = 128


class Rounder:
    """For groups of inputs with the covariances `hessian`, [group, input, input]. Weights not `kept` become zero."""

    def __init__(self, hessian: Array, layer: Layer, kept: Array | None = None) -> None:
        self._least, self._most, self._kept = layer.least, layer.limit, kept
        # The strongest inputs are rounded first, while most weights are still free to make up for them.
        self._order = np.argsort(np.einsum("gii->gi", hessian), axis=1, kind="stable")
        groups = np.arange(len(hessian))[:, None, None]
        factor = np.linalg.cholesky(hessian[groups, self._order[:, :, None], self._order[:, None, :]])
        pivots = np.einsum("gii->gi", factor)
        self._cost = (pivots**2).astype(np.float32)
        self._feed = (factor / pivots[:, None, :]).swapaxes(1, 2).astype(np.float32, order="C")

    def round(self, weights: Array, steps: Array) -> tuple[Array, Array]:
        """The integers for [group, output, input] weights with these steps, and each output's error power.

        The outputs may come several times over, each time with other steps.
        """
        groups = np.arange(len(weights))[:, None]
        size = weights.shape[2]
        wanted = weights.swapaxes(1, 2)[groups, self._order].astype(np.float32, copy=False)
        steps = steps.swapaxes(1, 2).astype(np.float32)
        steps = steps[groups, self._order] if steps.shape[1] > 1 else np.broadcast_to(steps, wanted.shape)
        kept = self._kept
        if kept is not None:
            kept = np.tile(kept.swapaxes(1, 2)[groups, self._order], weights.shape[1] // kept.shape[1])
        integers, errors = np.empty_like(wanted), np.empty_like(wanted)
        loss = np.zeros((len(weights), weights.shape[1]), np.float32)
        for stop in range(size, 0, -_BLOCK):
            start = max(stop - _BLOCK, 0)
            aims = wanted[:, start:stop] + self._feed[:, start:stop, stop:] @ errors[:, stop:]
            for index in range(stop - 1, start - 1, -1):
                aim = aims[:, index - start]
                aim += (self._feed[:, index : index + 1, index + 1 : stop] @ errors[:, index + 1 : stop])[:, 0]
                integers[:, index] = np.minimum(np.maximum(np.rint(aim / steps[:, index]), self._least), self._most)
                if kept is not None:
                    integers[:, index] *= kept[:, index]
                errors[:, index] = wanted[:, index] - integers[:, index] * steps[:, index]
            missed = aims - integers[:, start:stop] * steps[:, start:stop]
            loss += (self._cost[:, None, start:stop] @ (missed * missed))[:, 0]
        return integers[groups, np.argsort(self._order, axis=1)].swapaxes(1, 2), loss


def choose_steps(layer: Layer, weights: Array, power: Array, importance: Array, rounder: Rounder, work: float) -> Array:
    """The best of many scales, as [group, output, 1 or input]: by plain rounding first, then by the rounder's."""
    granularity, (groups, outputs, size) = layer.precision.granularity, weights.shape
    width = layer.precision.block_size if granularity == "block" else size
    blocks = weights.reshape(groups, outputs, -1, width)
    largest = np.abs(blocks).max(axis=3)
    least, most = layer.scale_bounds(None if layer.bias is None else 2 * layer.bias)
    least = least.reshape(groups, outputs, 1)
    if granularity == "tensor":
        least, largest = np.full_like(least, least.max()), np.full_like(largest, largest.max())

    def allowed(steps: Array) -> Array:
        bounded: Array = np.maximum(np.minimum(steps, most), least).astype(np.float32)
        return block_scales(bounded) if granularity == "block" else bounded

    def best(candidates: list[Array], losses: Array) -> Array:
        if granularity == "tensor":
            return candidates[int(np.argmin(losses.reshape(len(candidates), -1) @ importance))]
        return np.asarray(np.take_along_axis(np.stack(candidates), losses.argmin(axis=0)[None], axis=0)[0])

    def plain_loss(steps: Array) -> Array:
        error = np.clip(np.rint(blocks / steps[..., None]), layer.least, layer.limit) * steps[..., None] - blocks
        return np.asarray((error * error * power.astype(np.float32).reshape(groups, 1, -1, width)).sum(axis=3))

    def rounded_loss(some: list[Array]) -> Array:
        losses = rounder.round(np.tile(weights, (1, len(some), 1)), np.concatenate(some, axis=1))[1]
        return losses.reshape(groups, len(some), outputs, 1).swapaxes(0, 1)

    steps = allowed(largest / layer.limit)
    is_coarse = granularity == "tensor" or layer.limit < 127  # Then it pays to let the largest weights saturate.
    if is_coarse:
        candidates = [allowed(steps * ratio) for ratio in np.geomspace(1, 0.3 if granularity == "tensor" else 0.5, 9)]
        steps = best(candidates, np.stack(side_by_side(plain_loss, candidates, weights.size)))
    if granularity == "block":
        return np.repeat(steps, width, axis=2)
    tries = min(int(work / (weights.size * (size + 200))), _MOST_TRIES)
    if tries > 1:
        spread = min(0.08 * tries, 0.6) if is_coarse else min(0.02 * tries, 0.25)
        candidates = [allowed(steps * ratio) for ratio in np.exp(spread * (np.arange(tries) - tries // 3) / tries)]
        halves = [candidates[: tries // 2], candidates[tries // 2 :]]
        steps = best(candidates, np.concatenate(side_by_side(rounded_loss, halves, weights.size * tries)))
    return steps
