"""Take a model with NumericVerify operators apart into the float model and the quantized one that it holds."""

from dataclasses import replace

import numpy as np
from flatbuffers import flexbuffers

from fqtool.core.base.intervals import Interval
from fqtool.core.graph.edit import Names
from fqtool.core.graph.links import upstream
from fqtool.core.graph.metadata import METADATA_NAME, QuantizationMetadata
from fqtool.core.graph.model import Graph, Operator, Subgraph, Tensor
from fqtool.core.graph.signatures import calls
from fqtool.core.graph.value_graph import CONVERSIONS, ValueGraph, is_real
from fqtool.core.quantization.numeric_verify import CUSTOM_CODE, LEAST_TOLERANCE
from fqtool.verify.compare.matching import names_of


def _checks(operators: list[Operator]) -> list[Operator]:
    return [op for op in operators if op.custom_code == CUSTOM_CODE and len(op.present) == 2]


def is_debug_model(graph: Graph) -> bool:
    return bool(_checks(list(graph.operators())))


def built_in_tolerance(graph: Graph) -> float | None:
    """The error in LSB past which the interpreter would stop, if the model asks it to."""
    for op in _checks(list(graph.operators())):
        try:
            options = flexbuffers.Loads(op.custom_options)
            if options["log_if_failed"] and options["tolerance"] >= LEAST_TOLERANCE:
                return float(options["tolerance"])
        except (ValueError, TypeError, KeyError, IndexError):  # The kernel takes missing options for zeros too.
            continue
    return None


def quantized_half(debug: Graph) -> Graph:
    graph = debug.copy()
    values = ValueGraph(graph)
    for subgraph in graph.subgraphs:
        checks = _checks(subgraph.operators)
        # TensorFlow's whole-model form hands out the float path's results.
        verified = {op.present[1]: op.present[0] for op in checks}
        subgraph.outputs = [verified.get(values.root(tensor), tensor) for tensor in subgraph.outputs]
        _prune(subgraph, checks)
    return graph


def float_half(debug: Graph) -> Graph:
    """The float copies, each reading the one before. They take the names of the tensors that they check."""
    graph = debug.copy()
    graph.metadata.pop(METADATA_NAME, None)
    if normalizations := QuantizationMetadata.of(debug).normalizations:
        QuantizationMetadata(normalizations=normalizations).store(graph)
    values, names, called = ValueGraph(graph), Names(graph.tensors()), {call.subgraph for call in calls(graph)}
    adjustments = QuantizationMetadata.of(debug).adjustments
    for number, subgraph in enumerate(graph.subgraphs):
        checks = (op.present for op in _checks(subgraph.operators))
        copy_of = {checked: float_copy for checked, float_copy in checks if checked is values.root(checked)}
        for checked, float_copy in copy_of.items():
            adjustment = next((adjustments[key] for key in names_of(values, checked) if key in adjustments), None)
            if adjustment and adjustment.saturates:
                _widen_bounds(float_copy, adjustment.effective_range, values)
        _chain_copies(subgraph, copy_of, values, names, number in called)
    return graph


def reads_float_inputs(debug: Graph) -> bool:
    """Whether the first float copies get the model's inputs before they are rounded, as TensorFlow's do."""
    values = ValueGraph(debug)
    isolated = (values.links.producer.get(op.present[1]) for op in _checks(list(debug.operators())))
    read = (tensor for op in isolated if op for tensor in op.present if tensor in values.links.inputs)
    return any(is_real(tensor) and not tensor.quantization for tensor in read)


def without_rescaling(graph: Graph) -> Graph:
    """The float copies are rescaled like the tensors that they check, so there is nothing to undo."""
    record = QuantizationMetadata.of(graph)
    kept = {key: replace(each, factors=None) for key, each in record.adjustments.items()}
    replace(record, adjustments=kept).store(graph)
    return graph


def _widen_bounds(float_copy: Tensor, effective_range: Interval, values: ValueGraph) -> None:
    """fqtool clips the float copy of a tensor that may saturate. A loss within the effective range is real error."""
    upper = values.links.producer.get(float_copy)
    lower = values.links.producer.get(upper.present[0]) if upper and upper.kind == "MINIMUM" else None
    if upper and lower and lower.kind == "MAXIMUM":
        for op, end in zip((lower, upper), effective_range, strict=True):
            op.inputs[1] = Tensor.constant(op.present[1].name, np.array(np.nan_to_num(np.float32(end))))


def _chain_copies(
    subgraph: Subgraph, copy_of: dict[Tensor, Tensor], values: ValueGraph, names: Names, called: bool
) -> None:
    checks, operators = _checks(subgraph.operators), []
    rounded: dict[Tensor, Tensor] = {}

    def in_float(tensor: Tensor) -> Tensor:
        root = values.root(tensor)
        float_copy = copy_of.get(root, root)
        if values.is_constant(root) or float_copy.quantization or (tensor is root and float_copy is root):
            return tensor
        if tensor.quantization is None:
            return float_copy
        if tensor not in rounded:  # An integer operator that has no float copy still needs integers.
            rounded[tensor] = tensor.like(names.fresh(f"{tensor.name}/rounded"), tensor.dtype, tensor.quantization)
            operators.append(Operator("QUANTIZE", [float_copy], [rounded[tensor]]))
        return rounded[tensor]

    replaced = {op for op in subgraph.operators if not copy_of.keys().isdisjoint(op.outputs)} | set(checks)
    for op in subgraph.operators:
        if op not in replaced:
            if op.kind not in CONVERSIONS:
                op.inputs = [tensor and in_float(tensor) for tensor in op.inputs]
            operators.append(op)
    # The body of a loop or a branch has to keep its types.
    outputs = [(copy_of.get(values.root(t)) if called else None) or in_float(t) for t in subgraph.outputs]
    for checked, float_copy in copy_of.items():
        float_copy.name, float_copy.key = checked.name, checked.key
    for port, output in zip(subgraph.outputs, outputs, strict=True):
        if called:
            output.name, output.key = port.name, port.key
    subgraph.operators, subgraph.outputs = operators, outputs
    _prune(subgraph, [])


def _prune(subgraph: Subgraph, checks: list[Operator]) -> None:
    dropped = set(checks)
    reports = {tensor for op in checks for tensor in op.outputs}
    subgraph.operators = [op for op in subgraph.operators if op not in dropped]
    subgraph.outputs = [tensor for tensor in subgraph.outputs if tensor not in reports]
    subgraph.operators = upstream(subgraph, subgraph.outputs)
