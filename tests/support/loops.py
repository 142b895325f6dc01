"""Models with control flow and with state."""

import numpy as np

from fqtool.core.graph.dtypes import DType
from fqtool.core.graph.edit import new_options
from fqtool.core.graph.model import Operator, Tensor
from support.models import Net


def counting_loop(turns=3, step=1):
    """y = x * 2 ** turns, by a WHILE whose body writes "doubled". With a step of 0 it never ends."""
    main, condition, body = Net(), Net(prefix="condition/"), Net(prefix="body/")
    (tested, _), (count, value) = (
        (net.input(f"{net.prefix}count", dtype=DType.INT32), net.input(f"{net.prefix}value", 1, 4))
        for net in (condition, body)
    )
    goes_on = condition.op("LESS", [tested, turns], dtype=DType.BOOL)
    results = body.op("ADD", [count, step], dtype=DType.INT32), body.add(value, value, name="doubled")
    outputs = [Tensor("turns", DType.INT32, ()), Tensor("y", DType.FLOAT32, (1, 4))]
    options = new_options("WhileOptions", condSubgraphIndex=1, bodySubgraphIndex=2)
    main.operators.append(Operator("WHILE", [main.constant(0), main.input("x", 1, 4)], outputs, options))
    return main.graph(outputs[1], callees=[condition.subgraph(goes_on), body.subgraph(*results)])


def branches():
    """y = 2x where the sum of x is positive, else x * x. The branches write "doubled" and "squared"."""
    main, first, second = Net(), Net(prefix="then/"), Net(prefix="else/")
    x, a, b = (net.input(f"{net.prefix}x", 1, 4) for net in (main, first, second))
    positive = main.op("GREATER", [main.mean(x, 1), 0.0], dtype=DType.BOOL)
    y = main.op("IF", [positive, x], x.shape, "IfOptions", "y", thenSubgraphIndex=1, elseSubgraphIndex=2)
    callees = [first.subgraph(first.add(a, a, name="doubled")), second.subgraph(second.mul(b, b, name="squared"))]
    return main.graph(y, callees=callees)


def recurrent():
    """y = x + the y of the run before."""
    net, eye = Net(), np.eye(4, dtype=np.float32)
    state = Tensor("state", DType.FLOAT32, (1, 4), is_variable=True)
    return net.graph(net.op("RNN", [net.input("x", 1, 4), eye, eye, [0.0] * 4, state], None, "RNNOptions", "y"))
