"""Run a few samples again, quantized up to some point and in float from there on.

With no operator quantized that gives the reference's outputs, and with all of them the quantized model's. What changes
from one point to the next is therefore the effect of that one operator on the outputs.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from fqtool.core.data.spec import Sample
from fqtool.core.graph.links import is_stateful
from fqtool.core.graph.model import Array
from fqtool.core.graph.values import to_real
from fqtool.core.metrics.error import comparable
from fqtool.core.metrics.tasks.examples import Values
from fqtool.core.metrics.tasks.task import Answers
from fqtool.core.runtime.pieces import with_subgraphs
from fqtool.core.runtime.program import Program
from fqtool.verify.compare.measurements import Measurements
from fqtool.verify.compare.paired_run import PairedRunner
from fqtool.verify.compare.pairs import TensorPair
from fqtool.verify.compare.piecewise import piecewise_runs
from fqtool.verify.compare.rewiring import Rewiring

_KEPT_BYTES = 48 << 20  # Of the quantized model's tensors, for all samples together.
_FEWEST_SAMPLES = 2
_COMPARED_VALUES = 1 << 17  # Of each output.

Deviation = list[Array]
"""From the reference, for each output or slice of one. Its square sum is that part's noise over its signal."""


@dataclass(frozen=True)
class _Trace:
    sample: Sample
    stored: dict[TensorPair, Array]
    expected: Values
    actual: Values


def noises(one: Deviation, other: Deviation) -> list[float]:
    """For each part, the noise that lies between two runs, over its signal."""
    return [float(np.square(a - b, dtype=np.float64).sum()) for a, b in zip(one, other, strict=True)]


