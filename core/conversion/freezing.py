"""Freeze a training graph for inference."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Final

import tensorflow as tf

from fqtool.core.base.errors import InputError, listing
from fqtool.core.base.extras import cause
from fqtool.core.conversion.sources import ConversionRequest
from fqtool.core.training.graph_def import GraphDef, NodeDef, Port, ancestors, by_name

_VARIABLES: Final = ("Variable", "VariableV2", "VarHandleOp")
_AVERAGES: Final = ("/Min/AssignValue", "/Max/AssignValue")


def imported(graph_def: GraphDef) -> Any:
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    return graph


def prune(graph: GraphDef, outputs: Iterable[str]) -> GraphDef:
    """A copy with only what the outputs need, and no device placement or colocation constraints."""
    needed = ancestors(by_name(graph), (Port.parse(name).node for name in outputs))
    nodes = [node for node in graph.node if node.name in needed]
    pruned = type(graph)(node=nodes, library=graph.library, versions=graph.versions)
    for node in pruned.node:
        node.device = ""
        node.attr.pop("_class", None)
    return pruned


def replace_node(node: NodeDef, op: str, inputs: Sequence[str], **types: int) -> None:
    """Change a node in place, so that its consumers need no rewiring."""
    node.op, node.input[:] = op, inputs
    node.attr.clear()
    for name, dtype in types.items():
        node.attr[name].type = dtype


def freeze(graph: GraphDef, outputs: Sequence[str], request: ConversionRequest) -> GraphDef:
    """The graph with its learned ranges no longer updated, and its variables replaced by the checkpoint's values."""
    for node in graph.node:
        if node.op == "Assign" and node.name.endswith(_AVERAGES):
            replace_node(node, "Identity", [node.input[0]], T=node.attr["T"].type)
    graph = prune(graph, outputs)
    variables = [node for node in graph.node if node.op in _VARIABLES]
    if not variables:
        return graph
    if request.checkpoint is None:
        raise InputError(
            f"{request.path} is not frozen: it has the variables {listing(node.name for node in variables)}.\n"
            "  Give their values with `fqtool convert --checkpoint PREFIX`."
        )
    names, values = by_name(graph), _read_checkpoint(request.checkpoint, variables)
    with tf.compat.v1.Session(graph=imported(graph)) as session:
        for node, value in zip(variables, values, strict=True):
            variable = session.graph.get_tensor_by_name(f"{node.name}:0")
            fed = tf.raw_ops.Placeholder(dtype=node.attr["dtype"].type)
            if node.op == "VarHandleOp":
                session.run(tf.raw_ops.AssignVariableOp(resource=variable, value=fed), {fed: value})
                if (reader := f"{node.name}/Read/ReadVariableOp") not in names:  # Where TensorFlow looks for the value.
                    tf.raw_ops.ReadVariableOp(resource=variable, dtype=fed.dtype, name=reader)
            else:
                session.run(tf.raw_ops.Assign(ref=variable, value=fed).op, {fed: value})
        sinks = [Port.parse(name).node for name in outputs]
        return prune(tf.compat.v1.graph_util.convert_variables_to_constants(session, graph, sinks), outputs)


def _read_checkpoint(given: str, variables: Sequence[NodeDef]) -> list[Any]:
    prefix = given.removesuffix(".index") if Path(given).is_file() else given
    try:
        reader = tf.train.load_checkpoint(prefix)
        saved = reader.get_variable_to_shape_map()
        if missing := [node.name for node in variables if node.name not in saved]:
            raise InputError(
                f"the checkpoint {given} lacks {listing(missing)}. Give one that this graph's Saver wrote in training."
            )
        for node in variables:
            if not (shape := tf.TensorShape(node.attr["shape"].shape)).is_compatible_with(saved[node.name]):
                raise InputError(
                    f'"{node.name}" has the shape {tuple(saved[node.name])} in the checkpoint {given}, but {shape} in '
                    "the graph. Give a checkpoint of this graph."
                )
        return [reader.get_tensor(node.name) for node in variables]
    except InputError:
        raise
    except (ValueError, RuntimeError, IndexError, tf.errors.OpError) as error:
        advice = "Give the path that Saver.save returned."
        raise InputError(f"cannot read the checkpoint {given}: {cause(error)}.\n  {advice}") from None
