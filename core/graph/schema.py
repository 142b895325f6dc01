"""The flatbuffer bindings, and the names of their enumerations."""

import warnings
from typing import Any

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)  # Its notice about Python 3.10 is not the user's to act on here.
    from ai_edge_litert import schema_py_generated

schema: Any = schema_py_generated

IDENTIFIER = b"TFL3"
VERSION = 3


def _numbers(enumeration: type) -> dict[str, int]:
    return {name: value for name, value in vars(enumeration).items() if not name.startswith("_")}


OPERATOR_CODES = _numbers(schema.BuiltinOperator)
OPERATOR_KINDS = {code: name for name, code in OPERATOR_CODES.items()}
OPTION_TYPES = _numbers(schema.BuiltinOptions)
OPTION_2_TYPES = _numbers(schema.BuiltinOptions2)
SAME_PADDING, VALID_PADDING = schema.Padding.SAME, schema.Padding.VALID
