"""log_softmax(x) = x - max(x) + log(max(softmax(x))), whose result has a range of its own."""

import math

from fqtool.core.base.notes import Note
from fqtool.core.operators.roles import exceeds_fixed_range, spec_of
from fqtool.core.passes.rewriter import Replacement, Rewriter, dynamic_shape


def stable_log_softmax(rewriter: Rewriter) -> list[Note]:
    """For results under the fixed range of the int8 kernel, and for int16, which has no kernel."""
    for op in rewriter.find("LOG_SOFTMAX"):
        x, result, dtype = op.present[0], op.outputs[0], rewriter.compute(op)
        given, wanted = rewriter.ranges.get(x.key), rewriter.ranges.get(result.key)
        if not given or not wanted or not x.shape:
            continue
        if dtype in spec_of(op).fixed and not rewriter.may_widen and not exceeds_fixed_range(op, dtype, wanted):
            continue
        new, axes, classes = Replacement(rewriter, result), [len(x.shape) - 1], max(x.shape[-1], 2)
        row = (*dynamic_shape(x)[:-1], 1)
        peak = new.op("REDUCE_MAX", [x, axes], given, row, keepDims=True)
        shares = new.op("SOFTMAX", [x], (0.0, 1.0), beta=1.0)
        largest = new.op("REDUCE_MAX", [shares, axes], (1 / classes, 1.0), row, keepDims=True)
        logarithm = new.op("LOG", [largest], (-math.log(classes), 0.0), row)
        new.op("ADD", [new.op("SUB", [x, peak], (wanted[0], 0.0)), logarithm])
        rewriter.replace(op, new, dtype)
    count = rewriter.finish()
    text = f"wrote {count} LOG_SOFTMAX around SOFTMAX and LOG, since its own kernel is int8 only and ends at -16."
    return [Note(text)] if count else []
