"""Copies of the reference in which operators read the quantized model's values in place of their own."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from fqtool.core.graph.dtypes import FLOAT32, INT8, UINT8
from fqtool.core.graph.edit import new_options
from fqtool.core.graph.links import upstream
from fqtool.core.graph.model import Array, Operator, Subgraph, Tensor
from fqtool.core.graph.value_graph import CONVERSIONS
from fqtool.core.operators.roles import spec_of
from fqtool.core.runtime.pieces import with_subgraphs
from fqtool.core.runtime.program import Program, Runner, Runtime
from fqtool.verify.compare.pairs import Pairing, TensorPair

LARGE = 1 << 14  # Values in a tensor.

Shapes = Mapping[Tensor, tuple[int, ...]]


class Rewiring:
    """Cuts edges of the reference, and remembers which pair feeds each input that this makes."""

    def __init__(self, pairing: Pairing, choose: Callable[[TensorPair], TensorPair | None], shapes: Shapes) -> None:
        self._pairing, self._choose, self._shapes = pairing, choose, shapes
        self._inputs: dict[tuple[Tensor, TensorPair], Tensor] = {}
        self.feeds: dict[Tensor, TensorPair] = {}

    def operator(self, op: Operator) -> Operator:
        if op.kind in CONVERSIONS:
            return op
        return replace(op, inputs=[t and self.tensor(t, self._pairing.read_by(op, t)) for t in op.inputs])

    def tensor(self, tensor: Tensor, offered: TensorPair | None) -> Tensor:
        if (pair := offered and self._choose(offered)) is None:
            return tensor
        if (tensor, pair) not in self._inputs:
            # The stored shapes of a dynamic model need not fit each other, so those of a real run are used.
            fed = replace(tensor, name=f"{tensor.name}/fed", shape=self._shapes.get(pair.reference, tensor.shape))
            self._inputs[tensor, pair], self.feeds[fed] = fed, pair
        return self._inputs[tensor, pair]

    def subgraph(self, operators: list[Operator], outputs: list[Tensor], inputs: list[Tensor]) -> Subgraph:
        """What computes `outputs`. Its inputs are those of `inputs` and of the feeds that it reads."""
        needed = upstream(Subgraph("", [], [], operators), outputs)
        read = {*outputs, *(tensor for op in needed for tensor in op.present)}
        return Subgraph("rewired", [t for t in [*inputs, *self.feeds] if t in read], outputs, needed)


class DequantizedValues(Mapping[TensorPair, Array]):
    """The quantized model's values in the source's units. Each is made when asked for, while the cache can hold it."""

    def __init__(self, stored: dict[TensorPair, Array]) -> None:
        self.stored = stored

    def __getitem__(self, pair: TensorPair) -> Array:
        return pair.actual(self.stored[pair])

    def __contains__(self, pair: object) -> bool:
        return pair in self.stored

    def __iter__(self) -> Iterator[TensorPair]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)


@dataclass(frozen=True)
class _IsolatedSubgraph:
    feeds: list[tuple[TensorPair, bool]]  # Each with whether it is fed as it is stored.
    results: list[TensorPair]


class IsolatedLayers:
    """Runs each operator of the reference on the inputs that its quantized counterpart got, for per-layer errors."""

    def __init__(
        self,
        pairing: Pairing,
        wanted: Mapping[int, list[TensorPair]],
        runtime: Runtime,
        shapes: Shapes,
        unrounded_inputs: bool,
    ) -> None:
        """`wanted` has the pairs to compute, by subgraph."""

        def choose(pair: TensorPair) -> TensorPair:
            return pair.parent if pair.parent and pair.is_input and unrounded_inputs else pair

        self._isolated: dict[int, _IsolatedSubgraph] = {}
        graph, subgraphs = pairing.reference.graph, {}
        for number, pairs in wanted.items():
            rewiring = Rewiring(pairing, choose, shapes)
            operators, unknown = [], set(graph.subgraphs[number].inputs)
            for op in map(rewiring.operator, graph.subgraphs[number].operators):
                if _runs_alone(op) and unknown.isdisjoint(op.present):
                    operators.append(op)
                else:
                    unknown.update(op.outputs)
            if results := [each for each in pairs if each.listed and not each.parent and each.reference not in unknown]:
                subgraph = subgraphs[number] = rewiring.subgraph(operators, [each.reference for each in results], [])
                self._isolated[number] = _IsolatedSubgraph(_decode_inside(subgraph, rewiring.feeds), results)
        self._graph, self._runtime = with_subgraphs(graph, subgraphs) if subgraphs else None, runtime
        self.feeds = [pair for each in self._isolated.values() for pair, _ in each.feeds]

    def program(self) -> Program | None:
        return Program(self._graph, self._runtime) if self._graph else None

    def run(self, runner: Runner, subgraph: int, actual: DequantizedValues) -> dict[TensorPair, Array]:
        """Arrays in the source's units, which the next run overwrites."""
        layers = self._isolated.get(subgraph)
        if layers is None or any(pair not in actual for pair, _ in layers.feeds):
            return {}
        inputs = [actual.stored[pair] if raw else pair.for_reference(actual[pair]) for pair, raw in layers.feeds]
        stored = runner.call(subgraph, inputs)
        return {pair: pair.expected(value) for pair, value in zip(layers.results, stored, strict=True)}


def _decode_inside(subgraph: Subgraph, feeds: Mapping[Tensor, TensorPair]) -> list[tuple[TensorPair, bool]]:
    """Let the subgraph take large 8-bit tensors as they are stored, which spares memory a float copy of each."""
    pairs, decoders = [feeds[tensor] for tensor in subgraph.inputs], {}
    for position, (fed, pair) in enumerate(zip(list(subgraph.inputs), pairs, strict=True)):
        plain = fed.dtype is FLOAT32 and not pair.reference_adjustment.is_rescaled
        if plain and pair.scale and pair.tensor.dtype in (INT8, UINT8) and math.prod(fed.shape) >= LARGE:
            subgraph.inputs[position] = fed.like(f"{fed.name}/stored", pair.tensor.dtype, pair.tensor.quantization)
            decoders[fed] = _decoder(subgraph.inputs[position], pair.adjustment.factors, fed)
    fed_raw = [(pair, tensor not in feeds) for pair, tensor in zip(pairs, subgraph.inputs, strict=True)]
    operators: list[Operator] = []
    for op in subgraph.operators:
        operators += [*(step for tensor in op.present for step in decoders.pop(tensor, ())), op]
    subgraph.operators = operators
    return fed_raw


def _decoder(stored: Tensor, factors: Array | None, result: Tensor) -> list[Operator]:
    if factors is None:
        return [Operator("DEQUANTIZE", [stored], [result])]
    scaled, inverse = result.like(f"{result.name}/scaled", FLOAT32), Tensor.constant(f"{result.name}/by", 1 / factors)
    return [
        Operator("DEQUANTIZE", [stored], [scaled]),
        Operator("MUL", [scaled, inverse], [result], new_options("MulOptions")),
    ]


def _runs_alone(op: Operator) -> bool:
    plain = all(tensor.dtype.is_plain or tensor.data is not None for tensor in [*op.present, *op.outputs])
    return plain and bool(op.outputs) and not spec_of(op).control
