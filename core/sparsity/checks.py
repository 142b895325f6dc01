"""Check on the interpreter that a sparse model matches the dense one, and measure the error from pruning."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fqtool.core.base.choices import Kernels
from fqtool.core.data.spec import Sample
from fqtool.core.graph.links import is_stateful
from fqtool.core.graph.model import Array, Graph, Tensor
from fqtool.core.graph.signatures import InputSpec, calls, entries, output_names
from fqtool.core.metrics.error import Error, comparable
from fqtool.core.metrics.outputs import OutputComparison
from fqtool.core.metrics.spec import OutputSpec
from fqtool.core.metrics.top1 import is_vector
from fqtool.core.runtime.program import Program, Runner, Runtime, RuntimeRefusalError
from fqtool.core.runtime.workers import ordered_map, worker_count

_KERNELS = (Kernels.XNNPACK, Kernels.BUILTIN)
_MIN_SQNR_DB = 20.0  # Kernels round differently, which deep int8 models amplify. Misread weights give about 0 dB.
_MARGIN_DB = 10.0


@dataclass(frozen=True)
class OutputCost:
    """How far one output of the result is from the source's."""

    name: str
    sqnr_db: float  # 200 where they are equal.
    max_abs_error: float
    agreement: float | None  # Top-1 agreement, for an output that is one vector.


class DenseReference:
    """The dense model's outputs on a few samples. Raises RuntimeRefusalError if the interpreter cannot run it."""

    def __init__(self, dense: Graph, samples: Sequence[Sample], runtime: Runtime) -> None:
        self._samples, self._runtime = samples, runtime
        self._outputs = self._run(dense)

    def matches(self, sparse: Graph) -> bool:
        """Whether the outputs match with and without XNNPACK, allowing for the difference between those two."""
        try:
            outputs = self._run(sparse)
        except RuntimeRefusalError:
            return False
        return all(
            max(_sqnr(first, actual), _sqnr(second, actual)) >= min(_MIN_SQNR_DB, _sqnr(first, second) - _MARGIN_DB)
            for each in outputs
            for first, second, actual in zip(*self._outputs, each, strict=True)
        )

    def _run(self, graph: Graph) -> list[list[Array]]:
        program, results = Program(graph, self._runtime), []
        for kernels in _KERNELS:
            program.runtime = replace(self._runtime, kernels=kernels)
            runner = program.start()
            results.append([value for each in self._samples for value in runner.run(each) if value.dtype.kind == "f"])
            del runner  # One interpreter at a time holds the expanded weights.
        return results


def random_samples(graph: Graph) -> list[Sample]:
    """A random sample for each entry point, or none if arbitrary values could make the model loop forever."""
    if any(op.kind == "WHILE" for op in graph.operators()):
        return []
    rng = np.random.default_rng(0)

    def values(spec: InputSpec) -> Array:
        return rng.random(spec.shape).astype(spec.dtype) if spec.dtype.kind == "f" else np.ones(spec.shape, spec.dtype)

    return [Sample(number, tuple(map(values, entry.inputs))) for number, entry in enumerate(entries(graph))]


def measure(source: Graph, result: Graph, samples: Iterable[Sample], runtime: Runtime) -> tuple[OutputCost, ...]:
    programs, names = (Program(source, runtime), Program(result, runtime)), output_names(source)

    def run(runners: list[Runner], sample: Sample) -> list[tuple[Tensor, Array, Array]]:
        tensors = source.subgraphs[calls(source)[sample.entry].subgraph].outputs
        return list(zip(tensors, runners[0].run(sample), runners[1].run(sample), strict=True))

    comparisons: dict[Tensor, OutputComparison] = {}
    workers = 1 if is_stateful(source) else worker_count()
    for outputs in ordered_map(lambda: [program.start() for program in programs], run, samples, workers):
        for tensor, expected, actual in outputs:
            if expected.dtype.kind in "biuf":
                new = OutputComparison(OutputSpec(expected.shape, is_real=True, writer=""))
                comparisons.setdefault(tensor, new).add(*_without_shared_nans(expected, actual))
    return tuple(_cost(names[tensor][:2][-1], each) for tensor, each in comparisons.items())


def _cost(name: str, comparison: OutputComparison) -> OutputCost:
    agreement = comparison.agreement if is_vector(comparison.spec) else None
    return OutputCost(name, comparison.error.sqnr_db, comparison.error.largest, agreement)


def _sqnr(expected: Array, actual: Array) -> float:
    return Error.between(*_without_shared_nans(expected, actual)).sqnr_db


def _without_shared_nans(expected: Array, actual: Array) -> tuple[Array, Array]:
    """A NaN that the dense model gives too, as on a random sample outside a logarithm's domain, is no error."""
    expected, actual = comparable(expected, actual)
    shared = np.isnan(expected) & np.isnan(actual)
    return np.where(shared, 0, expected), np.where(shared, 0, actual)
