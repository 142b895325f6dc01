"""Rewrite a Keras model or a TensorFlow graph for quantization-aware training (QAT)."""

from fqtool.core.training.pipeline import quantize_training

__all__ = ["quantize_training"]
