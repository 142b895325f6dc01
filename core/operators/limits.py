"""Conditions on an operator's shapes, options and constants, for the table and the targets to name."""

import math

import numpy as np

from fqtool.core.graph.dtypes import FLOAT32, INT8, INT16, INT64, DType
from fqtool.core.graph.model import Operator
from fqtool.core.operators.spec import Obstacle

_TANH = 4
_LSTM_EXTRAS = (9, 10, 11, 16, 17, 20, 21, 22, 23)  # The peephole, projection and layer normalisation inputs.
_LONGEST_SUM = {INT8: 2**23, INT16: 2**16}


def plain_lstm(op: Operator, dtype: DType) -> str | None:
    if len(op.inputs) < 20 or any(map(op.input, _LSTM_EXTRAS)):
        return "the ranges inside an LSTM with peepholes, a projection or layer normalisation cannot be observed"
    if op.option("fusedActivationFunction") != _TANH or op.option("diagonalRecurrentTensors"):
        return "the integer LSTM has only tanh for its activation, and only full recurrent matrices"
    return constant(*range(1, 9), *range(12, 16))(op, dtype)


def plain_svdf(op: Operator, dtype: DType) -> str | None:
    if op.option("fusedActivationFunction") != 1:
        return "the integer SVDF has only ReLU for its activation"
    return constant(1, 2, 3)(op, dtype)


def distinct_indices(op: Operator, dtype: DType) -> str | None:
    indices = op.present[0].data
    rows = None if indices is None else indices.reshape(-1, *indices.shape[-1:])
    if rows is None or len(np.unique(rows, axis=0)) < len(rows):
        return "its indices may repeat, and the integer kernel's sums wrap around"
    return None


def short_sums(op: Operator, dtype: DType) -> str | None:
    window = op.option("filterWidth") * op.option("filterHeight")
    terms = window or math.prod(op.present[0].shape) // max(math.prod(op.outputs[0].shape), 1)
    if terms > _LONGEST_SUM.get(dtype, math.inf):
        return f"a sum of {terms} {dtype} values overflows the kernel's 32 bits"
    return None


def narrow_weights(op: Operator, dtype: DType) -> str | None:
    """For a layer whose weights may be computed: they would be int16 like any other activation."""
    weights = op.input(1)
    if dtype is INT16 and weights and weights.data is None and weights.dtype is FLOAT32:
        return "its weights are computed while the model runs, and the int16 kernel needs them in int8"
    return None


def rank(most: int) -> Obstacle:
    def check(op: Operator, dtype: DType) -> str | None:
        return f"the kernel takes at most {most} axes" if _rank(op) > most else None

    return check


def output_rank(least: int, most: int) -> Obstacle:
    def check(op: Operator, dtype: DType) -> str | None:
        fits = not op.outputs[0].shape or least <= len(op.outputs[0].shape) <= most  # No shape may mean unknown.
        return None if fits else f"the kernel takes outputs of {least} to {most} axes"

    return check


def broadcast_rank(most: int) -> Obstacle:
    def check(op: Operator, dtype: DType) -> str | None:
        broadcasts = len({tensor.shape for tensor in op.present}) > 1
        return f"the kernel broadcasts over at most {most} axes" if broadcasts and _rank(op) > most else None

    return check


def constant(*positions: int) -> Obstacle:
    def check(op: Operator, dtype: DType) -> str | None:
        computed = [n for n in positions if (tensor := op.input(n)) and tensor.data is None]
        return f"its input {computed[0]} must be a constant" if computed else None

    return check


def without_options(*names: str) -> Obstacle:
    def check(op: Operator, dtype: DType) -> str | None:
        return next((f"the kernel lacks the option {name}" for name in names if op.option(name)), None)

    return check


def most_inputs(most: int) -> Obstacle:
    return lambda op, dtype: f"the kernel takes at most {most} inputs" if len(op.inputs) > most else None


def int32_indices(op: Operator, dtype: DType) -> str | None:
    wide = op.present[0].dtype is not INT64 and any(t.dtype is INT64 for t in (*op.present, *op.outputs))
    return "the kernel takes indices in int32, not int64" if wide else None


def standard_lstm(op: Operator, dtype: DType) -> str | None:
    if any(map(op.input, _LSTM_EXTRAS)) or not op.input(1) or op.option("fusedActivationFunction") != _TANH:
        return "the kernel has only the standard LSTM: four gates and tanh, with nothing added"
    return None


def stated_multiplier(op: Operator, dtype: DType) -> str | None:
    data, weights, *_ = op.present
    wrong = dtype is not FLOAT32 and op.option("depthMultiplier") * math.prod(data.shape[3:]) != weights.shape[-1]
    return "its depth multiplier does not match its shapes" if wrong else None


def _rank(op: Operator) -> int:
    return max((len(tensor.shape) for tensor in (*op.present, *op.outputs)), default=0)
