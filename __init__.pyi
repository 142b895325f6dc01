from . import verify as verify
from .core.base.errors import BudgetError as BudgetError, InputError as InputError
from .core.base.notes import Note as Note
from .core.calibration.pipeline import Calibration as Calibration, calibrate as calibrate
from .core.conversion import (
    Conversion as Conversion,
    convert as convert,
    register_custom_opdefs as register_custom_opdefs,
)
from .core.export.pipeline import Exported as Exported, export as export
from .core.inspection import Inspection as Inspection, inspect_model as inspect_model
from .core.kernels.fake_quant import (
    fake_quant_with_min_max_args as fake_quant_with_min_max_args,
    fake_quant_with_min_max_args_gradient as fake_quant_with_min_max_args_gradient,
    fake_quant_with_min_max_vars as fake_quant_with_min_max_vars,
    fake_quant_with_min_max_vars_gradient as fake_quant_with_min_max_vars_gradient,
    fake_quant_with_min_max_vars_per_channel as fake_quant_with_min_max_vars_per_channel,
    fake_quant_with_min_max_vars_per_channel_gradient as fake_quant_with_min_max_vars_per_channel_gradient,
)
from .core.kernels.quantize_dequantize import (
    quantize_and_dequantize_v2 as quantize_and_dequantize_v2,
    quantize_and_dequantize_v2_gradient as quantize_and_dequantize_v2_gradient,
)
from .core.operators.listing import supported_ops as supported_ops
from .core.pipeline import Quantized as Quantized, quantize as quantize
from .core.sparsity.pipeline import Sparsified as Sparsified, sparsify as sparsify
from .core.training import quantize_training as quantize_training
from .verify.pipeline import verify_models as verify_models
from .verify.project import verify_project as verify_project
from .verify.reports.report import ProjectReport as ProjectReport, Report as Report
from .verify.tradeoff.formats import Comparison as Comparison
from .verify.tradeoff.pipeline import compare as compare

__version__: str
