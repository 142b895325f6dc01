"""Make a float .tflite model from a TensorFlow, Keras or PyTorch one, and check it against its source."""

from fqtool.core.conversion.opdefs import register_custom_opdefs
from fqtool.core.conversion.pipeline import Conversion, convert
from fqtool.core.conversion.sources import is_source

__all__ = ["Conversion", "convert", "is_source", "register_custom_opdefs"]
