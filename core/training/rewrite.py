"""Route the inputs of a graph's matrix products and convolutions through quantizers."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from typing import Final

from fqtool.core.base.errors import listing
from fqtool.core.base.notes import Note
from fqtool.core.training.graph_def import GraphDef, NodeDef, Nodes, Port, add_under, by_name, data_inputs, free_scope
from fqtool.core.training.quantizer import INPUT, QUANTIZE_AND_DEQUANTIZE, quantizer_nodes
from fqtool.core.training.ranges import KnownRange, clipping_concatenation, range_of
from fqtool.core.training.saver import extend_saver

LAYERS: Final = ("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Conv2D", "DepthwiseConv2dNative")
_BACKWARD: Final = re.compile(r"^gradients|(^|/)(gradients(_\d+)?|gradient_tape)/")
_QUANTIZERS: Final = ("QuantizeAndDequantize", "FakeQuantWithMinMax")
_MOST_BITS_THAT_RUN: Final = 61


@dataclass(frozen=True)
class Rewrite:
    graph: GraphDef
    layers: tuple[str, ...]  # The operators that now read fake-quantized inputs.
    tensors: tuple[str, ...]  # The tensors that are fake-quantized.
    variables: tuple[str, ...]  # The moving averages.
    saver: str | None  # The scope of the Saver that keeps them.
    notes: tuple[Note, ...]


def rewrite(original: GraphDef, num_bits: int, op_type: str, name: str) -> Rewrite:
    """A rewritten copy of a checked graph, which messages call `name`."""
    graph = type(original)()
    graph.CopyFrom(original)
    nodes = by_name(graph)
    readers, notes = _find_readers(graph, nodes)
    if op_type == QUANTIZE_AND_DEQUANTIZE and num_bits > _MOST_BITS_THAT_RUN:
        notes.append(Note(f"{op_type} runs with at most {_MOST_BITS_THAT_RUN} bits, so that is what the graph has."))
        num_bits = _MOST_BITS_THAT_RUN

    @cache
    def template(known: KnownRange, dtype: int) -> list[NodeDef]:
        return quantizer_nodes(known, dtype, op_type, num_bits)

    variables: list[str] = []
    for port, uses in readers.items():
        part = template(range_of(nodes, port), _input_type(*uses[0]))
        wanted = f"{port.node}/output_{port.number}" if port.number else port.node
        scope = free_scope(wanted, (node.name for node in part if node.name != INPUT), nodes)
        added = add_under(scope, part, {INPUT: str(port)}, graph)
        nodes.update({node.name: node for node in added})
        variables += [node.name for node in added if node.op == "VariableV2"]
        for layer, position in uses:
            layer.input[position] = added[-1].name
        if joined := clipping_concatenation(nodes, port):
            text = f'"{joined}" takes the range of its first input, which may clip the others. Put the widest first.'
            notes.append(Note(text, warning=True))
    saver = extend_saver(graph, variables, name)
    layers = dict.fromkeys(layer.name for uses in readers.values() for layer, _ in uses)
    return Rewrite(graph, tuple(layers), tuple(map(str, readers)), tuple(variables), saver, tuple(notes))


def _find_readers(graph: GraphDef, nodes: Nodes) -> tuple[dict[Port, list[tuple[NodeDef, int]]], list[Note]]:
    """Each tensor to quantize, with the layers that read it and where; and warnings about what is left as it is."""
    import tensorflow as tf

    readers: dict[Port, list[tuple[NodeDef, int]]] = defaultdict(list)
    left: dict[str, list[str]] = defaultdict(list)
    looping = _inside_loops(graph)
    for layer in filter(_is_forward_layer, graph.node):
        for position, port in enumerate(data_inputs(layer)):
            if layer.name in looping:
                left["they are inside a while loop. Unroll it"].append(layer.name)
            elif nodes[port.node].op.startswith(_QUANTIZERS):
                left["an input is quantized already, and keeps its own bits"].append(layer.name)
            elif not tf.as_dtype(_input_type(layer, position)).is_floating:
                left["they do not take real floating-point numbers"].append(layer.name)
            else:
                readers[port].append((layer, position))
    for function in graph.library.function:
        if "backward" not in function.signature.name and "_grad_" not in function.signature.name:
            for layer in filter(_is_forward_layer, function.node_def):
                left["they are inside a function, branch or loop. Build them in the main graph"].append(layer.name)
    notes = [
        Note(f"layers left as they are: {listing(dict.fromkeys(names))}, because {reason}.", warning=True)
        for reason, names in left.items()
    ]
    if not readers and not left:
        notes.append(Note(f"nothing to quantize: the forward pass has none of {', '.join(LAYERS)}.", warning=True))
    return readers, notes


def _is_forward_layer(node: NodeDef) -> bool:
    return node.op in LAYERS and not _BACKWARD.search(node.name)


def _input_type(layer: NodeDef, position: int) -> int:
    key = ("Ta", "Tb")[min(position, 1)] if layer.op == "BatchMatMulV3" else "T"
    return int(layer.attr[key].type or 1) if key in layer.attr else 1  # 1 is DT_FLOAT.


def _inside_loops(graph: GraphDef) -> set[str]:
    """The nodes between an Enter and its Exit, where a variable of the main graph cannot be read."""
    consumers = defaultdict(list)
    for node in graph.node:
        for source in node.input:
            consumers[Port.parse(source).node].append(node)
    inside: set[str] = set()
    # What follows an inner loop's Exit is still in the outer loop, so count how deep each node is.
    pending = [(node, 0) for node in graph.node if not node.input]
    seen = {node.name for node, _ in pending}
    while pending:
        node, depth = pending.pop()
        depth += (node.op in ("Enter", "RefEnter")) - (node.op in ("Exit", "RefExit"))
        if depth > 0:
            inside.add(node.name)
        for consumer in consumers[node.name]:
            if consumer.name not in seen:
                seen.add(consumer.name)
                pending.append((consumer, depth))
    return inside
