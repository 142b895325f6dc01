"""Convert the part of a GraphDef that lies between the named inputs and outputs."""

import tempfile
from collections.abc import Iterable, Mapping
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any, Final

import numpy as np
import tensorflow as tf

from fqtool.core.base.errors import InputError, listing, suggestion
from fqtool.core.base.files import reading
from fqtool.core.base.notes import Note
from fqtool.core.conversion.freezing import freeze, imported, prune
from fqtool.core.conversion.rounding import QuantizerRewriter
from fqtool.core.conversion.sources import ConversionRequest
from fqtool.core.conversion.tensorflow_inputs import check_known, fixed_shape
from fqtool.core.graph.model import Array, Signature
from fqtool.core.graph.writer import serialize
from fqtool.core.training.graph_def import GraphDef, Port, by_name, is_text, parse_graph_def

_NEVER_OUTPUTS: Final = ("Const", "NoOp", "Placeholder", "Assert", "Assign", "Save", "Restore", "Apply", "Var")


class FrozenGraph:
    def __init__(self, request: ConversionRequest) -> None:
        with reading(request.path) as file:
            graph = parse_graph_def(file.read(), str(request.path), text=is_text(request.path))
        _check_names(graph, request)
        self._outputs = [str(Port.parse(name)) for name in request.outputs]
        self._inputs = [_make_placeholder(graph, name, request) for name in request.inputs]
        graph = prune(graph, self._outputs)
        needed = [node.name for node in graph.node if node.op == "Placeholder"]
        if missing := [name for name in needed if name not in self._inputs]:
            raise InputError(f"the outputs of {request.path} also depend on {listing(missing)}. Add that to --inputs.")
        if unused := listing(name for name in self._inputs if name not in needed):
            raise InputError(f"the outputs of {request.path} do not depend on {unused}. Drop that from --inputs.")
        check_known(graph, request.path)
        self._graph = freeze(graph, self._outputs, request)

    def convert(self) -> tuple[bytes, list[Note]]:
        graph, rewriter = deepcopy(self._graph), QuantizerRewriter()
        rewriter.apply(graph)
        nodes = by_name(graph)
        shapes = {name: tf.TensorShape(nodes[name].attr["shape"].shape).as_list() for name in self._inputs}
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "graph.pb")
            path.write_bytes(prune(graph, self._outputs).SerializeToString())
            from_frozen_graph = tf.compat.v1.lite.TFLiteConverter.from_frozen_graph
            converter = from_frozen_graph(str(path), self._inputs, self._outputs, shapes)
            converter.allow_custom_ops = True  # They are found in the result, more reliably than in the log.
            model = rewriter.finish(converter.convert())
        inputs, outputs = ({name: n for n, name in enumerate(names)} for names in (self._inputs, self._outputs))
        model.signatures = [Signature("serving_default", 0, inputs, outputs)]
        return serialize(model), rewriter.notes

    def run(self, signature: str, inputs: Mapping[str, Array]) -> dict[str, Array]:
        fetches = {name: "{}:{}".format(*Port.parse(name)) for name in self._outputs}
        results = self._session.run(fetches, {f"{name}:0": value for name, value in inputs.items()})
        return {name: np.asarray(value) for name, value in results.items()}

    @cached_property
    def _session(self) -> Any:
        return tf.compat.v1.Session(graph=imported(self._graph))


load = FrozenGraph


def _check_names(graph: GraphDef, request: ConversionRequest) -> None:
    if not (request.inputs and request.outputs):
        read = {Port.parse(source).node for node in graph.node for source in node.input}
        inputs = _likely(node.name for node in graph.node if node.op == "Placeholder")
        outputs = _likely(n.name for n in graph.node if n.name not in read and not n.op.startswith(_NEVER_OUTPUTS))
        raise InputError(
            f"{request.path} is a GraphDef, which does not say what its inputs and outputs are.\n"
            f"  Name them for `fqtool convert`, perhaps as: --inputs {inputs} --outputs {outputs}"
        )
    nodes = by_name(graph)
    for flag, names in (("--inputs", request.inputs), ("--outputs", request.outputs)):
        for name in names:
            if Port.parse(name).node not in nodes:
                raise InputError(f'{flag} names "{name}", which is not in {request.path}. {suggestion(name, nodes)}')
    for name in request.shapes:
        if Port.parse(name) not in map(Port.parse, request.inputs):
            hint = suggestion(name, request.inputs)
            raise InputError(f'--input-shape names "{name}", which is not in --inputs. {hint}')


def _likely(names: Iterable[str]) -> str:
    return ",".join(list(names)[:8]) or "NAME"


def _make_placeholder(graph: GraphDef, given: str, request: ConversionRequest) -> str:
    """Cut the graph at a tensor, and return the name of the placeholder that stands for it."""
    port = Port.parse(given)
    node = by_name(graph)[port.node]
    if node.op == "Placeholder":
        dtype = node.attr["dtype"].type
        declared = tf.TensorShape(node.attr["shape"].shape if "shape" in node.attr else None)
    else:
        upstream = prune(graph, [port.node])
        check_known(upstream, request.path)
        tensor = imported(upstream).get_tensor_by_name("{}:{}".format(*port))
        dtype, declared = tensor.dtype.base_dtype.as_datatype_enum, tensor.shape
    shape = fixed_shape(next((name for name in request.shapes if Port.parse(name) == port), given), declared, request)
    if shape.rank is None or None in shape.as_list()[1:]:
        raise InputError(
            f'input "{given}" of {request.path} has the dynamic shape {shape}, but only axis 0 may be dynamic.\n'
            f"  Give its sizes, as in --input-shape {given}=1,224,224,3"
        )
    if port.number:
        node = graph.node.add(name=f"{port.node}_{port.number}_input")
        for reader in graph.node:
            reader.input[:] = [node.name if source == str(port) else source for source in reader.input]
    node.op = "Placeholder"
    node.ClearField("input")
    node.attr.clear()
    node.attr["dtype"].type = dtype
    node.attr["shape"].shape.CopyFrom(shape.as_proto())
    return str(node.name)
