"""Run a subgraph layer by layer on all samples, so that each layer can be changed before the next is reached."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from fqtool.core.graph.links import callees, upstream
from fqtool.core.graph.model import Array, Graph, Operator, Subgraph, Tensor
from fqtool.core.graph.values import to_stored
from fqtool.core.runtime.program import Program, Runner, Runtime

_HELD_BYTES = 256 << 20
_LONGEST_RERUN = 32  # Operators. Past this the values are held whatever their size, so that time stays linear.

_Result = TypeVar("_Result")


class LayerInputCache:
    """Holds, for each sample, the values that cross a cut in the subgraph, and runs on from there.

    Where they are too large to hold, the cut stays behind and the stretch after it runs again.
    """

    def __init__(self, graph: Graph, number: int, inputs: Sequence[Sequence[Array]], runtime: Runtime) -> None:
        self._graph, self._subgraph, self._runtime = graph, graph.subgraphs[number], runtime
        subgraph = self._subgraph
        self._held = [{t: to_stored(t, x) for t, x in zip(subgraph.inputs, values, strict=True)} for values in inputs]
        self._cut, self.samples = 0, len(inputs)
        self._place = {op: place for place, op in enumerate(subgraph.operators)}
        self._last_use = {tensor: place for op, place in self._place.items() for tensor in op.present}
        self._static: dict[Tensor, Operator] = {}  # Computed from constants, so the same for every sample.
        for op in subgraph.operators:
            if op.present and all(tensor.data is not None or tensor in self._static for tensor in op.present):
                self._static |= dict.fromkeys(op.outputs, op)
        # Variables carry values backwards across any cut.
        self._can_cut = all(tensor.dtype.is_plain or tensor.data is not None for tensor in graph.tensors())

    def varies(self, tensor: Tensor) -> bool:
        """Whether it depends on the sample. Only such a tensor can be asked for."""
        return tensor.data is None and tensor not in self._static

    def inputs_of(self, op: Operator, tensor: Tensor, take: Callable[[int, Array], _Result]) -> list[_Result]:
        """`take(sample number, value)` for each sample's value of an input of `op`. Visit operators in order."""
        place = self._place[op]
        stretch = self._subgraph.operators[self._cut : place] if self._can_cut else self._subgraph.operators
        made = [result for each in stretch for result in each.outputs if result not in self._static]
        crossing = [each for each in (*self._held[0], *made) if self._last_use.get(each, -1) >= place]
        size = len(self._held) * sum(math.prod(each.shape) * each.dtype.numpy.itemsize for each in crossing)
        advance = self._can_cut and (size <= _HELD_BYTES or len(stretch) > _LONGEST_RERUN)
        wanted = [each for each in (crossing if advance else [tensor]) if each not in self._held[0]]
        part = self._part(stretch, wanted)

        def step(runner: Runner | None, number: int) -> _Result:
            values = self._held[number]
            if runner:
                results = runner.call(0, [values[each] for each in part.inputs])
                values = values | {each: x.copy() if advance else x for each, x in zip(wanted, results, strict=True)}
            if advance:
                self._held[number] = {each: values[each] for each in crossing}
            return take(number, values[tensor])

        self._cut = place if advance else self._cut
        if not wanted:
            return [step(None, number) for number in range(self.samples)]
        others = self._graph.subgraphs[1:] if any(map(callees, part.operators)) else []
        program = Program(Graph([part, *others], name=self._graph.name), self._runtime)
        return list(program.map(step, range(self.samples)))

    def _part(self, stretch: list[Operator], wanted: list[Tensor]) -> Subgraph:
        operators = upstream(replace(self._subgraph, operators=stretch), wanted, self._held[0])
        needed = dict.fromkeys(operators)
        for op in operators:
            for source in (self._static[t] for t in op.present if t in self._static and self._static[t] not in needed):
                needed[source] = None
                operators.append(source)
        used = {tensor for op in operators for tensor in op.present}
        return Subgraph(
            "part", [t for t in self._held[0] if t in used], wanted, sorted(needed, key=self._place.__getitem__)
        )
