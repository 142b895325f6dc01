"""Give a model's inputs and outputs the types that its target wants, where nobody has named them."""

from dataclasses import replace

from fqtool.core.base.choices import PortType
from fqtool.core.base.notes import Note
from fqtool.core.graph.dtypes import FLOAT32, INT16
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Graph, Operator
from fqtool.core.graph.pixels import is_image
from fqtool.core.operators.roles import is_conversion
from fqtool.core.passes.pipeline import has_integer_form
from fqtool.core.planning.recipe import Recipe

FLOAT_PORTS = "--input-type float32 --output-type float32"


def with_target_ports(graph: Graph, recipe: Recipe) -> tuple[Recipe, list[Note]]:
    target, default = recipe.runtime, recipe.port_type(None)
    if target.cpu and recipe.computes_in_integers:
        inputs, outputs = _npu_ports(graph, recipe)
    elif default is not FLOAT32 and target.copies_pixels:
        has_images = all(is_image(tensor) for tensor in graph.subgraphs[0].inputs if tensor.dtype is FLOAT32)
        outputs = PortType.FLOAT32 if default is INT16 else PortType.UINT8
        inputs = PortType.UINT8 if has_images else PortType.FLOAT32
    else:
        return recipe, []
    new = replace(recipe, input_type=recipe.input_type or inputs, output_type=recipe.output_type or outputs)
    before, after = recipe.port_types, new.port_types
    note = Note(f"for {target.name}, the inputs are {after[0]} and the outputs {after[1]}.")
    return new, [note] if before != after else []


def _npu_ports(graph: Graph, recipe: Recipe) -> tuple[PortType, PortType]:
    """A conversion to or from float would run on the CPU. But beside a float operator, integers would only round."""
    links, main, integer = Links(graph), graph.subgraphs[0], PortType[recipe.inference_type.name]
    readers = [op for tensor in main.inputs for op, _ in links.consumers(tensor) if tensor.dtype is FLOAT32]
    writers = [links.producer[t] for t in main.outputs if t in links.producer and t.dtype is FLOAT32]
    inputs, outputs = (
        integer if recipe.fully_quantize or all(_may_be_integer(op, recipe) for op in side) else PortType.FLOAT32
        for side in (readers, writers)
    )
    return inputs, outputs


def _may_be_integer(op: Operator, recipe: Recipe) -> bool:
    return is_conversion(op) or (has_integer_form(op) and recipe.precision(op).is_integer)
