"""Checks that every kind of TensorFlow source needs."""

from pathlib import Path
from typing import Any, Final

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from fqtool.core.base.errors import InputError, listing
from fqtool.core.conversion.sources import ConversionRequest
from fqtool.core.graph.detection_postprocess import POST_PROCESS
from fqtool.core.training.graph_def import GraphDef, NodeDef

_KNOWN_TO_THE_CONVERTER: Final = {POST_PROCESS}


def all_nodes(graph: GraphDef) -> list[NodeDef]:
    return [*graph.node, *(node for function in graph.library.function for node in function.node_def)]


def check_known(graph: GraphDef, path: Path) -> None:
    operators = {node.op for node in all_nodes(graph)} - {each.signature.name for each in graph.library.function}
    if unknown := sorted(op for op in operators - _KNOWN_TO_THE_CONVERTER if op_def_registry.get(op) is None):
        raise InputError(
            f"{path} has operators that TensorFlow does not know: {listing(unknown)}.\n"
            "  Describe them in a file, and give it with `fqtool convert --custom-opdefs FILE`."
        )


def fixed_shape(name: str, declared: Any, request: ConversionRequest, *, single: bool = False) -> Any:
    """An input's shape: the user's if given, else the declared one, with a dynamic batch set to 1 if `single`."""
    if name not in request.shapes:
        return tf.TensorShape([1, *declared[1:]]) if single and declared.rank and declared[0] is None else declared
    if not declared.is_compatible_with(request.shapes[name]):
        raise InputError(
            f'--input-shape gives "{name}" the shape {request.shapes[name]}, but {request.path} declares {declared}. '
            "Only sizes that are None there can be chosen."
        )
    return tf.TensorShape(request.shapes[name])
