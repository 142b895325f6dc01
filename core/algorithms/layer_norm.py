"""Layer-norm fusion: (x - mean) / sqrt(mean((x - mean)^2)) = sqrt(n) * L2_NORMALIZATION(x - mean), for n channels.

Spelled out, the norm stores each squared deviation, and in int8 nearly all of those round to zero. The fused kernel
sums them in 32 bits. Transformers also have a few outlier channels. Such a channel is divided by a whole number k in
the layer that computes it, and repeated k * k times for the kernel, which leaves the norm as it was.
"""

from dataclasses import dataclass, replace

import numpy as np

from fqtool.core.algorithms.candidate import CalibratedModel, Candidate
from fqtool.core.algorithms.interface import Context
from fqtool.core.base.notes import Note
from fqtool.core.calibration.channels import ChannelObserver
from fqtool.core.calibration.distributions import RowObserver
from fqtool.core.calibration.min_max import tensor_stats
from fqtool.core.calibration.observer import observe
from fqtool.core.graph.dtypes import FLOAT32, INT8
from fqtool.core.graph.links import Links, activations
from fqtool.core.graph.model import Array, Operator, Tensor
from fqtool.core.passes.layer_norm import NormBuilder, NormRegion, find_norm_regions, find_streams
from fqtool.core.planning.recipe import Recipe

_DIVISORS = np.array([1, 2, 3, 4, 5, 8, 15])  # An int8 constant holds 1 beside any of these almost exactly.
_REFINED_CHANNELS = 64
_FITTED_SAMPLES = 32
_FITTED_VALUES = 1 << 18
_FEWEST_ROWS = 8
_TOLERANCE = (
    1e-2  # Of any row, and well under the kernel's own rounding. An epsilon that matters makes the fit miss it.
)
_WIDEST = 1024  # The kernel's output scale is 1/128, and a typical output is 1 / sqrt(channels).


@dataclass(frozen=True)
class LayerNormFusion:
    def apply(self, candidate: Candidate, context: Context) -> Candidate:
        # The delegate takes no L2_NORMALIZATION, and has the norms in float.
        if candidate.recipe.delegate or not (model := fuse_layer_norms(candidate.model, candidate.recipe)):
            return candidate
        note = Note("rebuilt the layer normalisations around L2_NORMALIZATION, which int8 computes far better.")
        return Candidate.min_max(model, candidate.recipe).with_notes(*candidate.notes, note)


def fuse_layer_norms(model: CalibratedModel, recipe: Recipe) -> CalibratedModel | None:
    """The model with a graph that computes the same in float, or None if it has no layer normalisation to rebuild."""
    graph, samples = model.graph.copy(), model.samples[:_FITTED_SAMPLES]
    links = Links(graph)
    if not (regions := [region for region in find_norm_regions(graph, links) if _is_wanted(region, recipe)]):
        return None
    sampler = RowObserver((t for each in regions for t in (each.source, *each.exits)), len(samples), _FITTED_VALUES)
    channels = ChannelObserver(tensor for region in regions for tensor in _summed(region, links))
    observe(graph, samples, model.runtime, sampler, channels)
    rows = sampler.rows()
    if not (fits := {region: found for region in regions if region.source in rows and (found := _fit(region, rows))}):
        return None
    streams = find_streams(links, {region: centred for region, (centred, _) in fits.items()})
    for stream in (each for each in streams if each.tensors):
        stats, peaks = channels.stats(), []
        for region in stream.regions:
            norm = np.median(np.linalg.norm(rows[region.source], axis=1)) + 1e-30
            own = (t for t in _summed(region, links) if t in stream.tensors and t.key in stats)
            peaks += [stats[tensor.key].extremes.max(axis=0) / norm for tensor in own]
        stream.divisors = _divisors(np.array(peaks), len(stream.regions)) if peaks else stream.divisors
    for region, (_, affines) in fits.items():
        stream = next(each for each in streams if region in each.regions)
        NormBuilder(graph, region, recipe.is_plain_int8, stream).build(affines)
    new = [tensor for tensor in activations(graph) if tensor.key not in model.observed]
    return replace(model, graph=graph, observed=model.observed | tensor_stats(graph, new, model.samples, model.runtime))


def _is_wanted(region: NormRegion, recipe: Recipe) -> bool:
    source = region.source
    if source.dtype is not FLOAT32 or not source.shape or not 1 < source.shape[-1] <= _WIDEST:
        return False
    kernel = Operator("L2_NORMALIZATION", [source], [source])
    return (
        bool(region.exits)
        and (source.shape_signature or source.shape)[-1] > 0
        and all(tensor.shape == source.shape for tensor in region.exits)
        and not recipe.runtime.obstacle(kernel, INT8)
        and all(map(recipe.is_plain_int8, region.operators))
    )


def _fit(region: NormRegion, rows: dict[Tensor, Array]) -> tuple[bool, list[tuple[Array, Array]]] | None:
    """Whether the region subtracts the mean, and each exit's gain and offset by channel, if it is a normalisation."""
    values = rows[region.source].astype(np.float64)
    if len(values) < _FEWEST_ROWS or not np.isfinite(values).all():
        return None
    for centred in (True, False):
        deviations = values - centred * values.mean(axis=1, keepdims=True)
        unit = deviations / np.sqrt(np.square(deviations).mean(axis=1, keepdims=True) + 1e-30)
        spread, found = unit - unit.mean(axis=0), []
        if spread.std(axis=0).min() <= _TOLERANCE:
            continue
        for result in (rows[tensor] for tensor in region.exits):
            gain = (spread * result).sum(axis=0) / np.square(spread).sum(axis=0)
            offset = (result - gain * unit).mean(axis=0)
            if np.linalg.norm(gain * unit + offset - result, axis=1).max() <= _TOLERANCE * np.linalg.norm(gain):
                found.append((gain, offset))
        if len(found) == len(region.exits):
            return centred, found
    return None


def _summed(region: NormRegion, links: Links) -> list[Tensor]:
    """The norm's input and, if that is a sum, the branch that is added to the stream."""
    op = links.producer.get(region.source)
    terms = op.present if op and op.kind == "ADD" else []
    branches = [t for t in terms if t.data is None and len(links.consumers(t)) == 1]
    return [region.source, *(t for t in branches if t.shape[-1:] == region.source.shape[-1:])]


def _divisors(peaks: Array, norms: int) -> Array:
    """Those with the least noise from rounding some tensors, and the fixed-scale outputs of so many kernels.

    `peaks` is [tensor, channel], over the usual length of a row.
    """

    def noise(divisors: Array) -> float:
        return float(np.square(divisors).sum() * (np.square(peaks / divisors).max(axis=1).sum() + norms))

    outer = np.linalg.norm(peaks, 4, axis=0)
    bounds = outer.max() * np.exp2(-np.arange(16) / 4) + 1e-30
    best: Array = min((_DIVISORS[np.searchsorted(_DIVISORS, outer / bound - 1e-6)] for bound in bounds), key=noise)
    for channel in np.argsort(-outer)[:_REFINED_CHANNELS]:
        best = min((np.where(np.arange(len(best)) == channel, k, best) for k in _DIVISORS), key=noise)
    return best
