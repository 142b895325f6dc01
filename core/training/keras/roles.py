"""What TFLite's integer kernel for each Keras layer or operation does to scales."""

import re
from enum import Enum, auto
from typing import Any, Final

import keras

from fqtool.core.base.intervals import Interval
from fqtool.core.graph.dtypes import INT8
from fqtool.core.graph.params import QuantParams
from fqtool.core.operators.table import OPERATORS


class Role(Enum):
    WEIGHTS = auto()  # It takes a batch normalisation, a gain and an offset into its weights, and fuses a ReLU.
    ARITHMETIC = auto()  # It fuses a ReLU.
    RELU = auto()
    FUNCTION = auto()  # Its output has a range of its own, as have those above.
    FIXED = auto()  # The kernel fixes its output's range.
    AVERAGES = auto()  # It rounds its output to its input's scale.
    MOVES = auto()  # Its inputs and outputs share a scale, and it rounds nothing.
    IDENTITY = auto()  # It does nothing in inference.
    UNKNOWN = auto()  # It is left to calibration.


_KINDS: Final = {
    Role.WEIGHTS: "conv convtranspose depthwiseconv dense batchnormalization",
    Role.ARITHMETIC: "add subtract multiply rescaling",
    Role.RELU: "relu relu6",
    Role.FUNCTION: "hardsilu leakyrelu globalaveragepooling mean",
    Role.FIXED: "sigmoid softmax tanh",
    Role.AVERAGES: "averagepool averagepooling bilinearupsampling",
    Role.MOVES: (
        "concatenate cropping expanddims flatten getitem globalmaxpooling maxpool maxpooling nearestupsampling "
        "permute repeatvector reshape split squeeze transpose zeropadding"
    ),
    Role.IDENTITY: (
        "activityregularization alphadropout dropout gaussiandropout gaussiannoise identity linear spatialdropout"
    ),
}
_ROLES: Final = {kind: role for role, kinds in _KINDS.items() for kind in kinds.split()}
_KERNELS: Final = {"sigmoid": "LOGISTIC", "softmax": "SOFTMAX", "tanh": "TANH"}


def kind_of(operation: Any) -> str:
    """One word for a layer, an activation and an operation that compute the same. Empty for the user's own code."""
    layers = keras.layers
    source = operation.activation if type(operation) is layers.Activation else type(operation)
    if not getattr(source, "__module__", "").startswith("keras.") or not hasattr(source, "__name__"):
        return ""
    if getattr(operation, "data_format", None) == "channels_first" and source is not layers.Flatten:
        return ""
    if getattr(operation, "lora_enabled", False) or getattr(operation, "quantization_mode", None):
        return ""
    if source is layers.ReLU:
        form = bool(operation.negative_slope), operation.max_value, operation.threshold
        return {(False, None, 0): "relu", (False, 6, 0): "relu6", (True, None, 0): "leakyrelu"}.get(form, "")
    name = re.sub(r"[12]D|_", "", source.__name__).lower()
    return f"{getattr(operation, 'interpolation', 'nearest')}{name}" if name == "upsampling" else name


def role_of(operation: Any, inputs: list[Any], constants: list[Any]) -> Role:
    """Of a call on these tensors, with these other positional arguments."""
    kind = kind_of(operation)
    role = Role.IDENTITY if kind.startswith("random") and kind != "randomcrop" else _ROLES.get(kind, Role.UNKNOWN)
    if not takes_plain_floats(operation, inputs) or (role is Role.WEIGHTS and not isinstance(operation, keras.Layer)):
        return Role.UNKNOWN
    if kind == "batchnormalization" and operation.axis not in (-1, len(inputs[0].shape) - 1):
        return Role.UNKNOWN
    if role is Role.ARITHMETIC and (constants or (kind == "rescaling" and not is_scalar_rescaling(operation))):
        return Role.UNKNOWN  # The one scale of an array of constants is the quantizer's choice.
    return role


def takes_plain_floats(operation: Any, inputs: list[Any]) -> bool:
    """An operation from keras.ops drops its input's mask, which a layer in its place would pass on."""
    drops_mask = not isinstance(operation, keras.Layer) and any(
        getattr(x, "_keras_mask", None) is not None for x in inputs
    )
    return not drops_mask and all(each.dtype == "float32" for each in inputs)


def is_scalar_rescaling(operation: Any) -> bool:
    is_rescaling = type(operation) is keras.layers.Rescaling
    return is_rescaling and all(isinstance(each, int | float) for each in (operation.scale, operation.offset))


def fixed_range(operation: Any) -> Interval:
    return QuantParams(INT8, *OPERATORS[_KERNELS[kind_of(operation)]].fixed[INT8]).interval