class Replay:
    def __init__(self, measured: Measurements, paired: PairedRunner, entry: int) -> None:
        self._paired, self._pairing, self.is_costly = paired, measured.pairing, paired.in_pieces
        self._call = self._pairing.calls[entry]
        compared = [measured.outputs[output] for output in self._call.outputs]
        self._comparisons = [each for each in compared if each.is_traced_by_sqnr]
        tasks = dict.fromkeys(each.task for each in compared if not each.is_traced_by_sqnr)
        self._losses = {task: measured.evaluation.errors[task] for task in tasks}
        self._traces = list(self._trace(_representative_samples(measured, entry)))
        self.samples = [trace.sample for trace in self._traces]
        pairs = self._pairing.by_subgraph[self._call.reference_subgraph]
        self.pairs = [pair for pair in pairs if all(pair in trace.stored for trace in self._traces)]
        self._places = {pair: place for place, pair in enumerate(self.pairs)}
        self._expected = self._parts([trace.expected for trace in self._traces])
        self._actual = self._parts([trace.actual for trace in self._traces])
        # The samples are not typical, so each part is scaled to end at the SQNR that all of the data gave.
        figures = [db for t in self._comparisons for db in [part.sqnr_db for part in t.slices()] or [t.worst_db]]
        figures += [error.sqnr_db for errors in self._losses.values() for error in errors.values()]
        self._weights = [1.0] * len(figures)
        sums = (float(np.square(each, dtype=np.float64).sum()) for each in self._deviation(self._actual))
        self._weights = [10 ** (-db / 20) / math.sqrt(n) if n else 0.0 for db, n in zip(figures, sums, strict=True)]
        self._cuts = {0: self._deviation(self._expected), len(self.pairs): self._deviation(self._actual)}

    def at(self, cut: int) -> Deviation:
        """With the first `cut` layers quantized."""
        if cut not in self._cuts:
            (self._cuts[cut],) = self.varied(cut, [{}])
        return self._cuts[cut]

    def expected_values(self, key: str) -> Array:
        """All that the reference gave at one of its outputs."""
        return np.concatenate([trace.expected[key].ravel() for trace in self._traces])

    def varied(self, cut: int, variants: Sequence[Mapping[TensorPair, Sequence[Array]]]) -> list[Deviation]:
        """As `at`, but each variant replaces some pairs' values, sample by sample."""

        def latest(pair: TensorPair | None) -> TensorPair | None:
            while pair and self._places.get(pair, cut) >= cut:
                pair = pair.parent
            return pair

        graph, number = self._pairing.reference.graph, self._call.reference_subgraph
        source, rewiring = graph.subgraphs[number], Rewiring(self._pairing, latest, self._paired.shapes)
        operators = [rewiring.operator(op) for op in source.operators]
        outputs = [
            rewiring.tensor(each.reference, self._pairing.pair_of.get(each.tensor)) for each in self._call.outputs
        ]
        subgraph = rewiring.subgraph(operators, outputs, source.inputs)
        program, deviations = Program(with_subgraphs(graph, {number: subgraph}), self._paired.host), []
        for variant in variants:
            runner, results = program.start(), list[Values]()
            for index, trace in enumerate(self._traces):
                values = dict(zip(source.inputs, trace.sample.values, strict=True))
                for tensor in subgraph.inputs:
                    if pair := rewiring.feeds.get(tensor):
                        given = variant[pair][index] if pair in variant else pair.actual(trace.stored[pair])
                        values[tensor] = pair.for_reference(given)
                stored = runner.call(number, [values[tensor] for tensor in subgraph.inputs])
                rows = zip(self._call.outputs, outputs, stored, strict=True)
                results.append({each.reference.key: to_real(tensor, value).copy() for each, tensor, value in rows})
            deviations.append(self._deviation(self._parts(results)))
        return deviations

    def _trace(self, samples: list[Sample]) -> Iterator[_Trace]:
        if self._paired.in_pieces:
            yield from self._trace_in_pieces(samples[:_FEWEST_SAMPLES])
            return
        runners, kept = self._paired.start(with_isolated=False), 0
        for count, sample in enumerate(samples):
            if kept > _KEPT_BYTES and count >= _FEWEST_SAMPLES:
                return
            for run in islice(self._paired.passes(runners, sample), 1):
                stored = {pair: values.copy() for pair, values in run.actual.stored.items()}
                kept += sum(value.nbytes for value in stored.values())
                yield _Trace(
                    sample, stored, self._paired.expected(run), self._paired.outputs(runners.unmodified, sample)
                )

    def _trace_in_pieces(self, samples: list[Sample]) -> Iterator[_Trace]:
        stored: list[dict[TensorPair, Array]] = [{} for _ in samples]
        expected: list[dict[str, Array]] = [{} for _ in samples]
        for number, run in piecewise_runs(self._paired, samples, lambda *each: each, with_isolated=False):
            stored[number] |= {pair: run.actual.stored[pair].copy() for pair in run.pairs}
            expected[number] |= self._paired.expected(run)
        runner = self._paired.unmodified.start()
        return map(_Trace, samples, stored, expected, [self._paired.outputs(runner, each) for each in samples])

    def _parts(self, results: list[Values]) -> list[Array]:
        answers = [
            Answers(each.sample.values, each.expected, got) for each, got in zip(self._traces, results, strict=True)
        ]
        cuts: list[list[Array]] = []
        for comparison in self._comparisons:
            key = comparison.output.reference.key
            values = [comparable(each.expected[key], each.actual[key], comparison.spec.bounds) for each in answers]
            if comparison.spec.is_real:
                whole = [actual for _, actual in values]
                cuts += [[*map(part.of, whole)] for part in comparison.slices()] or [whole]
            else:
                cuts.append([(expected != actual).astype(np.float32) for expected, actual in values])
        for task, names in self._losses.items():
            with np.errstate(all="ignore"):
                read = [task.parts(each) for each in answers if task.can_read(each)]
            cuts += [[parts[name][1] for parts in read] for name in names]
        flat = [np.concatenate([np.empty(0), *map(np.ravel, cut)]) for cut in cuts]
        return [each[:: each.size // _COMPARED_VALUES | 1].copy() for each in flat]

    def _deviation(self, parts: list[Array]) -> Deviation:
        deviations = []
        for values, expected, actual, weight in zip(parts, self._expected, self._actual, self._weights, strict=True):
            # Float operators overflow on inputs that the integer ones survive, so stay within the measured error.
            with np.errstate(all="ignore"):
                final, now = actual - expected, values - expected
            reach = max(np.abs(each).max(initial=0, where=np.isfinite(each)) for each in (final, expected))
            final = np.where(np.isfinite(final), final, np.where(np.isfinite(expected), reach, 0))
            bounded = np.clip(np.where(np.isfinite(now), now, final), -reach, reach)
            deviations.append((bounded * weight).astype(np.float32))
        return deviations


def _representative_samples(measured: Measurements, entry: int) -> list[Sample]:
    """The worst and the first, alternating; for a model with state, just the first, in their order."""
    first = [sample for sample in measured.first if sample.entry == entry]
    worst = [bad.sample for bad in measured.worst_samples() if bad.sample.entry == entry]
    if first and is_stateful(measured.pairing.reference.graph):
        return first
    ranked = sorted([*enumerate(worst), *enumerate(first)], key=lambda item: item[0])
    return list({id(sample): sample for _, sample in ranked}.values())
