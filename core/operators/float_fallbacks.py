"""Let a model that was made for one runtime be measured on another, which lacks some of its integer kernels."""

from dataclasses import replace

from fqtool.core.graph.dtypes import FLOAT32
from fqtool.core.graph.model import Graph, Operator, Tensor
from fqtool.core.operators.compatibility import data_type
from fqtool.core.operators.table import OPERATORS
from fqtool.core.operators.target import Target
from fqtool.core.operators.versions import needed_version


def with_float_fallbacks(graph: Graph, host: Target) -> Graph:
    """Replace each operator that `host` has no integer kernel for with DEQUANTIZE, the float operator and QUANTIZE."""
    missing = {op for op in graph.operators() if _is_missing(op, host)}
    if not missing:
        return graph
    subgraphs = [
        replace(each, operators=[new for op in each.operators for new in (_in_float(op) if op in missing else [op])])
        for each in graph.subgraphs
    ]
    return replace(graph, subgraphs=subgraphs, source=None)


def _is_missing(op: Operator, host: Target) -> bool:
    dtype = data_type(op) if op.kind in OPERATORS and any(tensor.quantization for tensor in op.present) else FLOAT32
    return op.kind in host.lacks.get(dtype, ())


def _in_float(op: Operator) -> list[Operator]:
    quantized = [tensor for tensor in (*op.present, *op.outputs) if tensor.quantization]
    real: dict[Tensor, Tensor] = {tensor: tensor.like(f"{tensor.name}/real", FLOAT32) for tensor in quantized}
    inputs, outputs = [t and real.get(t, t) for t in op.inputs], [real.get(t, t) for t in op.outputs]
    before = [Operator("DEQUANTIZE", [stored], [real[stored]]) for stored in real if stored not in op.outputs]
    after = [Operator("QUANTIZE", [real[stored]], [stored]) for stored in real if stored in op.outputs]
    for conversion in (*before, *after):
        conversion.version = needed_version(conversion)
    return [*before, replace(op, inputs=inputs, outputs=outputs, version=1), *after]
