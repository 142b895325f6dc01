"""Build the quantized graph that a plan describes, converting a tensor only where its parameters change."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np

from fqtool.core.base.errors import listing
from fqtool.core.base.intervals import magnitude
from fqtool.core.base.notes import Note
from fqtool.core.graph.dtypes import FLOAT16, FLOAT32, INT8, INT16, INT32, UINT8
from fqtool.core.graph.edit import Names, with_options
from fqtool.core.graph.links import upstream
from fqtool.core.graph.model import Array, Graph, Operator, Subgraph, Tensor
from fqtool.core.graph.pages import release_pages
from fqtool.core.graph.params import FLOAT, QuantParams
from fqtool.core.kernels.affine import quantize
from fqtool.core.kernels.reductions import min_max
from fqtool.core.operators.roles import hybrid_matrices, is_conversion, spec_of
from fqtool.core.operators.target import Target
from fqtool.core.operators.versions import update_versions
from fqtool.core.planning.plan import OpPlan, Plan
from fqtool.core.quantization.guards import Guards
from fqtool.core.quantization.weights import Layer, keeps_scales, nearest, stored_bias, stored_weights

_HALF_MAGNITUDES = (2.0**-14, 65504.0)  # A constant whose largest value is outside these would be lost in float16.
_FEWEST_HALVES = 16  # Smaller constants save less than their DEQUANTIZE costs.


@dataclass
class Applied:
    graph: Graph
    quantized_ops: dict[Operator, Operator]  # The new operator for each of the plan's.
    widened: dict[str, int]  # By layer, the channels that needed a coarser scale for their bias to fit.

    rounded_again: list[str] = field(default_factory=list)  # The layers that lost the scales of their training.

    @property
    def notes(self) -> list[Note]:
        scales = f"{sum(self.widened.values())} weight scales of {listing(self.widened, 2)}"
        notes = [Note(f"widened {scales}, so that the bias does not overflow.")] if self.widened else []
        text = (
            f"the trained weights of {listing(self.rounded_again, 2)} were rounded again, as their scales do not fit "
            "the form that the flags or the target ask for. Measure the result's accuracy."
        )
        return [*notes, Note(text, warning=True)] if self.rounded_again else notes


def apply_plan(graph: Graph, plan: Plan, target: Target) -> Applied:
    """A new graph; the given one stays as it is."""
    names = Names(graph.tensors())
    applied = Applied(replace(graph, subgraphs=[], metadata=dict(graph.metadata), source=None), {}, {})
    for subgraph in graph.subgraphs:
        applied.graph.subgraphs.append(_Rewriter(subgraph, plan, target, names, applied).rewrite())
    update_versions(applied.graph)
    return applied


class _Rewriter:
    """Rewrites one subgraph. A source tensor has the form in which it is produced, and any that it is converted to."""

    def __init__(self, subgraph: Subgraph, plan: Plan, target: Target, names: Names, applied: Applied) -> None:
        self._subgraph, self._plan = subgraph, plan
        self._target, self._names, self._applied = target, names, applied
        self._operators: list[Operator] = []
        self._produced: dict[Tensor, Tensor] = {}
        self._converted: dict[tuple[Tensor, Hashable], Tensor] = {}
        self._origin: dict[Tensor, Tensor] = {}  # The source tensor of each new one.

    def rewrite(self) -> Subgraph:
        old, plan = self._subgraph, self._plan
        inputs = [self._produce(*pair) for pair in zip(old.inputs, plan.inputs[old], strict=True)]
        for op in old.operators:
            if is_conversion(op):  # A learned range: the values pass through its grid, and stay there if they can.
                grid = QuantParams.of(op.outputs[0]).shifted_to(INT8) if op.outputs[0].dtype is not FLOAT32 else None
                self._produced[op.outputs[0]] = self._form(op.present[0], grid)
            else:
                self._operator(op, plan.operators.get(op))
        outputs = [
            self._form(t, wanted or QuantParams.of(t)) for t, wanted in zip(old.outputs, plan.outputs[old], strict=True)
        ]
        new = Subgraph(old.name, inputs, outputs, self._operators, old.debug_index)
        kept = {*upstream(new, [*outputs, *(t for op in new.operators if not is_conversion(op) for t in op.outputs)])}
        new.operators = [op for op in new.operators if op in kept]
        self._name(new, dict(zip([*outputs, *inputs], [*old.outputs, *old.inputs], strict=True)))
        return new

    def _operator(self, op: Operator, op_plan: OpPlan | None) -> None:
        wanted = op_plan.inputs if op_plan else [None] * len(op.inputs)
        layer = op_plan and Layer.of(op, op_plan)
        apart = (layer.where.input, layer.where.bias if layer.precision.is_integer else None) if layer else ()
        inputs = [
            None if tensor is None or position in apart else self._input(tensor, params, op_plan)
            for position, (tensor, params) in enumerate(zip(op.inputs, wanted, strict=True))
        ]
        new = replace(op, inputs=inputs)
        if op_plan and op_plan.precision.is_integer:
            self._guard(new)
        if layer:
            self._layer(layer, new)
        elif op_plan and op_plan.precision.is_integer and (where := spec_of(op).weights) and where.required:
            weights = op_plan.inputs[where.input]
            assert weights is not None
            self._bias(op, new, op_plan, np.array([weights.scale], np.float32), None)
        is_hybrid = op_plan and op_plan.precision.hybrid and (layer or hybrid_matrices(op))
        if is_hybrid and hasattr(new.options, "asymmetricQuantizeInputs"):
            with_options(new, asymmetricQuantizeInputs=True)
        results = op_plan.outputs if op_plan else [None] * len(op.outputs)
        new.outputs = [self._produce(*pair) for pair in zip(op.outputs, results, strict=True)]
        if op_plan and op_plan.precision.is_integer:
            new.intermediates = [
                Tensor(
                    self._names.fresh(f"{op.outputs[0].name}/intermediate"), each.dtype, (0,), None, each.quantization
                )
                for each in op_plan.intermediates
            ]
            if spec_of(op).options and new.options is not None:
                with_options(new, **spec_of(op).options)
        self._applied.quantized_ops[op] = new
        self._operators.append(new)

    def _input(self, tensor: Tensor, params: QuantParams | None, op_plan: OpPlan | None) -> Tensor:
        is_half = op_plan and op_plan.precision.weights is FLOAT16
        if is_half and params and tensor.data is not None and _fits_half(tensor.data):
            if (tensor, FLOAT16) not in self._converted:
                half = self._new(tensor, replace(tensor, dtype=FLOAT16, data=tensor.data.astype(np.float16)))
                self._converted[tensor, FLOAT16] = self._convert(half, FLOAT)
                release_pages(tensor.data)
            return self._converted[tensor, FLOAT16]
        return self._form(tensor, params or QuantParams.of(tensor))

    def _guard(self, op: Operator) -> None:
        guards, position = Guards(self._operators, self._names), spec_of(op).divisor
        if spec_of(op).negates:
            op.inputs = [guards.negatable(op.present[0])]
        if position is not None and op.present[position].data is None:
            op.inputs[position] = guards.nonzero(op.present[position])

    def _layer(self, layer: Layer, new: Operator) -> None:
        rounded, precision = self._plan.weights.get(layer.op), layer.precision
        if rounded is None:
            rounded, widened = nearest(layer, self._applied.graph.learned)
            release_pages(layer.weights)
            if widened:
                self._applied.widened[layer.op.key] = widened
        if (grid := self._applied.graph.learned.get(layer.tensor.key)) and not keeps_scales(rounded, grid):
            self._applied.rounded_again.append(layer.op.key)
        weights = self._new(layer.tensor, stored_weights(layer, rounded, layer.tensor.name))
        reads_integers = precision.is_integer or precision.hybrid
        new.inputs[layer.where.input] = weights if reads_integers else self._convert(weights, FLOAT)
        bias = layer.op.input(layer.where.bias)
        if precision.is_integer and weights.quantization:
            self._bias(layer.op, new, layer.op_plan, weights.quantization.scale, rounded.bias)
        elif bias and rounded.bias is not None and layer.where.bias is not None:
            new.inputs[layer.where.bias] = self._new(bias, replace(bias, data=rounded.bias))

    def _bias(self, op: Operator, new: Operator, op_plan: OpPlan, weight_scale: Array, values: Array | None) -> None:
        where = spec_of(op).weights
        assert where is not None
        source, data = op.input(where.bias), op_plan.inputs[where.data or 0]
        values = source.data if values is None and source else values
        if where.bias is None or data is None or (values is None and not where.needs_bias and data.dtype is not INT16):
            return
        values = np.zeros(op.present[where.input].shape[where.axis], np.float32) if values is None else values
        source = source or Tensor(self._names.fresh(f"{op.outputs[0].name}/bias"), FLOAT32, values.shape)
        new.inputs += [None] * (where.bias + 1 - len(new.inputs))
        new.inputs[where.bias] = self._new(source, stored_bias(values, data, weight_scale, source.name))

    def _produce(self, tensor: Tensor, params: QuantParams | None) -> Tensor:
        new = replace(tensor, dtype=params.dtype, quantization=params.quantization) if params else replace(tensor)
        self._produced[tensor] = self._new(tensor, new)
        return new

    def _form(self, tensor: Tensor, params: QuantParams | None) -> Tensor:
        """The tensor with those parameters, or as it was produced."""
        if tensor not in self._produced:  # A constant, or the state of an operator.
            if tensor.data is None or tensor.dtype is not FLOAT32 or params in (None, FLOAT):
                return self._converted.setdefault((tensor, params), self._retyped(tensor, params))
            assert params is not None
            if (tensor, params) not in self._converted:
                constant = self._converted[tensor, params] = self._retyped(tensor, params)
                constant.data = _rounded(tensor.data, params)
            return self._converted[tensor, params]
        produced = self._produced[tensor]
        if params is None or (not params.scale and params.dtype is produced.dtype):
            return produced
        return self._convert(produced, params, tensor)

    def _retyped(self, tensor: Tensor, params: QuantParams | None) -> Tensor:
        if tensor.dtype is not FLOAT32 or params is None:
            return self._new(tensor, replace(tensor))
        return self._new(tensor, replace(tensor, dtype=params.dtype, quantization=params.quantization))

    def _convert(self, tensor: Tensor, params: QuantParams, origin: Tensor | None = None) -> Tensor:
        if tensor.data is None and QuantParams.of(tensor) == params:
            return tensor
        if (tensor, params) not in self._converted:
            source, types = tensor, (tensor.dtype, params.dtype)
            if params.dtype is UINT8 and not self._target.converts(*types):
                source = self._convert(tensor, params.shifted_to(INT8), origin)
            elif FLOAT32 not in types and not self._is_direct(QuantParams.of(tensor), params):
                source = self._convert(tensor, FLOAT, origin)
            origin = origin or self._origin[tensor]
            result = self._new(origin, origin.like(origin.name, params.dtype, params.quantization))
            self._operators.append(Operator("DEQUANTIZE" if params == FLOAT else "QUANTIZE", [source], [result]))
            self._converted[tensor, params] = result
        return self._converted[tensor, params]

    def _is_direct(self, source: QuantParams, result: QuantParams) -> bool:
        """Whether one QUANTIZE does it: the kernel exists, in the delegate too, and its shift does not overflow."""
        exists, delegate = self._target.converts(source.dtype, result.dtype), self._plan.delegate
        if delegate and source.dtype is result.dtype is INT8:
            exists &= delegate.takes_scales(Operator("QUANTIZE", [], []), [source.scale], result.scale)
        return exists and source.scale / result.scale < (2**14 if source.dtype is INT16 else 2**22)

    def _new(self, origin: Tensor, tensor: Tensor) -> Tensor:
        self._origin[tensor] = origin
        return tensor

    def _name(self, subgraph: Subgraph, ports: dict[Tensor, Tensor]) -> None:
        """Inputs and outputs keep their names. Any other name goes to the first form of its tensor."""
        taken = set(ports.values())
        for tensor in subgraph.tensors():
            origin = ports.get(tensor) or self._origin.get(tensor)
            if origin is not None:
                own = tensor in ports or origin not in taken
                tensor.name = origin.name if own else self._names.fresh(f"{origin.name}/{tensor.dtype}")
                tensor.key = origin.key if own else tensor.name
                taken.add(origin)


def _rounded(values: Array, params: QuantParams) -> Array:
    low, high = params.dtype.limits
    if params.dtype is INT32:
        return np.clip(np.rint(values.astype(np.float64) / params.scale), low, high).astype(np.int32)
    low += params.zero_point == 0  # Kernels that take constants as weights assume a narrow range.
    return quantize(values, params.scale, params.zero_point, low, high, params.dtype.numpy)


def _fits_half(values: Array) -> bool:
    largest = magnitude(min_max(values))
    return values.size >= _FEWEST_HALVES and _HALF_MAGNITUDES[0] <= largest <= _HALF_MAGNITUDES[1]
