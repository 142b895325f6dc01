"""Quantization-aware training for Keras 3. The modules in here import Keras; this file does not."""

from importlib import import_module
from types import ModuleType


def has_fake_quant(keras: ModuleType) -> bool:
    """Whether this Keras is new enough."""
    return hasattr(getattr(keras, "quantizers", None), "fake_quant_with_min_max_vars")


def register_layers(keras: ModuleType) -> None:
    """Let `keras.saving.load_model` find them. It imports no package by itself."""
    if has_fake_quant(keras):
        import_module("fqtool.core.training.keras.layers")
