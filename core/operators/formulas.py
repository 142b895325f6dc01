"""What each elementwise operator computes, in NumPy. The tests hold every formula to the interpreter."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Final

import numpy as np

from fqtool.core.graph.model import Array

_erf = np.vectorize(math.erf, otypes=[float])


def _gelu(x: Array, approximate: float) -> Any:
    inner = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)) if approximate else _erf(x / math.sqrt(2))
    return x * (1 + inner) / 2


OPTION_OPERANDS: Final = {"LEAKY_RELU": "alpha", "GELU": "approximate"}
"""The option that a formula takes after the operator's inputs."""

FORMULAS: Final[Mapping[str, Callable[..., Any]]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": np.divide,
    "POW": np.power,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "SQUARED_DIFFERENCE": lambda a, b: np.square(a - b),
    "SQUARE": np.square,
    "SQRT": np.sqrt,
    "ABS": np.abs,
    "NEG": np.negative,
    "SIGN": np.sign,
    "EXP": np.exp,
    "LOG": np.log,
    "TANH": np.tanh,
    "LOGISTIC": lambda x: 1 / (1 + np.exp(-x)),
    "RELU": lambda x: np.maximum(x, 0),
    "RELU6": lambda x: np.clip(x, 0, 6),
    "RELU_N1_TO_1": lambda x: np.clip(x, -1, 1),
    "RELU_0_TO_1": lambda x: np.clip(x, 0, 1),
    "LEAKY_RELU": lambda x, alpha: np.where(x > 0, x, alpha * x),
    "ELU": lambda x: np.where(x > 0, x, np.expm1(x)),
    "HARD_SWISH": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "GELU": _gelu,
    "EQUAL": np.equal,
    "NOT_EQUAL": np.not_equal,
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "LOGICAL_AND": np.logical_and,
    "LOGICAL_OR": np.logical_or,
    "LOGICAL_NOT": np.logical_not,
    "SELECT": np.where,
    "SELECT_V2": np.where,
    "CAST": lambda x: x,  # Only from bool to float32.
}
