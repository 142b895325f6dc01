from fqtool.core.kernels.reference import (
    dequantize as dequantize,
    error_sums as error_sums,
    gradient as gradient,
    histogram as histogram,
    min_max as min_max,
    moments as moments,
    quantize as quantize,
    ranges as ranges,
    simulate as simulate,
    stored_errors as stored_errors,
)

def instruction_sets() -> tuple[str, ...]: ...
def configure(instruction_set: str, threads: int, /) -> None: ...
