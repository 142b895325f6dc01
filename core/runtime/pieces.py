"""Run a subgraph on several samples a few operators at a time, so that only those operators' weights are loaded."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TypeVar

from fqtool.core.graph.links import callees, is_stateful, upstream
from fqtool.core.graph.model import Array, Graph, Operator, Subgraph, Tensor
from fqtool.core.graph.values import to_stored
from fqtool.core.operators.roles import spec_of
from fqtool.core.runtime.program import Program, Runner, Runtime

PIECE_BYTES = 48 << 20  # Of weights and activations.
WHOLE_BYTES = 256 << 20  # Up to here, a model is watched in one piece.
_HELD_BYTES = 256 << 20
_LONGEST_RERUN = 32  # Operators. Past this the values are held whatever their size, so that time stays linear.
_LARGEST_BATCH = 16
_TASKS = 4  # For each worker. A task for each sample would take longer to hand over than to run.

_Result = TypeVar("_Result")
TensorValues = dict[Tensor, Array]


def bytes_of(tensors: Iterable[Tensor]) -> int:
    return sum(math.prod(t.shape) * t.dtype.numpy.itemsize if t.data is None else t.data.nbytes for t in tensors)


def can_cut(graph: Graph) -> bool:
    """Variables carry values backwards across any cut."""
    return all(tensor.dtype.is_plain or tensor.data is not None for tensor in graph.tensors())


def needs_pieces(graph: Graph, *, with_activations: bool = True) -> bool:
    """Whether it is too large to hold at once, and can run in pieces. Only watched activations stay in memory."""
    sizes = (bytes_of(t for t in each.tensors() if with_activations or t.data is not None) for each in graph.subgraphs)
    return max(sizes) > WHOLE_BYTES and can_run_in_pieces(graph)


def can_run_in_pieces(graph: Graph) -> bool:
    return can_cut(graph) and not is_stateful(graph) and not any(spec_of(op).control for op in graph.operators())


def pieces(subgraph: Subgraph) -> list[list[Tensor]]:
    """Its inputs and then its operators' results, in runs that each take about PIECE_BYTES to compute."""
    found, size = [list(subgraph.inputs)], 0
    for op in subgraph.operators:
        own = bytes_of([*op.outputs, *(tensor for tensor in op.present if tensor.data is not None)])
        if size and size + own > PIECE_BYTES:
            found.append([])
            size = 0
        found[-1] += op.outputs
        size += own
    return found


