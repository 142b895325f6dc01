"""Round a layer's weights and bias, and store them in the form that its kernel reads."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fqtool.core.base.errors import InputError
from fqtool.core.base.intervals import magnitude
from fqtool.core.graph.dtypes import FLOAT16, INT4, INT8, INT16, INT32, INT64
from fqtool.core.graph.model import Array, Operator, Quantization, Tensor
from fqtool.core.graph.params import QuantParams
from fqtool.core.graph.schema import schema
from fqtool.core.graph.values import pack_int4
from fqtool.core.kernels.affine import quantize
from fqtool.core.kernels.reductions import channel_min_max, min_max
from fqtool.core.operators.roles import channel_axis, constant_weights, takes_weights_as_data
from fqtool.core.operators.spec import WeightSpec
from fqtool.core.planning.plan import OpPlan, OpPrecision, QuantizedWeights
from fqtool.core.planning.scales import MOST_RATIO

# One bit short of the accumulator, for the sum that joins the bias. An Ethos-U holds a 16x8 bias in 40 bits.
_BIAS_BITS = {INT8: 30, INT16: 38}
_FINEST_RATIO = 2.0**-30  # Of an accumulator's scale to the output's; kernels flush smaller multipliers to zero.
_FAR = 16
_FAINT = 1e-3  # Of a layer's largest scale.
_LEAST_SCALE = 1e-20
_LEAST_HALF = 2.0**-14  # XNNPACK refuses subnormal float16 scales.


@dataclass(frozen=True, eq=False)
class Layer:
    """An operator whose constant weights are to become integers."""

    op: Operator
    op_plan: OpPlan
    where: WeightSpec
    tensor: Tensor

    @classmethod
    def of(cls, op: Operator, op_plan: OpPlan) -> "Layer | None":
        found, precision = constant_weights(op), op_plan.precision
        if not found or precision.weights not in (INT4, INT8) or takes_weights_as_data(op, precision.compute):
            return None
        return cls(op, op_plan, *found)

    @property
    def precision(self) -> OpPrecision:
        return self.op_plan.precision

    @property
    def weights(self) -> Array:
        assert self.tensor.data is not None
        return self.tensor.data

    @cached_property
    def bias(self) -> Array | None:
        """A bias that saturates its channel whatever the input, as a mask does, is clipped to the least that does."""
        tensor, output = self.op.input(self.where.bias), self.op_plan.outputs[0]
        bias = None if tensor is None else tensor.data
        if bias is None or output is None or magnitude(min_max(bias)) <= _FAR * magnitude(output.interval):
            return bias
        others = tuple(axis for axis in range(self.weights.ndim) if axis != self.axis)
        reach = np.abs(self.weights).sum(others, np.float64) * magnitude(self.input.interval)
        return np.asarray(np.clip(bias.ravel(), output.interval[0] - reach, output.interval[1] + reach), np.float32)

    @property
    def axis(self) -> int:
        return channel_axis(self.op, self.where, self.tensor)

    @property
    def limit(self) -> int:
        return self.precision.weights.limits[1]

    @property
    def least(self) -> int:
        """Kernels rely on int8 weights never being -128, but take all 16 values of int4."""
        return max(self.precision.weights.limits[0], -127)

    @property
    def input(self) -> QuantParams:
        params = self.op_plan.inputs[self.where.data or 0]
        assert params is not None
        return params

    def scale_bounds(self, bias: Array | None) -> tuple[Array, float]:
        """The least scale of each channel and the greatest of any, for its bias to fit and its kernel to load."""
        least, output = np.full(self.tensor.shape[self.axis], _LEAST_SCALE), self.op_plan.outputs[0]
        if not self.precision.is_integer or output is None:
            return least, np.inf
        unit = output.scale / self.input.scale
        least = np.maximum(least, unit * _FINEST_RATIO)
        if bias is not None:
            most = 2.0 ** _BIAS_BITS[self.precision.compute]
            least = np.maximum(least, np.abs(bias.ravel()) / np.float64(self.input.scale) / most)
        return least, unit * (MOST_RATIO + 5)


def nearest(layer: Layer, learned: Mapping[str, Quantization]) -> tuple[QuantizedWeights, int]:
    """Round to nearest. Also counts the channels that needed a coarser scale for their bias to fit."""
    weights, axis, limit = layer.weights, layer.axis, layer.limit
    if layer.precision.granularity == "block":
        blocks = weights.reshape(-1, layer.precision.block_size)
        scale = block_scales(_largest(layer, blocks, 0) / limit)
        values = quantize(blocks, scale, 0, -limit, limit, np.int8, 0).reshape(weights.shape)
        return QuantizedWeights(values, scale.reshape(len(weights), -1), layer.bias), 0
    per_channel = layer.precision.granularity == "channel"
    largest = _largest(layer, weights, axis if per_channel else None)
    scale, grid = largest / limit, learned.get(layer.tensor.key)
    if grid and (grid.scale.size == 1 or (per_channel and grid.axis == axis)):
        scale = np.where(largest <= (limit + 1.5) * grid.scale, grid.scale, scale)  # A learned grid may reach -8.
    least = layer.scale_bounds(layer.bias)[0]
    least = least if per_channel else least.max(keepdims=True)
    widened = int(np.count_nonzero((least > scale) & (least > layer.scale_bounds(None)[0][0])))
    scale = np.maximum(scale, least).astype(np.float32)
    bias = layer.bias
    if (
        grid and grid.scale.size == scale.size and bias is not None
    ):  # Training has learned the values that should come out.
        bias = bias - double_rounding(layer, scale)
    return QuantizedWeights(quantize(weights, scale, 0, layer.least, limit, np.int8, axis), scale, bias), widened


def double_rounding(layer: Layer, scale: Array) -> Array:
    """What a 4-bit convolution adds to each channel, in real units.

    LiteRT's builtin kernels round a sum after its multiplier, and again, halves up, after its shift. That equals one
    rounding of a sum that is larger by up to one unit. At 4 bits the unit is so coarse that 3 to 6% of the values move.
    """
    output = layer.op_plan.outputs[0]
    is_builtin = layer.precision.weights is INT4 and layer.op.kind in ("CONV_2D", "DEPTHWISE_CONV_2D")
    if not is_builtin or layer.precision.compute is not INT8 or output is None:
        return np.zeros(1, np.float32)
    ratio = scale * np.float64(layer.input.scale / output.scale)
    return np.asarray(np.where(ratio < 0.5, output.scale * np.exp2(np.floor(np.log2(ratio))), 0), np.float32)


def keeps_scales(rounded: QuantizedWeights, grid: Quantization) -> bool:
    """Apart from channels so faint that their scale had to be widened."""
    if rounded.scale.ndim > 1:  # Blocks have scales of their own.
        return False
    is_faint = (grid.scale == 0) | (np.maximum(rounded.scale, grid.scale) < _FAINT * grid.scale.max())
    return bool(np.all(is_faint | np.isclose(rounded.scale, grid.scale, atol=0)))


def block_scales(wanted: Array) -> Array:
    """The nearest scales that float16 holds."""
    return np.clip(wanted, _LEAST_HALF, 65504).astype(np.float16).astype(np.float32)


def _largest(layer: Layer, weights: Array, axis: int | None) -> Array:
    low, high = np.array([min_max(weights)], np.float32).T if axis is None else channel_min_max(weights, axis)
    largest: Array = np.maximum(-low, high)
    if not np.isfinite(largest).all():
        raise InputError(f'the weights "{layer.tensor.name}" hold infinities. Check the training or export.')
    return largest


def stored_weights(layer: Layer, rounded: QuantizedWeights, name: str) -> Tensor:
    precision, axis = layer.precision, layer.axis
    if precision.granularity == "block":
        scales = Tensor(f"{name}/scales", FLOAT16, rounded.scale.shape, rounded.scale.astype(np.float16))
        details = schema.BlockwiseQuantizationT(blockSize=precision.block_size)
        quantization = replace(Quantization.of([]), details=details, detail_tensors=(scales, None))
    else:
        scale = np.broadcast_to(rounded.scale, layer.tensor.shape[axis]) if precision.repeat_scale else rounded.scale
        quantization = Quantization.of(scale, 0, axis if scale.size > 1 else 0)
    data = pack_int4(rounded.values) if precision.weights is INT4 else rounded.values
    return Tensor(name, precision.weights, layer.tensor.shape, data, quantization)


def stored_bias(bias: Array, data: QuantParams, weight_scale: Array, name: str) -> Tensor:
    """The bias of an integer layer, in the units of its accumulator. Only int64 keeps 16-bit sums from wrapping."""
    dtype, scale = INT64 if data.dtype is INT16 else INT32, np.float32(data.scale) * weight_scale
    most = 2.0 ** (_BIAS_BITS[data.dtype] + 1) - 1
    values = np.clip(np.rint(np.nan_to_num(bias.astype(np.float64).ravel()) / scale), -most, most)
    return Tensor(name, dtype, values.shape, values.astype(dtype.numpy), Quantization.of(scale))
