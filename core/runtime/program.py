"""Run a graph on samples in real units, whatever the types of its inputs and outputs."""

import math
import mmap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

from fqtool.core.base.choices import Kernels
from fqtool.core.base.errors import InputError, listing
from fqtool.core.data.spec import Sample
from fqtool.core.graph.links import is_stateful
from fqtool.core.graph.model import Array, Graph
from fqtool.core.graph.pages import release_heap
from fqtool.core.graph.reader import port_indices
from fqtool.core.graph.signatures import calls
from fqtool.core.graph.values import to_real, to_stored
from fqtool.core.graph.vela import refuse_compiled
from fqtool.core.graph.writer import serialize
from fqtool.core.operators.float_fallbacks import with_float_fallbacks
from fqtool.core.operators.target import Target
from fqtool.core.runtime import interpreter
from fqtool.core.runtime.workers import ordered_map, worker_count

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_TINY_VALUES = 1 << 15  # In all weights and activations.
_HEAP_BYTES = 24 << 20  # Of weights, from which on their memory is worth handing back.
_PACKED_BYTES = 768 << 20  # In all of a program's interpreters.


@dataclass(frozen=True)
class Runtime:
    """What runs the models: a set of kernels, and whatever registers custom ones."""

    kernels: Kernels = Kernels.XNNPACK
    registerers: tuple[Any, ...] = ()
    host: Target | None = None  # If given, operators whose integer kernel it lacks run in float between their tensors.


class RuntimeRefusalError(InputError):
    """The interpreter would not load or run a model."""

    def __init__(self, graph: Graph, action: str, error: Exception) -> None:
        self.reason = " ".join(str(error).split())
        flex = [op.label.removeprefix("Flex") for op in graph.operators() if op.label.startswith("Flex")]
        advice = "Check it with `fqtool inspect --target`."
        if flex:
            self.reason = f"its TensorFlow operators {listing(dict.fromkeys(flex), 5)} need the Flex delegate"
            advice = (
                "Convert the model again without SELECT_TF_OPS, with those operators replaced or moved into the "
                "application. Or quantize its weights alone, which need not run it: --mode dynamic, without --calib."
            )
        elif "custom op" in self.reason:
            advice = "Give its kernels with --custom-op-library."
        super().__init__(f"the interpreter cannot {action} {graph.name}: {self.reason.rstrip('.')}. {advice}")


class Program:
    """A graph in the form that interpreters load. One that was read from a file runs from that very file."""

    def __init__(self, graph: Graph, runtime: Runtime = Runtime()) -> None:
        refuse_compiled(graph, "Give the quantized model from before Vela.")
        graph = with_float_fallbacks(graph, runtime.host) if runtime.host else graph
        self.graph, self.runtime = graph, runtime
        self.content = graph.source or serialize(graph)
        if isinstance(self.content, Path):
            with self.content.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
                self.ports = port_indices(mapped)
        else:
            self.ports = port_indices(self.content)

    @cached_property
    def workers(self) -> int:
        """How many interpreters may run at once. Each packs the weights anew."""
        workers = worker_count(most=1) if _is_tiny(self.graph) else worker_count()
        return 1 if is_stateful(self.graph) else max(min(workers, _PACKED_BYTES // (self._weight_bytes + 1)), 1)

    @cached_property
    def _weight_bytes(self) -> int:
        return self.graph.source_bytes or len(cast(bytes, self.content))

    def start(self) -> "Runner":
        """A fresh interpreter, for one thread."""
        return Runner(self)

    def map(self, work: Callable[["Runner", _Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        """`work(runner, item)` for each item in order: on all cores, unless the model keeps state."""
        yield from ordered_map(self.start, work, items, self.workers)
        if self._weight_bytes > _HEAP_BYTES:
            release_heap()

    def outputs(self, samples: Iterable[Sample]) -> Iterator[list[Array]]:
        """Each sample's outputs in real units."""
        return self.map(Runner.run, samples)


def _is_tiny(graph: Graph) -> bool:
    """Whether a run takes less time than handing it to a thread."""
    tensors = list(graph.tensors())
    is_fixed = not any(tensor.has_dynamic_axes for tensor in tensors)
    return is_fixed and sum(math.prod(tensor.shape) for tensor in tensors) < _TINY_VALUES


class Runner:
    """One interpreter, with its own state."""

    def __init__(self, program: Program) -> None:
        self._graph, runtime = program.graph, program.runtime
        self._calls = calls(self._graph)
        try:
            self._interpreter = interpreter.load(program.content, program.ports, runtime.kernels, runtime.registerers)
        except InputError:
            raise
        except (RuntimeError, ValueError) as error:
            raise RuntimeRefusalError(self._graph, "load", error) from None

    def call(self, subgraph: int, inputs: Sequence[Array]) -> list[Array]:
        """A subgraph's outputs as stored, in views that the next call overwrites. Inputs may be real or quantized."""
        tensors = self._graph.subgraphs[subgraph].inputs
        stored = [to_stored(tensor, value) for tensor, value in zip(tensors, inputs, strict=True)]
        try:
            return self._interpreter.call(subgraph, stored)
        except (RuntimeError, ValueError) as error:
            raise RuntimeRefusalError(self._graph, "run", error) from None

    def run(self, sample: Sample) -> list[Array]:
        """The sample's outputs in real units, as copies."""
        subgraph = self._calls[sample.entry].subgraph
        pairs = zip(self._graph.subgraphs[subgraph].outputs, self.call(subgraph, sample.values), strict=True)
        return [to_real(tensor, value).copy() for tensor, value in pairs]

    def repeat(self, sample: Sample) -> None:
        """Run the sample that has just run once more, without setting inputs or reading outputs."""
        try:
            self._interpreter.repeat(self._calls[sample.entry].subgraph)
        except (RuntimeError, ValueError) as error:
            raise RuntimeRefusalError(self._graph, "run", error) from None

    def nodes(self) -> list[interpreter.Node]:
        try:
            return self._interpreter.nodes()
        except (RuntimeError, ValueError) as error:
            raise RuntimeRefusalError(self._graph, "load", error) from None