def batch_size(graph: Graph) -> int:
    """How many samples to take through the pieces together. A few tensors of each cross a cut."""
    inner = (t for each in graph.subgraphs for op in each.operators for t in op.present if t.data is None)
    largest = max((bytes_of([tensor]) for tensor in inner), default=0)
    return min(max(_HELD_BYTES // (8 * largest + 1), 1), _LARGEST_BATCH)


def with_subgraphs(graph: Graph, replaced: Mapping[int, Subgraph]) -> Graph:
    """A graph of these subgraphs and of those that they call. All others are empty."""
    kept, pending = dict(replaced), list(replaced.values())
    while pending:
        for number in {callee for op in pending.pop().operators for callee in callees(op)} - kept.keys():
            kept[number] = graph.subgraphs[number]
            pending.append(kept[number])
    subgraphs = [kept.get(number, Subgraph("", [], [], [])) for number in range(max(kept) + 1)]
    return Graph(subgraphs, name=graph.name)


@dataclass(frozen=True)
class Piece:
    program: Program | None  # None if all that was asked for is held.
    run: Callable[[Runner | None, int], TensorValues]  # For a sample's number.

    def start(self) -> Runner | None:
        return self.program.start() if self.program else None


class PiecewiseRun:
    """Holds, for each sample, the values that cross a cut in the subgraph, and runs on from there.

    Where they are too large to hold, the cut stays behind and the stretch after it runs again. An operator may be
    edited until it has run. A tensor is held until it has been asked for as often as `watched` lists it.
    """

    def __init__(
        self,
        graph: Graph,
        number: int,
        inputs: Sequence[Sequence[Array]],
        runtime: Runtime,
        watched: Iterable[Tensor] = (),
    ) -> None:
        self._graph, self._subgraph, self._runtime = graph, graph.subgraphs[number], runtime
        subgraph = self._subgraph
        self._held = [{t: to_stored(t, x) for t, x in zip(subgraph.inputs, values, strict=True)} for values in inputs]
        self._cut, self._can_cut, self._watched = 0, can_cut(graph), Counter(watched)
        self._place = {op: place for place, op in enumerate(subgraph.operators)}
        self._ready = {tensor: place + 1 for op, place in self._place.items() for tensor in op.outputs}
        self._last_use = {tensor: place for op, place in self._place.items() for tensor in op.present}
        self._static: dict[Tensor, Operator] = {}  # Computed from constants, so the same for every sample.
        for op in subgraph.operators:
            if op.present and all(tensor.data is not None or tensor in self._static for tensor in op.present):
                self._static |= dict.fromkeys(op.outputs, op)

    def varies(self, tensor: Tensor) -> bool:
        """Whether it depends on the sample."""
        return tensor.data is None and tensor not in self._static

    def values(
        self, tensors: Sequence[Tensor], take: Callable[[int, TensorValues], _Result], through: Iterable[Tensor] = ()
    ) -> list[_Result]:
        """`take(sample number, stored values)` for each sample, on all cores. The arrays are overwritten afterwards."""
        piece, numbers = self.next(tensors, through), range(len(self._held))

        def work(runner: Runner | None, task: range) -> list[_Result]:
            return [take(number, piece.run(runner, number)) for number in task]

        if not piece.program:
            return work(None, numbers)
        size = -(-len(numbers) // (_TASKS * piece.program.workers))
        return list(chain.from_iterable(piece.program.map(work, [numbers[n : n + size] for n in numbers[::size]])))

    def next(self, tensors: Sequence[Tensor], through: Iterable[Tensor] = ()) -> Piece:
        """The piece that gives these tensors, and goes past those of `through`. Run it once on each sample.

        Each tensor must be watched, or still be needed by an operator after those that have run.
        """
        self._watched -= Counter(tensors)
        stop = max([self._cut, *(self._ready.get(t, 0) for t in (*tensors, *through) if self.varies(t))])
        stretch = self._subgraph.operators[self._cut : stop] if self._can_cut else self._subgraph.operators
        made = [result for each in stretch for result in each.outputs if result not in self._static]
        crossing = [t for t in (*self._held[0], *made) if self._last_use.get(t, -1) >= stop or t in self._watched]
        fits = len(self._held) * bytes_of(crossing) <= _HELD_BYTES
        advance = self._can_cut and (fits or len(stretch) > _LONGEST_RERUN)
        wanted = [each for each in dict.fromkeys([*tensors, *crossing * advance]) if each not in self._held[0]]
        part, new = self._part(stretch, wanted), set(wanted)

        def run(runner: Runner | None, number: int) -> TensorValues:
            values = self._held[number]
            if runner:
                values = values | dict(zip(wanted, runner.call(0, [values[t] for t in part.inputs]), strict=True))
            if advance:
                self._held[number] = {each: values[each].copy() if each in new else values[each] for each in crossing}
            return {tensor: values[tensor] for tensor in tensors}

        self._cut = stop if advance else self._cut
        return Piece(Program(with_subgraphs(self._graph, {0: part}), self._runtime) if wanted else None, run)

    def _part(self, stretch: list[Operator], wanted: list[Tensor]) -> Subgraph:
        needed = dict.fromkeys(upstream(replace(self._subgraph, operators=stretch), wanted, self._held[0]))
        read = [*wanted, *(tensor for op in needed for tensor in op.present)]
        for tensor in read:
            if (source := self._static.get(tensor)) and source not in needed:
                needed[source] = None
                read += source.present
        used = set(read)
        return Subgraph(
            "part", [t for t in self._held[0] if t in used], wanted, sorted(needed, key=self._place.__getitem__)
        )
