"""Preserve the fake quantization that a model was trained with through TensorFlow's converter.

The converter is right only for an 8-bit FakeQuant. It gives QuantizeAndDequantize another grid and leaves its weights
unrounded; with fewer bits it loses the upper limit; with more it crashes. So each is rewritten as an 8-bit FakeQuant.
"""

from collections import defaultdict
from copy import deepcopy
from typing import Any, Final, NamedTuple

import numpy as np
import tensorflow as tf

from fqtool.core.base.notes import Note
from fqtool.core.conversion.freezing import imported, prune, replace_node
from fqtool.core.conversion.tensorflow_inputs import all_nodes
from fqtool.core.graph.edit import new_options
from fqtool.core.graph.links import upstream
from fqtool.core.graph.model import Graph, Operator, Subgraph
from fqtool.core.graph.reader import read_model
from fqtool.core.training.graph_def import GraphDef, NodeDef, Port, ancestors, by_name, data_inputs
from fqtool.core.training.ranges import clipping_concatenation, range_of

_FAKE_QUANT: Final = ("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxArgs")
_QUANTIZE_AND_DEQUANTIZE: Final = ("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
_FLOAT: Final = tf.float32.as_datatype_enum
_MOST_BITS: Final = 16  # Of TFLite's FAKE_QUANT.


class _LearnedGrid(NamedTuple):
    low: float
    high: float
    scale: float
    bits: int


def needs_rewrite(graph: GraphDef) -> bool:
    return any(map(_is_mistranslated, all_nodes(graph))) or rounds_by_hand(graph)


class QuantizerRewriter:
    """`apply` to each frozen graph before the conversion, then `finish` the converted model."""

    def __init__(self) -> None:
        self.notes: list[Note] = []
        self._wide: list[_LearnedGrid] = []

    def apply(self, graph: GraphDef) -> None:
        if rounds_by_hand(graph):
            _fold_rounded_constants(graph)
        for node in list(filter(_is_mistranslated, graph.node)):
            if (weights := _constant(graph, node.name)) is not None:
                self._rewrite_weights(graph, node, weights)
            elif grid := _grid(graph, node):
                self._rewrite_activation(graph, node, grid)

    def finish(self, model: bytes) -> Graph:
        graph = read_model(model)
        for subgraph in graph.subgraphs:
            for op in subgraph.operators:
                if op.kind in ("QUANTIZE", "DEQUANTIZE") and not op.outputs[0].shape:  # Lost with a transposition.
                    (source,), (result,) = op.present, op.outputs
                    result.shape, result.shape_signature = source.shape, source.shape_signature
            self._widen(subgraph)
        return graph

    def _widen(self, subgraph: Subgraph) -> None:
        """Turn the QUANTIZE and DEQUANTIZE pairs that stood in for more than 8 bits into FAKE_QUANT operators."""
        writers = {op.outputs[0]: op for op in subgraph.operators if op.kind == "QUANTIZE"}
        replaced = set()
        for position, op in enumerate(subgraph.operators):
            if op.kind == "DEQUANTIZE" and (first := writers.get(op.present[0])) and (grid := self._wider(first)):
                options = new_options("FakeQuantOptions", min=grid.low, max=grid.high, numBits=grid.bits)
                subgraph.operators[position] = Operator("FAKE_QUANT", [*first.inputs], op.outputs, options, 2)
                replaced.add(first)
        unused = replaced - set(upstream(subgraph, subgraph.outputs))
        subgraph.operators = [op for op in subgraph.operators if op not in unused]

    def _wider(self, quantize: Operator) -> _LearnedGrid | None:
        found = quantize.outputs[0].quantization
        assert found is not None
        scale, zero_point = found.scale[0], found.zero_point[0] - quantize.outputs[0].dtype.limits[0]
        for grid in self._wide:
            if abs(scale * 255 / (grid.high - grid.low) - 1) < 1e-6 and abs(zero_point + grid.low / scale) < 0.51:
                return grid
        return None

    def _rewrite_weights(self, graph: GraphDef, node: NodeDef, weights: Any) -> None:
        """Store the rounded values, behind a symmetric int8 grid of the learned scale if one holds them."""
        grid = _grid(graph, node)
        stored = _add_constant(graph, f"{node.name}/rounded", weights)
        if grid is None or grid.bits > 8:
            replace_node(node, "Identity", [stored], T=_FLOAT)
        elif grid.low > -128.5 * grid.scale and grid.high < 127.5 * grid.scale:
            _become_fake_quant(node, stored, -128 * grid.scale, 127 * grid.scale)
        else:
            _become_fake_quant(node, stored, grid.high - 255 * grid.scale, grid.high)

    def _rewrite_activation(self, graph: GraphDef, node: NodeDef, grid: _LearnedGrid) -> None:
        """Use a grid of at least 8 bits that has the learned scale and the learned maximum."""
        source, port, nodes = node.input[0], Port.parse(node.input[0]), by_name(graph)
        bits = max(grid.bits, 8)
        lowest = grid.high - (2**bits - 1) * grid.scale
        never_negative = not range_of(nodes, port).signed and not clipping_concatenation(nodes, port)
        if lowest < grid.low - grid.scale / 2 and not never_negative:  # Clamp off the levels below the learned minimum.
            limit = _add_constant(graph, f"{node.name}/low", grid.low)
            replace_node(floor := graph.node.add(name=f"{node.name}/floor"), "Maximum", [source, limit], T=_FLOAT)
            source = floor.name
        _become_fake_quant(node, source, lowest, grid.high)
        if bits > 8:
            self._wide.append(grid._replace(low=lowest, bits=min(bits, _MOST_BITS)))
        if bits > _MOST_BITS:
            self.notes[:] = [Note(f"TFLite rounds to at most {_MOST_BITS} bits, so wider activations get that.")]


def _attribute(node: NodeDef, name: str, field: str, default: Any) -> Any:
    return getattr(node.attr[name], field) if name in node.attr else default


def _is_mistranslated(node: NodeDef) -> bool:
    if node.op in _QUANTIZE_AND_DEQUANTIZE:
        return bool(_attribute(node, "T", "type", _FLOAT) == _FLOAT)
    usual = _attribute(node, "num_bits", "i", 8) == 8 and not _attribute(node, "narrow_range", "b", False)
    return node.op in _FAKE_QUANT and not usual


def rounds_by_hand(graph: GraphDef) -> bool:
    """Whether it has quantizers, and spells a straight-through rounding out too, as a Keras model from `qat` does."""
    kinds = {node.op for node in all_nodes(graph)}
    return {"Round", "StopGradient"} <= kinds and not kinds.isdisjoint(_FAKE_QUANT)


def _fold_rounded_constants(graph: GraphDef) -> None:
    """The converter gives up on some long expressions of constants, and then cannot fuse the bias that they yield."""
    readers = defaultdict(list)
    for node in graph.node:
        for port in data_inputs(node):
            readers[port.node].append(node.name)
    pending, varying = [node.name for node in graph.node if node.op == "Placeholder"], set[str]()
    while pending:
        if (name := pending.pop()) not in varying:
            varying.add(name)
            pending += readers[name]
    found = [n for n in graph.node if n.op == "StopGradient" and n.name not in varying and n.attr["T"].type == _FLOAT]
    if not found:  # A Session refuses an empty graph.
        return
    for node, value in zip(found, _evaluate(graph, [Port.parse(node.name) for node in found]), strict=True):
        replace_node(node, "Identity", [_add_constant(graph, f"{node.name}/folded", value)], T=_FLOAT)


def _constant(graph: GraphDef, name: str) -> Any:
    """A tensor's value, or None if it depends on an input."""
    port, nodes = Port.parse(name), by_name(graph)
    varies = any(nodes[each].op == "Placeholder" for each in ancestors(nodes, [port.node], control=False))
    return None if varies else _evaluate(graph, [port])[0]


def _evaluate(graph: GraphDef, ports: list[Port]) -> list[Any]:
    nodes, names = by_name(graph), [port.node for port in ports]
    needed = [nodes[each] for each in ancestors(nodes, names, control=False)]
    part = type(graph)(node=needed, library=graph.library, versions=graph.versions)
    for node in part.node:  # The constants of an inlined function wait for its inputs, but do not depend on them.
        node.input[:] = [str(source) for source in data_inputs(node)]
    with tf.compat.v1.Session(graph=imported(prune(part, names))) as session:
        return list(session.run(["{}:{}".format(*port) for port in ports]))


def _grid(graph: GraphDef, node: NodeDef) -> _LearnedGrid | None:
    """A quantizer's grid, found by running it on huge inputs. None unless its range is constant and per-tensor."""
    bounds = [_constant(graph, str(port)) for port in data_inputs(node)[1:]]
    if node.op in _QUANTIZE_AND_DEQUANTIZE and not _attribute(node, "range_given", "b", False):
        weights = _constant(graph, node.input[0])
        bounds = [None] if weights is None else [weights.min(), weights.max()]
    if any(bound is None or np.ndim(bound) for bound in bounds) or _attribute(node, "axis", "i", -1) != -1:
        return None
    probe = type(graph)(node=[deepcopy(node)])
    alone = probe.node[0]
    alone.input[:] = [_add_constant(probe, f"{node.name}/{n}", v) for n, v in enumerate([[-3e38, 3e38], *bounds])]
    alone.attr.pop("_output_shapes", None)
    if node.op in _QUANTIZE_AND_DEQUANTIZE:
        alone.attr["range_given"].b = True
    low, high = map(float, _constant(probe, node.name))
    bits = _attribute(node, "num_bits", "i", 8)
    narrow = _attribute(node, "narrow_range", "b", False) and _attribute(node, "signed_input", "b", True)
    return _LearnedGrid(low, high, (high - low) / (2**bits - 1 - narrow), bits) if high - low > 1e-30 else None


def _add_constant(graph: GraphDef, name: str, value: Any) -> str:
    replace_node(node := graph.node.add(name=name), "Const", [], dtype=_FLOAT)
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(np.asarray(value, np.float32)))
    return name


def _become_fake_quant(node: NodeDef, source: str, low: float, high: float) -> None:
    replace_node(node, "FakeQuantWithMinMaxArgs", [source])
    node.attr["min"].f, node.attr["max"].f, node.attr["num_bits"].i = low, high, 8
