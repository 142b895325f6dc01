"""Integer forms of the operators that only make real numbers: CAST and ZEROS_LIKE."""

from fqtool.core.base.notes import Note
from fqtool.core.graph.dtypes import FLOAT32, INT8, INT16, INT32, INT64, UINT8, DType
from fqtool.core.graph.model import Quantization, Tensor
from fqtool.core.passes.rewriter import Replacement, Rewriter


def lower_casts(rewriter: Rewriter) -> list[Note]:
    """A bool selects 1 or 0, and an integer is a quantized number with a scale of 1."""
    for op in rewriter.find("CAST") if rewriter.fully_quantize else ():
        source, result = op.present[0], op.outputs[0]
        if result.dtype is not FLOAT32 or source.quantization or source.data is not None:
            continue
        new = Replacement(rewriter, result)
        if source.dtype is DType.BOOL:
            new.op("SELECT_V2", [source, 1.0, 0.0])
            rewriter.ranges[result.key] = (0.0, 1.0)
        elif stored := _as_quantized(rewriter, new, source, result):
            new.op("DEQUANTIZE", [stored])
        else:
            continue
        rewriter.replace(op, new, rewriter.compute(op))
    count = rewriter.finish()
    text = f"wrote {count} CAST to float as a choice of 1 or 0, or as integers with a scale of 1."
    return [Note(text)] if count else []


def _as_quantized(rewriter: Rewriter, new: Replacement, source: Tensor, result: Tensor) -> Tensor | None:
    low, high = rewriter.ranges.get(result.key, INT32.limits)
    if source.dtype in (INT32, INT64) and INT16.limits[0] <= low <= high <= INT16.limits[1]:
        for kind, limit in zip(("MAXIMUM", "MINIMUM"), INT16.limits, strict=True):  # Larger values saturate.
            source = new.op(kind, [source, source.dtype.numpy.type(limit)], dtype=source.dtype)
        source = new.op("CAST", [source], dtype=INT16)
    elif source.dtype not in (UINT8, INT8, INT16):
        return None
    elif source not in rewriter.graph.subgraphs[0].inputs or len(rewriter.links.consumers(source)) > 1:
        source = new.op("CAST", [source], dtype=source.dtype)  # The other operators take it to have no scale.
    source.quantization = Quantization.of(1.0)
    return source


def lower_zeros(rewriter: Rewriter) -> list[Note]:
    for op in rewriter.find("ZEROS_LIKE") if rewriter.fully_quantize else ():
        x, dtype = op.present[0], rewriter.compute(op)
        if x.dtype is FLOAT32 and not rewriter.can_run([op], dtype):
            new = Replacement(rewriter, op.outputs[0])
            new.op("FILL", [new.op("SHAPE", [x], shape=[len(x.shape)], dtype=INT32, outType=INT32.value), 0.0])
            rewriter.replace(op, new, dtype)
    count = rewriter.finish()
    return [Note(f"wrote {count} ZEROS_LIKE as FILL, which has an integer kernel.")] if count else []
