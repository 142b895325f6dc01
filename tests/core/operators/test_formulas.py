import numpy as np
import pytest

from fqtool.core.graph.dtypes import FLOAT32, DType
from fqtool.core.operators.formulas import FORMULAS, OPTION_OPERANDS
from support.models import Net
from support.oracle import interpret

BOOL = DType.BOOL
ARITHMETIC = ("ADD", "SUB", "MUL", "DIV", "POW", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE")
COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
TYPES = {  # Of the inputs and the output.
    **dict.fromkeys(ARITHMETIC, (FLOAT32, FLOAT32, FLOAT32)),
    **dict.fromkeys(COMPARISONS, (FLOAT32, FLOAT32, BOOL)),
    **dict.fromkeys(["LOGICAL_AND", "LOGICAL_OR"], (BOOL, BOOL, BOOL)),
    **dict.fromkeys(["SELECT", "SELECT_V2"], (BOOL, FLOAT32, FLOAT32, FLOAT32)),
    "LOGICAL_NOT": (BOOL, BOOL),
    "CAST": (BOOL, FLOAT32),
}
OPTIONS = {"LEAKY_RELU": [0.2, 1.7], "GELU": [False, True]}


@pytest.mark.parametrize(("kind", "option"), [(kind, each) for kind in FORMULAS for each in OPTIONS.get(kind, [None])])
def test_the_formula_is_what_the_interpreter_computes(kind, option):
    net, (*inputs, output) = Net(), TYPES.get(kind, (FLOAT32, FLOAT32))
    values = {} if option is None else {OPTION_OPERANDS[kind]: option}
    table = f"{kind.title().replace('_', '')}Options" if values or kind in ARITHMETIC[:4] else None
    operands = [net.input(f"x{n}", 400, dtype=dtype) for n, dtype in enumerate(inputs)]
    model = net.model(net.op(kind, operands, options=table, name="y", dtype=output, **values))
    # Quarters, so that ties occur.
    rows = [net.rng.integers(-32, 33, (1, 400)) / 4 if each is FLOAT32 else net.random(1, 400) > 0 for each in inputs]
    with np.errstate(all="ignore"):
        expected = np.asarray(FORMULAS[kind](*rows, *values.values()), np.float64)
    actual = interpret(model, {x.name: row for x, row in zip(operands, rows, strict=True)}, xnnpack=False)["y"]
    defined = np.isfinite(expected)
    np.testing.assert_allclose(actual[defined], expected[defined], rtol=1e-5, atol=2e-6)
