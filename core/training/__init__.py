"""Rewrite a TensorFlow graph so that it trains with the rounding that it will meet when quantized."""

from fqtool.core.training.pipeline import quantize_training

__all__ = ["quantize_training"]
