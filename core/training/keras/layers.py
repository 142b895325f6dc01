"""The two layers that a model trains with. Their names, configs and weights are a stored format."""

from typing import Any, Final

import keras
from keras import ops

from fqtool.core.base.errors import InputError

VERSION: Final = 1
_STEPS: Final = 255  # Of an int8 activation.
_MOMENTUM: Final = 0.99
_NEWTON_STEPS: Final = 10
_TINY: Final = 1e-30
_LEAST_WIDTH: Final = 1e-6  # Of the range of a tensor that was always zero.


class _Stored(keras.layers.Layer):  # type: ignore[misc]
    def __init__(self, version: int = VERSION, **options: Any) -> None:
        if version != VERSION:
            raise InputError(f"the model's fqtool layers have version {version}, not {VERSION}. Upgrade fqtool.")
        super().__init__(**options | {"dtype": "float32"})

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "version": VERSION}


@keras.saving.register_keras_serializable("fqtool")
class FakeQuant(_Stored):
    """Rounds activations to 8 bits, and returns them with their scale.

    Tensors that must share a scale, as the inputs of a concatenation do, are the `members` of one layer. Each has
    moving averages of its own extremes, and the range covers them all. A `fixed` range is not learned.
    """

    def __init__(self, members: int = 1, fixed: tuple[float, float] | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.members, self.fixed = members, fixed and tuple(fixed)
        if not fixed:
            state = {"initializer": "zeros", "trainable": False, "aggregation": "mean"}
            self.ranges = self.add_weight(name="ranges", shape=(members, 2), **state)
            self.batches = self.add_weight(name="batches", shape=(members, 1), **state)
        self.supports_masking = True

    def build(self, x_shape: Any) -> None:
        """Its weights do not depend on the input."""

    def call(self, x: Any, member: int | None = None, training: bool | None = None) -> tuple[Any, Any]:
        """Without a `member`, `x` does not count towards the range. Until it has one, it rounds nothing."""
        if self.fixed:
            return _fake_quant(x, *map(ops.convert_to_tensor, self.fixed))
        is_learning = training and member is not None
        if is_learning:
            self._observe(ops.stop_gradient(x), member)
        low = ops.minimum(ops.min(self.ranges), 0.0)
        rounded, scale = _fake_quant(x, low, ops.maximum(ops.maximum(ops.max(self.ranges), 0.0), low + _LEAST_WIDTH))
        if is_learning:
            return rounded, scale
        has_range = ops.max(self.batches) > 0
        return ops.where(has_range, rounded, x), ops.where(has_range, scale, 0.0)

    def _observe(self, x: Any, member: int | None) -> None:
        """The first batches get their plain mean, so that the average does not start from zero."""
        row = ops.convert_to_tensor([[float(each == member)] for each in range(self.members)])
        if not self.trainable:  # Layers are often frozen before the first step, and must round all the same.
            row = ops.where(self.batches > 0, 0.0, row)
        batches = self.batches + row
        rate = row * ops.maximum(1 / ops.maximum(batches, 1.0), 1 - _MOMENTUM)
        self.ranges.assign(self.ranges + rate * (ops.stack([ops.min(x), ops.max(x)]) - self.ranges))
        self.batches.assign(batches)

    @property
    def is_untrained(self) -> bool:
        return not self.fixed and not ops.convert_to_numpy(self.batches).any()

    def compute_output_spec(self, x: Any, *_: Any, **__: Any) -> tuple[Any, Any]:
        return keras.KerasTensor(x.shape), keras.KerasTensor(())

    def compute_mask(self, inputs: Any, mask: Any) -> tuple[Any, None]:
        return mask, None

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"members": self.members, "fixed": self.fixed}


