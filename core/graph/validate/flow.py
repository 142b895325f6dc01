"""Check the dataflow: each tensor is written once, before it is read, and no subgraph is recursive."""

import math

from fqtool.core.graph.model import Graph, Operator, Subgraph, Tensor
from fqtool.core.graph.validate.limits import CALLED_OPERATORS, NESTING, DamageError
from fqtool.core.graph.validate.tensors import UNSIZED
from fqtool.core.graph.vela import ETHOS_U

_CALLEE_LISTS = ("branchSubgraphIndices", "calledComputations")


def check_flow(graph: Graph) -> None:
    if not graph.subgraphs:
        raise DamageError("it has no subgraph")
    if len({signature.key for signature in graph.signatures}) < len(graph.signatures):
        raise DamageError("two signatures have the same name")
    for subgraph in graph.subgraphs:
        _check_order(subgraph)
    _check_nesting(graph, [[n for op in each.operators for n in _callees(graph, op)] for each in graph.subgraphs])


def _check_order(subgraph: Subgraph) -> None:
    written: set[Tensor] = set()

    def write(tensor: Tensor) -> None:
        if tensor.data is not None or (tensor in written and not tensor.is_variable):
            raise DamageError(f'tensor "{tensor.name}" is given a value twice')
        written.add(tensor)

    def read(tensor: Tensor) -> None:
        if tensor in written or tensor.data is not None or tensor.is_variable:
            return
        if math.prod(tensor.shape) and tensor.dtype not in UNSIZED:  # An empty constant has no data either.
            raise DamageError(f'tensor "{tensor.name}" is read before anything gives it a value')
        written.add(tensor)

    for tensor in subgraph.inputs:
        write(tensor)
    for op in subgraph.operators:
        # Old converters leave a RESHAPE's second input without data, and put the shape in its options.
        inputs = op.present[:1] if op.kind == "RESHAPE" and op.options else op.present
        for tensor in () if op.custom_code == ETHOS_U else inputs:  # The NPU's scratch memory is among its inputs.
            read(tensor)
        for tensor in op.outputs:
            write(tensor)
    for tensor in subgraph.outputs:
        read(tensor)


def _callees(graph: Graph, op: Operator) -> list[int]:
    """The subgraphs that an operator runs, which must exist and take what it gives them."""
    options = vars(op.options) if op.options else {}
    numbers = [value for name, value in options.items() if name.endswith("SubgraphIndex")]
    numbers += [int(number) for name in _CALLEE_LISTS if options.get(name) is not None for number in options[name]]
    if not all(0 <= number < len(graph.subgraphs) for number in numbers):
        raise DamageError(f'the {op.label} of "{op.key}" calls a subgraph that does not exist')
    given, taken = len(op.inputs), len(op.outputs)
    wanted = {
        "WHILE": [(given, 1), (taken, given)],
        "IF": [(given - 1, taken)] * 2,
        "CALL_ONCE": [(0, 0)],
        "STABLEHLO_COMPOSITE": [(given, taken)],
    }.get(op.kind)
    ports = [(len(graph.subgraphs[n].inputs), len(graph.subgraphs[n].outputs)) for n in numbers]
    if wanted and (ports != wanted or (op.kind == "WHILE" and given != taken)):
        raise DamageError(f'the {op.label} of "{op.key}" and its subgraphs differ in their inputs or outputs')
    return numbers


def _check_nesting(graph: Graph, calls: list[list[int]]) -> None:
    known: dict[int, tuple[int, int]] = {}

    def measure(number: int, callers: tuple[int, ...]) -> tuple[int, int]:
        """A subgraph's nesting depth, and its operator count with all calls inlined."""
        if number in callers:
            raise DamageError(f"subgraph {number} calls itself")
        NESTING.check(len(callers) + 1)
        if number not in known:
            inner = [measure(callee, (*callers, number)) for callee in calls[number]]
            depth = 1 + max((levels for levels, _ in inner), default=0)
            known[number] = depth, len(graph.subgraphs[number].operators) + sum(count for _, count in inner)
            NESTING.check(depth)
            CALLED_OPERATORS.check(known[number][1])
        return known[number]

    for number in range(len(calls)):
        measure(number, ())
