"""The debug model: each quantized operator gets a float copy, and a NumericVerify that compares the two."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from flatbuffers import flexbuffers

from fqtool.core.graph.dtypes import FLOAT32
from fqtool.core.graph.edit import Names, new_options
from fqtool.core.graph.links import callees, keeps_state
from fqtool.core.graph.model import Operator, Tensor
from fqtool.core.graph.params import QuantParams
from fqtool.core.operators.versions import update_versions
from fqtool.core.quantization.apply import Applied

CUSTOM_CODE = "NumericVerify"
LEAST_TOLERANCE = 0.1  # The kernel checks nothing below it.


def add_numeric_verify(applied: Applied, clipped: Collection[str], tolerance: float, log_if_failed: bool) -> int:
    """Edit the graph, and return how many tensors are checked. Those with a key in `clipped` may saturate freely."""
    options = bytes(flexbuffers.Dumps({"log_if_failed": log_if_failed, "tolerance": float(tolerance)}))
    originals = {quantized: op for op, quantized in applied.quantized_ops.items()}
    names, count = Names(applied.graph.tensors()), 0
    for subgraph in applied.graph.subgraphs:
        builder, checks = _FloatReferences(names), []
        for op in subgraph.operators:
            builder.operators.append(op)
            original = originals.get(op)
            if original and _is_checked(original, op):
                references = builder.float_copy(original, op)
                for source, tensor, reference in zip(original.outputs, op.outputs, references, strict=True):
                    if tensor.quantization:
                        bounded = builder.clip(reference, tensor) if source.key in clipped else reference
                        difference = tensor.like("", FLOAT32)
                        checks.append((tensor, difference))
                        builder.operators.append(
                            Operator("CUSTOM", [tensor, bounded], [difference], None, 1, CUSTOM_CODE, options)
                        )
        subgraph.operators = builder.operators
        numbers = {tensor: number for number, tensor in enumerate(subgraph.tensors())}
        for tensor, difference in checks:
            difference.name = difference.key = f"{CUSTOM_CODE}/{tensor.name}:{numbers[tensor]}"
        count += len(checks)
    update_versions(applied.graph)
    return count


def _is_checked(original: Operator, quantized: Operator) -> bool:
    """The integers of a lowered CAST have a scale, but no float operator to compare with."""
    pairs = zip(original.outputs, quantized.outputs, strict=True)
    is_rounded = any(source.dtype is FLOAT32 and tensor.quantization for source, tensor in pairs)
    return is_rounded and not keeps_state(quantized) and not callees(quantized)


class _FloatReferences:
    def __init__(self, names: Names) -> None:
        self.operators: list[Operator] = []
        self._names = names
        self._floats: dict[Tensor, Tensor] = {}

    def float_copy(self, original: Operator, quantized: Operator) -> list[Tensor]:
        """Run the float operator, with its float constants, on the quantized one's inputs."""
        pairs = zip(original.inputs, quantized.inputs, strict=False)  # The quantized one may have gained a bias.
        inputs = [source and tensor and self._as_float(source, tensor) for source, tensor in pairs]
        outputs = [self._like(tensor, "reference") for tensor in original.outputs]
        self.operators.append(replace(original, inputs=inputs, outputs=outputs))
        return outputs

    def clip(self, reference: Tensor, quantized: Tensor) -> Tensor:
        for kind, end in zip(("MAXIMUM", "MINIMUM"), QuantParams.of(quantized).interval, strict=True):
            bound = Tensor.constant(self._names.fresh(f"{quantized.name}/bound"), np.array(end, np.float32))
            result = self._like(reference, "clipped")
            self.operators.append(Operator(kind, [reference, bound], [result], new_options("MaximumMinimumOptions")))
            reference = result
        return reference

    def _as_float(self, source: Tensor, tensor: Tensor) -> Tensor:
        if source.dtype is not FLOAT32 or tensor.dtype is FLOAT32:
            return tensor
        if tensor not in self._floats and source.data is not None:
            self._floats[tensor] = Tensor.constant(self._names.fresh(f"{source.name}/float32"), source.data)
        elif tensor not in self._floats:
            self._floats[tensor] = self._like(source, "dequantized")
            self.operators.append(Operator("DEQUANTIZE", [tensor], [self._floats[tensor]]))
        return self._floats[tensor]

    def _like(self, tensor: Tensor, role: str) -> Tensor:
        return tensor.like(self._names.fresh(f"{tensor.name}/{role}"), tensor.dtype)
