"""How long one run of a model with a loop may take before it is taken to be endless."""

import math
import os
from collections.abc import Sequence

from fqtool.core.base.errors import InputError
from fqtool.core.graph.model import Array, Graph, Operator

TIMEOUT_VARIABLE = "FQTOOL_TIMEOUT"
_MIN_SECONDS = 5.0
_MIN_ITERATIONS = 1000  # Allowed for every loop. A loop over a sequence gets one per element if that is more.
_OPS_PER_SECOND = 1e8  # Multiplications, on the slowest kernels of a slow machine.
_OPERATOR_OVERHEAD = 500


class InvokeTimeout:
    """Grows with the work that the model declares, so that a large model is never mistaken for one that hangs."""

    def __init__(self, graph: Graph) -> None:
        self._given = _given_seconds()
        self._estimated_ops = sum(map(_estimated_ops, graph.operators()))
        self._declared = max((math.prod(t.shape) for t in graph.subgraphs[0].inputs), default=1) or 1

    def seconds(self, inputs: Sequence[Array]) -> float:
        if self._given is not None:
            return self._given or math.inf
        iterations = max([_MIN_ITERATIONS, *(size for value in inputs for size in value.shape)])
        growth = max([1.0, *(value.size / self._declared for value in inputs)])  # Along dynamic axes.
        return _MIN_SECONDS + self._estimated_ops * iterations * growth / _OPS_PER_SECOND


def _estimated_ops(op: Operator) -> int:
    """About the multiplications of a layer, and at least the values that any operator reads and writes."""
    read = [math.prod(tensor.shape) for tensor in op.present]
    rows = max((math.prod(tensor.shape[:-1]) for tensor in op.outputs), default=1)
    multiplies = "CONV" in op.kind or op.kind in ("FULLY_CONNECTED", "BATCH_MATMUL", "UNIDIRECTIONAL_SEQUENCE_LSTM")
    written = sum(math.prod(tensor.shape) for tensor in op.outputs)
    return _OPERATOR_OVERHEAD + sum(read) + written + (rows * sum(read[1:]) if multiplies else 0)


def _given_seconds() -> float | None:
    if not (given := os.environ.get(TIMEOUT_VARIABLE)):
        return None
    if not given.replace(".", "", 1).isdecimal():
        raise InputError(f'{TIMEOUT_VARIABLE} is "{given}". Set it to a number of seconds, or to 0 for no limit.')
    return float(given)
