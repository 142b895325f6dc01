"""What a diagnosis reports. docs/verify.md explains each cause."""

from dataclasses import dataclass

from fqtool.core.base.choices import Choice


class Cause(Choice):
    """The values are stored in reports, so they never change."""

    ACCUMULATED_ERROR = "accumulated-error"
    CHANGED_WEIGHTS = "changed-weights"
    CLIPPED_RANGE = "clipped-range"
    COARSE_ACTIVATIONS = "coarse-activations"
    COARSE_WEIGHTS = "coarse-weights"
    DATA_MISMATCH = "data-mismatch"
    DEVICE_MISMATCH = "device-mismatch"
    DRIFT = "drift"
    FIXED_RANGE = "fixed-range"
    FLOAT_OPERATORS = "float-operators"
    KERNEL_ERROR = "kernel-error"
    OTHER_ENCODING = "other-encoding"
    OUTLIER_RANGE = "outlier-range"
    OUTPUT_OUTLIERS = "output-outliers"
    SATURATED_BIAS = "saturated-bias"
    SCALE_MISMATCH = "scale-mismatch"
    SENTINEL_RANGE = "sentinel-range"
    SHARED_SCALE = "shared-scale"
    SMALL_VALUES_LOST = "small-values-lost"
    UNEVEN_CHANNELS = "uneven-channels"
    WRONG_BIAS = "wrong-bias"
    WRONG_SCALE = "wrong-scale"


@dataclass(frozen=True)
class Finding:
    """Where error starts and why. `flags` are for `fqtool quantize`, one argument each."""

    tensor: str
    op: str
    cause: str  # The value of a Cause.
    severity: str  # "error" explains a failed gate, "warning" a weak result, and "info" asks for nothing.
    evidence: str
    advice: str
    flags: tuple[str, ...] = ()
    fallback_flags: tuple[str, ...] = ()  # To try if those are not enough.
    effect_db: float | None = None  # The outputs' SQNR if this operator alone were quantized.
