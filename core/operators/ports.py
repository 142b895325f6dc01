"""Find what stops an application from feeding a model's inputs, or from reading its outputs."""

from collections.abc import Container, Iterator

from fqtool.core.base.errors import listing
from fqtool.core.graph.dtypes import FLOAT32, INT8, INT16, UINT8
from fqtool.core.graph.model import Graph, Tensor
from fqtool.core.graph.pixels import ROUNDING_LEVELS, is_image, least_levels, misread_levels, normalised_inputs
from fqtool.core.operators.target import Target

_TOLERATED_LEVELS = 4.0  # Calibration on ordinary photos comes this near to the metadata's range.


def port_obstacles(graph: Graph, target: Target) -> Iterator[str]:
    main = graph.subgraphs[0]
    for side, tensors in (("input", main.inputs), ("output", main.outputs)):
        for dtype in target.refused_ports:
            if refused := [tensor.name for tensor in tensors if tensor.dtype is dtype]:
                yield f"{target.name} takes no {dtype} {side}s, such as {listing(refused, 1)}"
    if target.copies_pixels:
        yield from misread_pixels(graph, main.inputs)
        if others := [t.name for t in main.inputs if t.dtype is UINT8 and t.quantization and not is_image(t)]:
            yield f"{target.name} takes uint8 inputs only for images, and {listing(others, 1)} is none"


def misread_pixels(graph: Graph, among: Container[Tensor]) -> Iterator[str]:
    """The uint8 inputs that are clearly further from the metadata than one scale and zero point need be."""
    for tensor, stated in normalised_inputs(graph):
        if tensor in among and (levels := misread_levels(tensor, stated)) > least_levels(stated) + _TOLERATED_LEVELS:
            yield (
                f'the scale and zero point of the uint8 input "{tensor.name}" disagree with the normalisation in the '
                f"metadata, so raw pixels are misread by {levels:.0f} of their 255 levels"
            )


def port_cautions(graph: Graph, target: Target) -> Iterator[str]:
    """On any target, since a model with that metadata is often meant for MediaPipe or the Task Library."""
    described = dict(normalised_inputs(graph))
    for tensor, stated in described.items():
        name, is_uniform = tensor.name, all(len(set(each)) == 1 for each in stated)
        if is_image(tensor) and tensor.dtype in (INT8, INT16) and tensor.dtype not in target.refused_ports:
            yield (
                f'the metadata describes "{name}" as an image, but MediaPipe and the Task Library refuse an '
                f"{tensor.dtype} input. For those, quantize with --target mediapipe"
            )
        elif (levels := misread_levels(tensor, stated)) > ROUNDING_LEVELS:
            why = "its range is another" if is_uniform else "its channels differ, and it has one scale"
            yield (
                f'the uint8 input "{name}" does not match the normalisation in the metadata, since {why}. Raw pixels '
                f"are misread by {levels:.0f} of their 255 levels: use --input-type float32, or apply its scale"
            )
        elif target.copies_pixels and is_image(tensor) and tensor.dtype is FLOAT32 and not is_uniform:
            yield f'{target.name} refuses the normalisation of "{name}", which differs between the channels'
    for tensor in graph.subgraphs[0].inputs if target.copies_pixels else ():
        if is_image(tensor) and tensor not in described and tensor.dtype in (FLOAT32, UINT8):
            effect = "refuses it" if tensor.dtype is FLOAT32 else "gives it raw pixels, whatever its scale"
            yield f'the metadata has no normalisation for "{tensor.name}", so {target.name} {effect}'
