"""Watch the tensors inside a model while it runs.

A watched tensor is made a graph output, which keeps XNNPACK enabled and is cheap. The subgraphs of WHILE and IF
cannot have extra outputs, so a watched copy of each is run again on the values that the operator was given.
"""

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import TypeVar

from fqtool.core.data.spec import Sample
from fqtool.core.graph.links import callees, keeps_state
from fqtool.core.graph.model import Array, Graph, Operator, Tensor
from fqtool.core.graph.signatures import calls
from fqtool.core.graph.values import to_real
from fqtool.core.operators.roles import spec_of
from fqtool.core.operators.spec import Control
from fqtool.core.runtime.pieces import PiecewiseRun, TensorValues, batch_size, needs_pieces, pieces
from fqtool.core.runtime.program import Program, Runner, Runtime, RuntimeRefusalError

_Result = TypeVar("_Result")


def watch(
    graph: Graph,
    watched: Iterable[Tensor],
    samples: Iterable[Sample],
    runtime: Runtime,
    take: Callable[[TensorValues], _Result],
) -> Iterator[tuple[Sample, list[_Result]]]:
    """Each sample in order, with `take`'s result for each subgraph that it runs, or for each piece of a large one."""
    wanted, stream, batch = set(watched), iter(samples), list[Sample]()
    if needs_pieces(graph):
        with suppress(RuntimeRefusalError):  # A piece cannot start at a tensor whose shape the file leaves out.
            while batch := list(islice(stream, batch_size(graph))):
                yield from zip(batch, _in_pieces(graph, wanted, batch, runtime, take), strict=True)
            return
    probe, rest = Probe(graph, wanted, runtime), chain(batch, stream)
    yield from probe.program.map(lambda runner, each: (each, list(map(take, probe.watch(runner, each)))), rest)


def _in_pieces(
    graph: Graph, wanted: set[Tensor], batch: list[Sample], runtime: Runtime, take: Callable[[TensorValues], _Result]
) -> list[list[_Result]]:
    results: list[list[_Result]] = [[] for _ in batch]
    for entry, call in enumerate(calls(graph)):
        if own := [place for place, sample in enumerate(batch) if sample.entry == entry]:
            run = PiecewiseRun(graph, call.subgraph, [batch[place].values for place in own], runtime, wanted)
            for piece in pieces(graph.subgraphs[call.subgraph]):
                found = run.values([t for t in piece if t in wanted], lambda _, values: take(values), piece)
                for place, result in zip(own, found, strict=True):
                    results[place].append(result)
    return results


def outputs_in_bounded_memory(graph: Graph, samples: Iterable[Sample], runtime: Runtime) -> Iterator[list[Array]]:
    """As `Program.outputs`, but a large graph runs in pieces, unless it stands for a file."""
    ports = [graph.subgraphs[call.subgraph].outputs for call in calls(graph)]
    if graph.source or not needs_pieces(graph, with_activations=False):
        yield from Program(graph, runtime).outputs(samples)
        return

    def copies(seen: TensorValues) -> TensorValues:
        return {tensor: to_real(tensor, values).copy() for tensor, values in seen.items()}

    for sample, found in watch(graph, (tensor for each in ports for tensor in each), samples, runtime, copies):
        values = ChainMap(*found)
        yield [values[t] if t.data is None else to_real(t, t.data) for t in ports[sample.entry]]


class Probe:
    """A program that exposes the given tensors of `graph`, as they are stored."""

    def __init__(self, graph: Graph, watched: Iterable[Tensor], runtime: Runtime = Runtime()) -> None:
        self._graph, self._watched = graph, set(watched)
        self._probed = replace(graph, subgraphs=list(graph.subgraphs), files={}, source=None)
        self._replayed: dict[int, list[Operator]] = {}
        self._copies: dict[int, int] = {}
        self._calls = calls(graph)
        for number in dict.fromkeys(call.subgraph for call in self._calls):
            self._expose(number, number)
        is_unchanged = all(
            a.outputs == b.outputs for a, b in zip(graph.subgraphs, self._probed.subgraphs, strict=False)
        )
        self.program = Program(graph if is_unchanged and not self._copies else self._probed, runtime)

    def watch(self, runner: Runner, sample: Sample) -> Iterator[TensorValues]:
        """The watched tensors of each subgraph that the sample runs, main subgraph first, and once per loop iteration.

        The arrays are views of the interpreter's buffers: use each mapping before asking for the next.
        """
        number = self._calls[sample.entry].subgraph
        yield from self._run(runner, number, number, sample.values, [])

    def _expose(self, number: int, place: int) -> None:
        subgraph = self._graph.subgraphs[number]
        control = [op for op in subgraph.operators if spec_of(op).control and self._can_replay(op)]
        self._replayed[number] = control
        wanted = [t for t in subgraph.tensors() if t in self._watched] + [t for op in control for t in op.present]
        present = set(subgraph.outputs)
        extra = [tensor for tensor in dict.fromkeys(wanted) if tensor not in present and tensor.data is None]
        self._probed.subgraphs[place] = replace(subgraph, outputs=[*subgraph.outputs, *extra])
        for callee in (callee for op in control for callee in callees(op)):
            if callee not in self._copies:
                self._copies[callee] = len(self._probed.subgraphs)
                self._probed.subgraphs.append(self._graph.subgraphs[callee])
                self._expose(callee, self._copies[callee])

    def _can_replay(self, op: Operator) -> bool:
        """Handles cannot be fed from outside, and state must not be advanced twice."""
        inner = [each for callee in callees(op) for each in self._graph.subgraphs[callee].operators]
        return all(tensor.dtype.is_plain for tensor in op.present) and not any(
            keeps_state(each) or (callees(each) and not self._can_replay(each)) for each in inner
        )

    def _run(
        self, runner: Runner, number: int, place: int, inputs: Sequence[Array], results: list[Array]
    ) -> Iterator[TensorValues]:
        subgraph = self._graph.subgraphs[number]
        seen = dict(zip(self._probed.subgraphs[place].outputs, runner.call(place, inputs), strict=True))
        if place != number:
            results[:] = [seen[tensor].copy() for tensor in subgraph.outputs]
        replayed = self._replayed[number]
        arguments = {op: [(seen[t] if t.data is None else t.data).copy() for t in op.present] for op in replayed}
        yield {tensor: value for tensor, value in seen.items() if tensor in self._watched}
        for op, values in arguments.items():
            yield from self._replay(runner, op, values)

    def _replay(self, runner: Runner, op: Operator, values: list[Array]) -> Iterator[TensorValues]:
        first, second = callees(op)
        if spec_of(op).control is Control.BRANCH:
            branch = first if values[0].all() else second
            yield from self._run(runner, branch, self._copies[branch], values[1:], [])
            return
        while True:
            condition: list[Array] = []
            yield from self._run(runner, first, self._copies[first], values, condition)
            if not condition[0].all():
                return
            yield from self._run(runner, second, self._copies[second], list(values), values)
