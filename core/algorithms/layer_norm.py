"""Layer-norm fusion: (x - mean) / sqrt(mean((x - mean)^2)) = sqrt(n) * L2_NORMALIZATION(x - mean), for n channels.

Spelled out, the norm stores each squared deviation, and in int8 nearly all of those round to zero. The fused kernel
sums them in 32 bits. Transformers also have a few outlier channels. Such a channel is divided by a whole number k in
the layer that computes it, and repeated k * k times for the kernel, which leaves the norm as it was. With the norms,
the attention's keys and values are centred.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from fqtool.core.algorithms.candidate import CalibratedModel, Candidate
from fqtool.core.algorithms.interface import Context
from fqtool.core.base.errors import listing
from fqtool.core.base.notes import Note, counted
from fqtool.core.calibration.channels import ChannelObserver
from fqtool.core.calibration.distributions import RowObserver
from fqtool.core.calibration.min_max import tensor_stats
from fqtool.core.calibration.observer import observe
from fqtool.core.graph.dtypes import FLOAT32, INT8
from fqtool.core.graph.edit import Names
from fqtool.core.graph.links import Links, activations
from fqtool.core.graph.model import Array, Operator, Tensor
from fqtool.core.passes.attention import find_offsets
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
_MISFIT = "on the samples, L2_NORMALIZATION does not match it, as for another axis or a large epsilon"
_WIDEST = 1024  # The kernel's output scale is 1/128, and a typical output is 1 / sqrt(channels).


@dataclass(frozen=True)
class LayerNormFusion:
    def apply(self, candidate: Candidate, context: Context) -> Candidate:
        # The delegate takes no L2_NORMALIZATION, and has the norms in float.
        if candidate.recipe.delegate:
            return candidate
        model, left = fuse_layer_norms(candidate.model, candidate.recipe)
        notes = [
            Note(f"{counted(len(keys), 'layer norm')} stayed spelled out ({listing(keys, 2)}): {why}.")
            for why, keys in left.items()
        ]
        if not model:
            return candidate.with_notes(*notes)
        note = Note("rebuilt the layer normalisations around L2_NORMALIZATION, which int8 computes far better.")
        return Candidate.min_max(model, candidate.recipe).with_notes(*candidate.notes, note, *notes)


def fuse_layer_norms(model: CalibratedModel, recipe: Recipe) -> tuple[CalibratedModel | None, dict[str, list[str]]]:
    """The model with a graph that computes the same in float, or None if it has no layer normalisation to rebuild.

    Also the int8 norms that were left, under each reason.
    """
    graph, samples, left = model.graph.copy(), model.samples[:_FITTED_SAMPLES], defaultdict[str, list[str]](list)
    links, regions = Links(graph), list[NormRegion]()
    for region in (each for each in find_norm_regions(graph, links) if _is_int8_norm(each, recipe)):
        if reason := _obstacle(region, recipe):
            left[reason].append(region.exits[-1].key)
        else:
            regions.append(region)
    if not regions:
        return None, left
    sampler = RowObserver((t for each in regions for t in (each.source, *each.exits)), len(samples), _FITTED_VALUES)
    offsets = [] if graph.learned else list(find_offsets(graph, links, recipe.is_plain_int8))
    summed = (tensor for region in regions for tensor in _summed(region, links))
    channels = ChannelObserver([*summed, *(each.operators[0].outputs[0] for each in offsets)])
    observe(graph, samples, model.runtime, sampler, channels)
    rows = sampler.rows()
    fits = {region: found for region in regions if region.source in rows and (found := _fit(region, rows))}
    for region in (each for each in regions if each not in fits):
        left[_MISFIT].append(region.exits[-1].key)
    if not fits:
        return None, left
    names, stats = Names(graph.tensors()), channels.stats()
    for offset in (each for each in offsets if each.operators[0].key in stats):
        offset.remove(stats[offset.operators[0].key].mean, names)
    streams = find_streams(links, {region: centred for region, (centred, _) in fits.items()})
    for stream in (each for each in streams if each.tensors):
        peaks = []
        for region in stream.regions:
            norm = np.median(np.linalg.norm(rows[region.source], axis=1)) + 1e-30
            own = (t for t in _summed(region, links) if t in stream.tensors and t.key in stats)
            peaks += [stats[tensor.key].extremes.max(axis=0) / norm for tensor in own]
        stream.divisors = _divisors(np.array(peaks), len(stream.regions)) if peaks else stream.divisors
    for region, (_, affines) in fits.items():
        stream = next(each for each in streams if region in each.regions)
        NormBuilder(graph, region, recipe.is_plain_int8, stream).build(affines)
    new = [tensor for tensor in activations(graph) if tensor.key not in model.observed]
    observed = model.observed | tensor_stats(graph, new, model.samples, model.runtime)
    return replace(model, graph=graph, observed=observed), left


def _is_int8_norm(region: NormRegion, recipe: Recipe) -> bool:
    source = region.source
    keeps_shape = bool(region.exits) and all(tensor.shape == source.shape for tensor in region.exits)
    has_channels = source.dtype is FLOAT32 and bool(source.shape) and source.shape[-1] > 1
    return keeps_shape and has_channels and all(map(recipe.is_plain_int8, region.operators))


def _obstacle(region: NormRegion, recipe: Recipe) -> str | None:
    source = region.source
    if (source.shape_signature or source.shape)[-1] < 0:
        return "the number of channels is not fixed"
    if source.shape[-1] > _WIDEST:
        return f"the int8 L2_NORMALIZATION is too coarse for over {_WIDEST:,} channels; use --inference-type int16"
    reason = recipe.runtime.obstacle(Operator("L2_NORMALIZATION", [source], [source]), INT8)
    return reason and f"L2_NORMALIZATION cannot take its place, as {reason}"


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
