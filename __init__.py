"""Quantize TFLite (LiteRT) models and prove that they still compute the right thing.

The names here, and `fqtool.verify.testing.assert_verified`, are the whole public API.
"""

from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Each is imported when first used, so that `fqtool --help` stays quick.
_EXPORTS = {
    "core.calibration.pipeline": ("Calibration", "calibrate"),
    "core.conversion": ("Conversion", "convert", "register_custom_opdefs"),
    "core.base.errors": ("BudgetError", "InputError"),
    "core.inspection": ("Inspection", "inspect_model"),
    "core.kernels.fake_quant": (
        "fake_quant_with_min_max_args",
        "fake_quant_with_min_max_args_gradient",
        "fake_quant_with_min_max_vars",
        "fake_quant_with_min_max_vars_gradient",
        "fake_quant_with_min_max_vars_per_channel",
        "fake_quant_with_min_max_vars_per_channel_gradient",
    ),
    "core.kernels.quantize_dequantize": ("quantize_and_dequantize_v2", "quantize_and_dequantize_v2_gradient"),
    "core.base.notes": ("Note",),
    "core.operators.listing": ("supported_ops",),
    "core.sparsity.pipeline": ("Sparsified", "sparsify"),
    "core.training": ("quantize_training",),
    "verify.pipeline": ("verify_models",),
    "core.pipeline": ("Quantized", "quantize"),
    "verify.reports.report": ("Report",),
}

if TYPE_CHECKING:
    from fqtool.core.base.errors import BudgetError as BudgetError, InputError as InputError
    from fqtool.core.base.notes import Note as Note
    from fqtool.core.calibration.pipeline import Calibration as Calibration, calibrate as calibrate
    from fqtool.core.conversion import (
        Conversion as Conversion,
        convert as convert,
        register_custom_opdefs as register_custom_opdefs,
    )
    from fqtool.core.inspection import Inspection as Inspection, inspect_model as inspect_model
    from fqtool.core.kernels.fake_quant import (
        fake_quant_with_min_max_args as fake_quant_with_min_max_args,
        fake_quant_with_min_max_args_gradient as fake_quant_with_min_max_args_gradient,
        fake_quant_with_min_max_vars as fake_quant_with_min_max_vars,
        fake_quant_with_min_max_vars_gradient as fake_quant_with_min_max_vars_gradient,
        fake_quant_with_min_max_vars_per_channel as fake_quant_with_min_max_vars_per_channel,
        fake_quant_with_min_max_vars_per_channel_gradient as fake_quant_with_min_max_vars_per_channel_gradient,
    )
    from fqtool.core.kernels.quantize_dequantize import (
        quantize_and_dequantize_v2 as quantize_and_dequantize_v2,
        quantize_and_dequantize_v2_gradient as quantize_and_dequantize_v2_gradient,
    )
    from fqtool.core.operators.listing import supported_ops as supported_ops
    from fqtool.core.pipeline import Quantized as Quantized, quantize as quantize
    from fqtool.core.sparsity.pipeline import Sparsified as Sparsified, sparsify as sparsify
    from fqtool.core.training import quantize_training as quantize_training
    from fqtool.verify.pipeline import verify_models as verify_models
    from fqtool.verify.reports.report import Report as Report
else:
    __all__ = sorted(name for names in _EXPORTS.values() for name in names)

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name == "verify":
            return import_module("fqtool.verify")
        for module, names in _EXPORTS.items():
            if name in names:
                globals()[name] = getattr(import_module(f"fqtool.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'fqtool' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "verify", "__version__"]
