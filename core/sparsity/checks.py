"""Ask the interpreter whether a sparse model computes what the dense one does, and what pruning cost."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fqtool.core.base.choices import Kernels
from fqtool.core.data.spec import Sample
from fqtool.core.graph.links import is_stateful
from fqtool.core.graph.model import Array, Graph, Tensor
from fqtool.core.graph.signatures import InputSpec, calls, entries, output_names
from fqtool.core.runtime.program import Program, Runner, Runtime, RuntimeRefusalError
from fqtool.core.runtime.workers import ordered_map, worker_count

_KERNELS = (Kernels.XNNPACK, Kernels.BUILTIN)
_SAME_DB = 20.0  # Kernels round differently, which deep int8 models amplify. Weights that are misread give about 0 dB.
_MARGIN_DB = 10.0


@dataclass(frozen=True)
class OutputCost:
    """How far one output of the result is from the source's."""

    name: str
    sqnr_db: float  # Infinite where they are equal.
    max_abs_error: float
    agreement: float | None  # How often the largest value is in the same place, for an output that is one vector.


class Expectation:
    """What the dense model gives for a few samples. Raises RuntimeRefusalError if the interpreter cannot run it."""

    def __init__(self, dense: Graph, samples: Sequence[Sample], runtime: Runtime) -> None:
        self._samples, self._runtime = samples, runtime
        self._outputs = self._run(dense)

    def is_met_by(self, sparse: Graph) -> bool:
        """With XNNPACK and without, to within what the two differ by anyway."""
        try:
            outputs = self._run(sparse)
        except RuntimeRefusalError:
            return False
        return all(
            max(_sqnr(first, actual), _sqnr(second, actual)) >= min(_SAME_DB, _sqnr(first, second) - _MARGIN_DB)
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


def made_up_samples(graph: Graph) -> list[Sample]:
    """One for each way to call the model, unless arbitrary values could keep it looping."""
    if any(op.kind == "WHILE" for op in graph.operators()):
        return []
    rng = np.random.default_rng(0)

    def values(spec: InputSpec) -> Array:
        return rng.random(spec.shape).astype(spec.dtype) if spec.dtype.kind == "f" else np.ones(spec.shape, spec.dtype)

    return [Sample(number, tuple(map(values, entry.inputs))) for number, entry in enumerate(entries(graph))]


def measure(source: Graph, result: Graph, samples: Iterable[Sample], runtime: Runtime) -> tuple[OutputCost, ...]:
    programs, ports = (Program(source, runtime), Program(result, runtime)), calls(source)

    def compare(runners: list[Runner], sample: Sample) -> list[tuple[Tensor, list[float]]]:
        tensors = source.subgraphs[ports[sample.entry].subgraph].outputs
        rows = zip(tensors, *(runner.run(sample) for runner in runners), strict=True)
        return [(tensor, _sums(expected, actual)) for tensor, expected, actual in rows if expected.dtype.kind in "biuf"]

    totals: dict[Tensor, Array] = {}
    workers = 1 if is_stateful(source) else worker_count()
    for compared in ordered_map(lambda: [program.start() for program in programs], compare, samples, workers):
        for tensor, sums in compared:
            total = totals.setdefault(tensor, np.zeros(len(sums)))
            total[:-1] += sums[:-1]
            total[-1] = max(total[-1], sums[-1])
    names = output_names(source)
    return tuple(
        OutputCost(names[tensor][:2][-1], _decibels(signal, noise), worst, agreed / vectors if vectors else None)
        for tensor, (signal, noise, agreed, vectors, worst) in ((t, total.tolist()) for t, total in totals.items())
    )


def _sums(expected: Array, actual: Array) -> list[float]:
    """Signal, noise, vectors that agree, vectors, and the largest error."""
    signal = _finite(expected)
    if expected.shape != actual.shape:
        return [float(np.square(signal).sum())] * 2 + [0, 0, float(np.abs(signal).max(initial=0))]
    error = np.abs(signal - _finite(actual))
    is_vector = expected.ndim > 0 and expected.shape[-1] > 1 and math.prod(expected.shape[1:-1]) == 1
    same = expected.argmax(-1) == actual.argmax(-1) if is_vector else np.empty(0)
    return [np.square(signal).sum(), np.square(error).sum(), same.sum(), same.size, error.max(initial=0)]


def _finite(values: Array) -> Array:
    return np.nan_to_num(values.astype(np.float64), nan=1e30, posinf=1e30, neginf=-1e30)


def _sqnr(expected: Array, actual: Array) -> float:
    return _decibels(*_sums(expected, actual)[:2])


def _decibels(signal: float, noise: float) -> float:
    return math.inf if not noise else 10 * math.log10(signal / noise) if signal else -math.inf
