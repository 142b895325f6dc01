"""Read, write and walk a TensorFlow GraphDef. TensorFlow is imported only when one is parsed."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Final, NamedTuple

from fqtool.core.base.errors import InputError
from fqtool.core.base.files import PathLike, write_file

GraphDef = Any
NodeDef = Any
Nodes = Mapping[str, NodeDef]

TEXT_SUFFIXES: Final = (".pbtxt", ".txt")


class Port(NamedTuple):
    """One output of a node."""

    node: str
    number: int = 0

    @classmethod
    def parse(cls, name: str) -> "Port":
        node, colon, number = name.removeprefix("^").rpartition(":")
        return cls(node, int(number)) if colon and number.isdecimal() else cls(name.removeprefix("^"))

    def __str__(self) -> str:
        return f"{self.node}:{self.number}" if self.number else self.node


def is_text(path: PathLike) -> bool:
    return Path(path).suffix.lower() in TEXT_SUFFIXES


def parse_graph_def(content: bytes, name: str, *, text: bool = False) -> GraphDef:
    from google.protobuf import message, text_format
    from tensorflow.core.framework import graph_pb2

    graph = graph_pb2.GraphDef()
    try:
        if text:
            text_format.Parse(content.decode("utf-8-sig"), graph)
        else:
            graph.ParseFromString(content)
    except (message.DecodeError, text_format.ParseError, UnicodeDecodeError) as error:
        raise _not_a_graph(name, str(error).partition("\n")[0][:200]) from None
    check_graph_def(graph, name)
    return graph


def check_graph_def(graph: GraphDef, name: str) -> None:
    """Protobuf parses many unrelated byte strings as a GraphDef, so check that this one holds a graph."""
    if not graph.node:
        raise _not_a_graph(name, "it has no nodes")
    names: set[str] = set()
    for node in graph.node:
        if not node.name or not node.op:
            raise _not_a_graph(name, "a node lacks its name or its operator")
        if node.name in names:
            raise _not_a_graph(name, f'two nodes are named "{node.name}"')
        names.add(node.name)
    for node in graph.node:
        for source in node.input:
            if Port.parse(source).node not in names:
                raise _not_a_graph(name, f'node "{node.name}" reads "{source}", which is not there')


def _not_a_graph(name: str, cause: str) -> InputError:
    return InputError(
        f"{name} is not a TensorFlow GraphDef: {cause}.\n"
        "  Write one with tf.io.write_graph, as binary .pb or as text .pbtxt."
    )


def write_graph_def(graph: GraphDef, path: PathLike) -> None:
    from google.protobuf import text_format

    text = is_text(path)
    write_file(path, text_format.MessageToString(graph) if text else graph.SerializeToString(deterministic=True))


def by_name(graph: GraphDef) -> dict[str, NodeDef]:
    return {node.name: node for node in graph.node}


def data_inputs(node: NodeDef) -> list[Port]:
    """A node's inputs, without the control inputs that follow them."""
    return [Port.parse(source) for source in node.input if not source.startswith("^")]


def ancestors(nodes: Nodes, names: Iterable[str], *, control: bool = True) -> set[str]:
    """The named nodes and all that must run before them or, without `control`, all that they are computed from."""
    found: set[str] = set()
    pending = list(names)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending.extend(Port.parse(source).node for source in nodes[name].input if control or source[:1] != "^")
    return found


def free_scope(wanted: str, members: Iterable[str], nodes: Nodes) -> str:
    """`wanted`, with a number added if the graph already has a node of one of these names under it."""
    members = list(members)
    scope, number = wanted, 0
    while any(f"{scope}/{member}" in nodes for member in members):
        number += 1
        scope = f"{wanted}/quantized_{number}"
    return scope


def add_under(scope: str, part: Iterable[NodeDef], outside: Mapping[str, str], graph: GraphDef) -> list[NodeDef]:
    """Copy a small graph into `graph` under a scope. `outside` maps its placeholders to the tensors they stand for."""
    added = []
    for original in part:
        if original.name not in outside:
            node = graph.node.add()
            node.CopyFrom(original)
            node.name = f"{scope}/{original.name}"
            node.attr.pop("_class", None)  # It names nodes of the small graph. References colocate by themselves.
            node.input[:] = [outside.get(source, f"{scope}/{source}") for source in original.input]
            added.append(node)
    return added
