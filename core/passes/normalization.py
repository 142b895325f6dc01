"""Move the per-feature normalisation of the inputs out of a model, so that one integer scale suits all features."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fqtool.core.data.spec import Sample
from fqtool.core.graph.dtypes import FLOAT32
from fqtool.core.graph.edit import REWRITTEN, Names
from fqtool.core.graph.links import Links, upstream
from fqtool.core.graph.model import Array, Graph, Operator, Tensor
from fqtool.core.graph.normalization import Normalization
from fqtool.core.graph.signatures import calls
from fqtool.core.graph.values import real_constant

_UNEVEN = 4.0  # The largest feature over the least deviation. It is about 1 for standardised features.


def has_normalization(graph: Graph, samples: Sequence[Sample] = ()) -> bool:
    """Whether an input goes through a normalisation. Without samples, any dense layer may have one folded into it."""
    if samples:
        return bool(extract_normalizations(graph.copy(), samples))
    links = Links(graph)
    ends = ((tensor, _leading(tensor, links)[0]) for _, _, tensor in _inputs(graph))
    return any(end is not tensor or _dense_readers(end, links) for tensor, end in ends)


def extract_normalizations(graph: Graph, samples: Sequence[Sample]) -> list[Normalization]:
    """Edits the graph so that it takes normalised inputs. Each keeps its name, but not its key."""
    links, names, found = Links(graph), Names(graph.tensors()), []
    for number, position, tensor in list(_inputs(graph)):
        end, mean, scale = _leading(tensor, links)
        values = [each.values[position] for each in samples if calls(graph)[each.entry].subgraph == number]
        if values and (layers := _dense_readers(end, links)):
            rows = (np.concatenate([each.reshape(-1, len(mean)) for each in values]) - mean) * scale
            if unfolded := _unfold(layers, rows, names):
                mean, scale = mean + unfolded[0] / np.where(scale, scale, 1), scale / unfolded[1]
                end.key = names.fresh(f"{tensor.name}{REWRITTEN}normalized")
            elif end is tensor:
                continue
        elif end is tensor:
            continue
        subgraph, end.name = graph.subgraphs[number], tensor.name
        subgraph.inputs[position] = end
        subgraph.operators = upstream(subgraph, subgraph.outputs, subgraph.inputs)
        found.append(Normalization(tensor.name, _stored(mean), _stored(scale), number, position, end.key))
    return found


def scalings_left(graph: Graph, moved: Sequence[Normalization]) -> list[Operator]:
    """The operators that still scale each feature of those inputs by its own constant."""
    links, inputs = Links(graph), (graph.subgraphs[each.subgraph].inputs[each.position] for each in moved)
    readers = (op for tensor in inputs for op, _ in links.consumers(tensor) if op.kind in ("MUL", "DIV"))
    return [op for op in readers if any(each.data is not None and np.ptp(each.data) for each in op.present)]


def _inputs(graph: Graph) -> Iterator[tuple[int, int, Tensor]]:
    for number in dict.fromkeys(call.subgraph for call in calls(graph)):
        for position, tensor in enumerate(graph.subgraphs[number].inputs):
            if tensor.dtype is FLOAT32 and tensor.shape and (tensor.shape_signature or tensor.shape)[-1] > 0:
                yield number, position, tensor


def _leading(tensor: Tensor, links: Links) -> tuple[Tensor, Array, Array]:
    """The last tensor that holds (x - mean) * scale, with that mean and scale."""
    mean, scale = np.zeros(tensor.shape[-1]), np.ones(tensor.shape[-1])
    while len(readers := links.consumers(tensor)) == 1 and tensor not in links.outputs:
        op, place = readers[0]
        if op.kind not in ("ADD", "SUB", "MUL", "DIV") or op.option("fusedActivationFunction"):
            break
        other, result = op.present[1 - place].data, op.outputs[0]
        if other is None or other.shape[-1:] not in ((), (other.size,)) or not np.isfinite(other).all():
            break
        if result.shape != tensor.shape or result in links.outputs:
            break
        if op.kind in ("ADD", "SUB") and scale.all():
            mean = mean + other.ravel() / scale * (1 if op.kind == "SUB" else -1)
            scale = -scale if op.kind == "SUB" and place else scale
        elif op.kind == "MUL" or (op.kind == "DIV" and other.all() and not place):
            scale = scale * other.ravel() if op.kind == "MUL" else scale / other.ravel()
        else:
            break
        tensor = result
    return tensor, mean, scale


def _dense_readers(tensor: Tensor, links: Links) -> list[Operator]:
    """All its readers, if they are dense layers over its last axis."""
    readers = [op for op, _ in links.consumers(tensor)]
    is_dense = all(
        op.kind == "FULLY_CONNECTED"
        and all(each.data is not None and each.dtype is FLOAT32 for each in op.present[1:])
        and op.present[1].shape[1:] == tensor.shape[-1:]
        for op in readers
    )
    return readers if is_dense and tensor not in links.outputs else []


def _unfold(layers: list[Operator], rows: Array, names: Names) -> tuple[Array, Array] | None:
    """Converters fold a normalisation into the first layer. Standardise such features, and let the layer undo that."""
    rows = rows[np.isfinite(rows).all(axis=1)]
    if len(rows) < 2 or not (varies := np.ptp(rows, axis=0) > 0).any():
        return None
    centre, deviation = rows.mean(axis=0), rows.std(axis=0)
    if (np.abs(centre) + deviation).max() <= _UNEVEN * deviation[varies].min():
        return None
    # A feature that never varied gets weights of the usual size.
    gains = np.abs(np.concatenate([real_constant(op.present[1]) for op in layers])).max(axis=0).astype(np.float64)
    usual = float(np.median((gains * deviation)[varies])) or 1.0
    deviation = np.where(varies, deviation, usual / np.where(gains > 0, gains, usual))
    for op in layers:
        weights, bias = op.present[1], op.input(2)
        matrix = real_constant(weights).astype(np.float64)
        shifted = (matrix @ centre + (real_constant(bias) if bias else 0)).astype(np.float32)
        name = names.fresh(f"{weights.name}{REWRITTEN}weights")
        scaled = replace(weights, name=name, key=name, data=(matrix * deviation).astype(np.float32))
        op.inputs = [op.inputs[0], scaled, Tensor.constant(names.fresh(f"{name}/bias"), shifted)]
    return centre, deviation


def _stored(values: Array) -> tuple[float, ...]:
    """The shortest decimals that read back as the same float32."""
    return tuple(float(str(each)) + 0.0 for each in values.astype(np.float32))
