"""GPTQ's rounding, which is Babai's nearest-plane algorithm, and the search for the weight scales that suit it.

With H = L L', input i is rounded as q_i = round((w_i + sum over j > i of (w_j - q_j s) L_ji / L_ii) / s).
"""

import numpy as np

from fqtool.core.graph.model import Array
from fqtool.core.quantization.weights import Layer, block_scales
from fqtool.core.runtime.workers import parallel_map

_BLOCK = 32
_MOST_TRIES = 128
_CACHED_WEIGHTS = 1 << 16
_BATCH_WEIGHTS = 1 << 21  # Rounded together, which bounds the memory for a vocabulary-sized layer.


class GPTQRounding:
    """`hessian` is [group, input, input], and `limits` bound the integers. Weights outside `mask` become zero."""

    def __init__(self, hessian: Array, limits: tuple[int, int], mask: Array | None = None) -> None:
        (self._least, self._most), self._mask = limits, mask
        # Activation order: the strongest inputs are rounded first, while most weights can still make up for them.
        self._order = np.argsort(np.einsum("gii->gi", hessian), axis=1, kind="stable")
        groups = np.arange(len(hessian))[:, None, None]
        factor = np.linalg.cholesky(hessian[groups, self._order[:, :, None], self._order[:, None, :]])
        pivots = np.einsum("gii->gi", factor)
        self._cost = (pivots**2).astype(np.float32)
        self._feedback = (factor / pivots[:, None, :]).swapaxes(1, 2).astype(np.float32, order="C")

    def round(self, weights: Array, scales: Array) -> tuple[Array, Array]:
        """The integers for [group, output, input] weights with these scales, and each output's error power.

        The last axis of the scales has one for each block of inputs. The outputs may come several times over, each
        time with other scales.
        """
        mask = None if self._mask is None else np.tile(self._mask, (1, weights.shape[1] // self._mask.shape[1], 1))

        def batch(rows: slice) -> tuple[Array, Array]:
            return self._round(weights[:, rows], scales[:, rows], None if mask is None else mask[:, rows])

        integers, losses = zip(*parallel_map(batch, _batches(weights, _BATCH_WEIGHTS), weights.size), strict=True)
        return np.concatenate(integers, axis=1), np.concatenate(losses, axis=1)

    def _round(self, weights: Array, scales: Array, mask: Array | None) -> tuple[Array, Array]:
        groups = np.arange(len(weights))[:, None]
        size = weights.shape[2]
        wanted = weights.swapaxes(1, 2)[groups, self._order].astype(np.float32, copy=False)
        scales = scales.swapaxes(1, 2).astype(np.float32)
        width = size // scales.shape[1]
        scales = scales[groups, self._order // width] if width < size else np.broadcast_to(scales, wanted.shape)
        mask = None if mask is None else mask.swapaxes(1, 2)[groups, self._order]
        integers, errors = np.empty_like(wanted), np.empty_like(wanted)
        loss = np.zeros((len(weights), weights.shape[1]), np.float32)
        for stop in range(size, 0, -_BLOCK):
            start = max(stop - _BLOCK, 0)
            targets = wanted[:, start:stop] + self._feedback[:, start:stop, stop:] @ errors[:, stop:]
            for index in range(stop - 1, start - 1, -1):
                target = targets[:, index - start]
                target += (self._feedback[:, index : index + 1, index + 1 : stop] @ errors[:, index + 1 : stop])[:, 0]
                integers[:, index] = np.minimum(np.maximum(np.rint(target / scales[:, index]), self._least), self._most)
                if mask is not None:
                    integers[:, index] *= mask[:, index]
                errors[:, index] = wanted[:, index] - integers[:, index] * scales[:, index]
            misses = targets - integers[:, start:stop] * scales[:, start:stop]
            loss += (self._cost[:, None, start:stop] @ (misses * misses))[:, 0]
        return integers.astype(np.int8)[groups, np.argsort(self._order, axis=1)].swapaxes(1, 2), loss


def _batches(weights: Array, size: int) -> list[slice]:
    """Runs of the outputs with about `size` weights each."""
    count = max(size // weights[:, 0].size, 1)
    return [slice(start, start + count) for start in range(0, weights.shape[1], count)]


def search_scales(
    layer: Layer, weights: Array, power: Array, importance: Array, rounding: GPTQRounding, work: float
) -> Array:
    """The best of many scales, as [group, output, block]: judged by rounding to nearest first, then by GPTQ."""
    granularity, (groups, outputs, size) = layer.precision.granularity, weights.shape
    width = layer.precision.block_size if granularity == "block" else size
    blocks = weights.reshape(groups, outputs, -1, width)
    largest = np.maximum(blocks.max(axis=3), -blocks.min(axis=3))
    least, most = layer.scale_bounds(None if layer.bias is None else 2 * layer.bias)
    least = least.reshape(groups, outputs, 1)
    if granularity == "tensor":
        least, largest = np.full_like(least, least.max()), np.full_like(largest, largest.max())

    def allowed(scales: Array) -> Array:
        bounded: Array = np.maximum(np.minimum(scales, most), least).astype(np.float32)
        return block_scales(bounded) if granularity == "block" else bounded

    def best(candidates: list[Array], losses: Array) -> Array:
        if granularity == "tensor":
            return candidates[int(np.argmin(losses.reshape(len(candidates), -1) @ importance))]
        return np.asarray(np.take_along_axis(np.stack(candidates), losses.argmin(axis=0)[None], axis=0)[0])

    def plain_loss(scales: Array) -> Array:
        losses, weight = np.empty_like(scales), power.astype(np.float32).reshape(groups, -1, width)
        for rows in _batches(weights, _CACHED_WEIGHTS):
            steps = blocks[:, rows] / scales[:, rows, :, None]
            steps -= np.clip(np.rint(steps), layer.least, layer.limit)
            losses[:, rows] = np.einsum("gobi,gbi->gob", np.square(steps, out=steps), weight)
        return np.asarray(losses * np.square(scales, dtype=np.float64))

    def rounded_loss(some: list[Array]) -> Array:
        losses = rounding.round(np.tile(weights, (1, len(some), 1)), np.concatenate(some, axis=1))[1]
        return losses.reshape(groups, len(some), outputs, 1).swapaxes(0, 1)

    scales = allowed(largest / layer.limit)
    is_coarse = granularity == "tensor" or layer.limit < 127  # Then it pays to let the largest weights saturate.
    if is_coarse:
        candidates = [allowed(scales * ratio) for ratio in np.geomspace(1, 0.3 if granularity == "tensor" else 0.5, 9)]
        scales = best(candidates, np.stack(parallel_map(plain_loss, candidates, weights.size)))
    if granularity == "block":
        return scales
    tries = min(int(work / (weights.size * (size + 200))), _MOST_TRIES)
    if tries > 1:
        spread = min(0.08 * tries, 0.6) if is_coarse else min(0.02 * tries, 0.25)
        candidates = [allowed(scales * ratio) for ratio in np.exp(spread * (np.arange(tries) - tries // 3) / tries)]
        halves = [candidates[: tries // 2], candidates[tries // 2 :]]
        scales = best(candidates, np.concatenate(parallel_map(rounded_loss, halves, weights.size * tries)))
    return scales