@keras.saving.register_keras_serializable("fqtool")
class QuantizedLayer(_Stored):
    """A convolution or a dense layer with its batch normalisation, as one integer kernel computes them.

    Without a `layer`, the normalisation becomes a 1x1 depthwise convolution. Unlike TFLite's MUL and ADD, that has a
    scale for each channel.
    """

    def __init__(self, layer: Any, norm: Any = None, num_bits: int = 8, **options: Any) -> None:
        super().__init__(**options)
        self.layer, self.norm, self.num_bits = layer, norm, num_bits
        self.supports_masking = layer is None or layer.supports_masking

    def build(self, x_shape: tuple[int | None, ...]) -> None:
        for part, shape in ((self.layer, x_shape), (self.norm, self.compute_output_shape(x_shape))):
            if part is not None and not part.built:
                part.build(shape)

    def call(
        self,
        x: Any,
        scale: Any,
        output_scale: Any = None,
        gain: float = 1,
        offset: float = 0,
        relu: str = "",
        training: bool | None = None,
    ) -> Any:
        """`relu(norm(layer(x)) * gain + offset)`, not yet rounded.

        `scale` is that of `x`, and gives the bias its own. `output_scale` is for a kernel that rounds twice.
        """
        weights, weight_scale = _rounded_weights(self._columns(x), 2 ** (self.num_bits - 1) - 1)
        bias = self.layer.bias if self.layer is not None and self.layer.use_bias else 0.0
        activation, norm = keras.activations.get(relu or None), self.norm
        if norm is not None and training and norm.trainable:
            # Folding would multiply each channel and its scale by one number, which leaves the integers as they are.
            x = x if self.layer is None else self._reshaped(self._product(x, weights), x)
            x = norm(x if isinstance(bias, float) else x + bias, training=True)
            return activation(x if (gain, offset) == (1, 0) else x * gain + offset)
        factor = ops.ones_like(weight_scale)
        if norm is not None:
            factor = ops.rsqrt(norm.moving_variance + norm.epsilon) * (norm.gamma if norm.scale else 1.0)
            bias = (bias - ops.convert_to_tensor(norm.moving_mean)) * factor + (norm.beta if norm.center else 0.0)
        factor, bias = factor * gain, (ops.zeros_like(factor) + bias) * gain + offset
        bias = _rounded_bias(bias, scale * weight_scale * ops.abs(factor), output_scale)
        # A converter fuses the bias and the ReLU only where no reshape comes before them.
        return self._reshaped(activation(self._product(x, weights * factor) + bias), x)

    def _columns(self, x: Any) -> Any:
        """The weights as a matrix with a column for each output channel."""
        if self.layer is None:
            return ops.ones((1, x.shape[-1]))
        kernel = ops.swapaxes(self.layer.kernel, -1, -2) if self._is_transposed else self.layer.kernel
        return ops.reshape(kernel, (-1, self.compute_output_shape(tuple(x.shape))[-1]))

    def _product(self, x: Any, columns: Any) -> Any:
        layer = self.layer
        if layer is None:
            image = x if len(x.shape) == 4 else ops.reshape(x, (-1, 1, 1, x.shape[-1]))
            return ops.depthwise_conv(image, columns[None, :, :, None], data_format="channels_last")
        if isinstance(layer, keras.layers.Dense):
            return ops.matmul(x if len(x.shape) == 2 else ops.reshape(x, (-1, x.shape[-1])), columns)
        *window, first, second = layer.kernel.shape
        options = {name: getattr(layer, name) for name in ("strides", "padding", "dilation_rate", "data_format")}
        if self._is_transposed:
            kernel = ops.swapaxes(ops.reshape(columns, (*window, second, first)), -1, -2)
            return ops.conv_transpose(x, kernel, output_padding=layer.output_padding, **options)
        convolve = ops.depthwise_conv if hasattr(layer, "depth_multiplier") else ops.conv
        if layer.padding == "causal":
            x, options["padding"] = ops.pad(x, layer._compute_causal_padding()), "valid"
        return convolve(x, ops.reshape(columns, layer.kernel.shape), **options)

    @staticmethod
    def _reshaped(result: Any, x: Any) -> Any:
        """With the leading axes of `x` again, if the product changed their number."""
        if len(result.shape) == len(x.shape):
            return result
        return ops.reshape(result, (-1, *ops.shape(x)[1:-1], result.shape[-1]))

    @property
    def _is_transposed(self) -> bool:
        return hasattr(self.layer, "output_padding")

    def compute_output_shape(self, x_shape: tuple[int | None, ...]) -> Any:
        return x_shape if self.layer is None else self.layer.compute_output_shape(x_shape)

    def get_config(self) -> dict[str, Any]:
        parts = {name: keras.saving.serialize_keras_object(getattr(self, name)) for name in ("layer", "norm")}
        return super().get_config() | parts | {"num_bits": self.num_bits}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "QuantizedLayer":
        return cls(**config | {name: keras.saving.deserialize_keras_object(config[name]) for name in ("layer", "norm")})


def _fake_quant(x: Any, low: Any, high: Any) -> tuple[Any, Any]:
    """With TensorFlow's own operator where that is the back end, so that any export to TFLite keeps the range."""
    return keras.quantizers.fake_quant_with_min_max_vars(x, low, high), (high - low) / _STEPS


def _rounded_weights(columns: Any, limit: int) -> tuple[Any, Any]:
    """To integers up to `limit`, with each column's scale."""
    scale = ops.stop_gradient(_clipping_point(ops.abs(columns), limit) / limit)
    return _straight_through(columns, ops.clip(ops.round(_steps(columns, scale)), -limit, limit) * scale), scale


def _rounded_bias(bias: Any, scale: Any, output_scale: Any) -> Any:
    """With the shift that `double_rounding` in quantization/weights.py explains, and takes out again."""
    rounded = ops.where(scale > _TINY, ops.round(_steps(bias, scale)) * scale, bias)
    if output_scale is not None:
        ratio = ops.maximum(_steps(scale, output_scale), _TINY)
        rounded += ops.where(ratio < 0.5, output_scale * ops.power(2.0, ops.floor(ops.log2(ratio))), 0.0)
    return _straight_through(bias, rounded)


def _clipping_point(magnitudes: Any, limit: int) -> Any:
    """For each column, the one of least squared error, by Newton's method as in OCTAV (Sakr et al., 2022).

    It is never over the largest magnitude. So that gets the last integer, and `quantize` finds the scale from it.
    """
    point = ops.mean(magnitudes, axis=0)
    for _ in range(_NEWTON_STEPS):
        is_clipped = ops.cast(magnitudes >= ops.minimum(point, ops.max(magnitudes, axis=0)), "float32")
        count = ops.sum(is_clipped + (1 - is_clipped) / (12 * limit**2), axis=0)
        point = ops.sum(magnitudes * is_clipped, axis=0) / count
    return point


def _steps(values: Any, scale: Any) -> Any:
    return values / ops.where(scale > _TINY, scale, 1.0)


def _straight_through(values: Any, rounded: Any) -> Any:
    """Exactly `rounded`, with the gradient of `values`."""
    return ops.stop_gradient(rounded) + (values - ops.stop_gradient(values))
