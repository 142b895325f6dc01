"""Stream the samples through both models on all cores, and add up what was measured."""

import hashlib
import heapq
import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from fqtool.core.base.intervals import UNBOUNDED
from fqtool.core.base.notes import Progress
from fqtool.core.data.fingerprint import digest
from fqtool.core.data.spec import Sample
from fqtool.core.graph.links import is_stateful
from fqtool.core.graph.metadata import QuantizationMetadata
from fqtool.core.graph.model import Array
from fqtool.core.metrics.error import Error
from fqtool.core.metrics.spec import OutputSpec
from fqtool.core.runtime.workers import ordered_map, worker_count
from fqtool.verify.compare.device import DeviceOutputs
from fqtool.verify.compare.outputs import Accuracy, MeasuredOutput
from fqtool.verify.compare.paired_run import PairedRunner, Runners, errors_of, real_outputs
from fqtool.verify.compare.pairs import Pairing, TensorPair
from fqtool.verify.compare.signatures import OutputPair
from fqtool.verify.compare.statistics import TensorErrors

_FIRST_KEPT = 32  # These make the histograms, and the diagnosis runs on them again.
_WORST_KEPT = 8
_KEPT_BYTES = 1 << 24
_WORTH_A_THREAD = 4000  # Values a tensor. With fewer, threads only wait for each other at the interpreter lock.
_MOST_WORKERS = 8  # Each holds four interpreters with every tensor in memory.


@dataclass(frozen=True, order=True)
class BadSample:
    noise: float
    rank: int  # Of equally bad samples, the earliest stays.
    number: int = field(compare=False)
    sample: Sample = field(compare=False)
    output: OutputPair = field(compare=False)
    error: Error = field(compare=False)
    classes: tuple[int, int] | None = field(compare=False)  # The reference's and the quantized model's.


@dataclass(frozen=True)
class _Observation:
    index: int
    sample: Sample
    digest: int
    expected: list[Array]
    actual: list[Array]
    tensors: list[tuple[TensorPair, TensorErrors]]


class Measurements:
    def __init__(self, pairing: Pairing, atol: float | None, rtol: float | None) -> None:
        self.pairing = pairing
        self.tensors: dict[TensorPair, TensorErrors] = {}
        self.outputs: dict[OutputPair, MeasuredOutput] = {}
        for output in (output for call in pairing.calls for output in call.outputs):
            bounds = pairing.output_ranges.get(output.reference.key, UNBOUNDED)
            spec = OutputSpec.of(pairing.reference, output.reference, bounds)
            self.outputs[output] = MeasuredOutput(output, spec, atol, rtol)
        self.accuracy: Accuracy | None = None
        self.device: DeviceOutputs | None = None
        self.counts = [0] * len(pairing.calls)
        self.first: list[Sample] = []
        self.calibrated_on: set[int] = set()
        self._calibration = set(QuantizationMetadata.of(pairing.quantized.graph).calibration)
        self._worst: dict[OutputPair, list[BadSample]] = {}
        self._hash = hashlib.sha256()

    @property
    def samples(self) -> int:
        return sum(self.counts)

    @property
    def data_digest(self) -> str:
        return self._hash.hexdigest()[:16]

    @property
    def calibration_share(self) -> float:
        """About how much of the calibration data was among the samples."""
        return len(self.calibrated_on) / max(len(self._calibration), 1)

    def run(self, paired: PairedRunner, samples: Iterable[Sample], count: int | None, on_progress: Progress) -> None:
        def observe(runners: Runners, item: tuple[int, Sample]) -> _Observation:
            index, sample = item
            expected: list[Array] = []
            tensors = []
            actual = paired.outputs(runners, sample)
            for run in paired.passes(runners, sample):
                expected = expected or real_outputs(self.pairing, sample, run)
                tensors += [(p, errors_of(p, run, index < _FIRST_KEPT)) for p in run.actual if p.listed]
            return _Observation(index, sample, digest(sample), expected, actual, tensors)

        in_order = is_stateful(self.pairing.reference.graph) or is_stateful(self.pairing.quantized.graph)
        sizes = [math.prod(paired.shapes.get(pair.reference, pair.reference.shape)) for pair in self.pairing.pairs]
        workers = 1 if in_order or sum(sizes) < _WORTH_A_THREAD * len(sizes) else min(worker_count(), _MOST_WORKERS)
        for observation in ordered_map(paired.start, observe, enumerate(samples), workers):
            self._add(observation)
            on_progress("Comparing", self.samples, count)
        for check in (self.accuracy, self.device):
            if check:
                check.finish()

    def worst_samples(self) -> list[BadSample]:
        """By their error against the output's usual size, so that a nearly silent sample does not lead the list."""

        def badness(bad: BadSample) -> float:
            totals = self.outputs[bad.output]
            return bad.noise * totals.samples / max(totals.error.signal, 1e-30)

        ranked = sorted((bad for each in self._worst.values() for bad in sorted(each)[::-1]), key=badness, reverse=True)
        distinct: dict[int, BadSample] = {}
        for bad in ranked:
            distinct.setdefault(bad.rank, bad)
        return list(distinct.values())[:_WORST_KEPT]

    def _add(self, seen: _Observation) -> None:
        sample, number = seen.sample, self.counts[seen.sample.entry]
        self.counts[sample.entry] += 1
        self._hash.update(seen.digest.to_bytes(8, "little"))
        if seen.digest in self._calibration:
            self.calibrated_on.add(seen.digest)
        if seen.index < _FIRST_KEPT and seen.index * sum(value.nbytes for value in sample.values) < _KEPT_BYTES:
            self.first.append(sample)
        for pair, each in seen.tensors:
            self.tensors[pair] = self.tensors[pair] + each if pair in self.tensors else each
        outputs = self.pairing.calls[sample.entry].outputs
        for output, expected, actual in zip(outputs, seen.expected, seen.actual, strict=True):
            measured, worst = self.outputs[output], self._worst.get(output, [])
            if self.device and (on_device := self.device.next(output, actual)) is not None:
                measured.add_device(expected, actual, on_device)
                actual = on_device
            error = measured.add(expected, actual)
            if self.accuracy and self.accuracy.output is output:
                self.accuracy.add(*measured.predictions(expected, actual))
            if error.noise > (worst[0].noise if len(worst) == _WORST_KEPT else 0):
                wanted, picked = measured.predictions(expected, actual)
                classes = (int(wanted[0]), int(picked[0])) if wanted.size == 1 else None
                bad = BadSample(error.noise, -seen.index, number, sample, output, error, classes)
                (heapq.heappush if len(worst) < _WORST_KEPT else heapq.heapreplace)(worst, bad)
                self._worst[output] = worst
