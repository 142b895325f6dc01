"""The custom operator that ends an SSD detector."""

from contextlib import suppress

from flatbuffers import flexbuffers

from fqtool.core.graph.model import Graph, Operator

POST_PROCESS = "TFLite_Detection_PostProcess"


def postprocess_option(op: Operator, name: str) -> float | None:
    with suppress(Exception):  # The reader of flexbuffers has no exception of its own.
        return float(flexbuffers.Loads(op.custom_options)[name])
    return None


def lacks_shapes(op: Operator) -> bool:
    """Converters leave them to the kernel. TFLite Micro's does not set them, and writes past its outputs."""
    return op.custom_code == POST_PROCESS and not all(tensor.shape for tensor in op.outputs)


def state_shapes(graph: Graph) -> None:
    for op in filter(lacks_shapes, graph.operators()):
        boxes, classes = (postprocess_option(op, name) for name in ("max_detections", "max_classes_per_detection"))
        if boxes and classes and 1 <= boxes * classes < 2**24:
            slots = int(boxes * classes)
            for tensor, shape in zip(op.outputs, ((1, slots, 4), (1, slots), (1, slots), (1,)), strict=False):
                tensor.shape, tensor.shape_signature = shape, None
