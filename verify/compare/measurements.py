"""Stream the samples through both models on all cores, and add up what was measured."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass

from fqtool.core.base.notes import Progress
from fqtool.core.data.fingerprint import digest
from fqtool.core.data.spec import Sample
from fqtool.core.graph.links import is_stateful
from fqtool.core.graph.metadata import QuantizationMetadata
from fqtool.core.graph.model import Array
from fqtool.core.metrics.error import LIMIT_DB
from fqtool.core.metrics.evaluation import Evaluation
from fqtool.core.metrics.tasks.task import Answers, Task
from fqtool.core.runtime.workers import ordered_map, worker_count
from fqtool.verify.compare.device import DeviceOutputs
from fqtool.verify.compare.outputs import MeasuredOutput
from fqtool.verify.compare.paired_run import PairedRunner, Runners, errors_of
from fqtool.verify.compare.pairs import Pairing, TensorPair
from fqtool.verify.compare.statistics import TensorErrors
from fqtool.verify.compare.worst_samples import BadSample, WorstSamples

_FIRST_KEPT = 32  # These make the histograms, and the diagnosis runs on them again.
_KEPT_BYTES = 1 << 24
_WORTH_A_THREAD = 4000  # Values a tensor. With fewer, threads only wait for each other at the interpreter lock.
_MOST_WORKERS = 8  # Each holds four interpreters with every tensor in memory.


@dataclass(frozen=True)
class _Observation:
    index: int
    sample: Sample
    digest: int
    expected: dict[str, Array]
    actual: dict[str, Array]
    tensors: list[tuple[TensorPair, TensorErrors]]


class Measurements:
    def __init__(self, pairing: Pairing, evaluation: Evaluation, atol: float | None, rtol: float | None) -> None:
        self.pairing, self.evaluation = pairing, evaluation
        self.tensors: dict[TensorPair, TensorErrors] = {}
        read = {output.name: (output, task) for task in evaluation.tasks for output in task.outputs}
        outputs = (output for call in pairing.calls for output in call.outputs)
        self.outputs = {output: MeasuredOutput(output, *read[output.name], atol, rtol) for output in outputs}
        self.device: DeviceOutputs | None = None
        self.counts = [0] * len(pairing.calls)
        self.first: list[Sample] = []
        self.one_of_each: dict[int, Sample] = {}  # By signature, to time the models on.
        self.calibrated_on: set[int] = set()
        self._calibration = set(QuantizationMetadata.of(pairing.quantized.graph).calibration)
        self._worst = WorstSamples()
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
            expected: dict[str, Array] = {}
            tensors = []
            actual = paired.outputs(runners, sample)
            for run in paired.passes(runners, sample):
                expected = expected or paired.expected(run)
                tensors += [(p, errors_of(p, run, index < _FIRST_KEPT)) for p in run.actual if p.listed]
            return _Observation(index, sample, digest(sample), expected, actual, tensors)

        in_order = is_stateful(self.pairing.reference.graph) or is_stateful(self.pairing.quantized.graph)
        sizes = [math.prod(paired.shapes.get(pair.reference, pair.reference.shape)) for pair in self.pairing.pairs]
        workers = 1 if in_order or sum(sizes) < _WORTH_A_THREAD * len(sizes) else min(worker_count(), _MOST_WORKERS)
        for observation in ordered_map(paired.start, observe, enumerate(samples), workers):
            self._add(observation)
            on_progress("Comparing", self.samples, count)
        self.evaluation.check_labels()
        if self.device:
            self.device.finish()

    def worst_samples(self) -> list[BadSample]:
        return self._worst.ranked(self.evaluation)

    def loss_db(self, compared: MeasuredOutput) -> float:
        """The SQNR of the worst part of an output's task, or of the output itself where that is what is traced."""
        return compared.worst_db if compared.is_traced_by_sqnr else self.task_db(compared.task)

    def task_db(self, task: Task) -> float:
        """The SQNR of the worst part of the task's loss."""
        return min((each.sqnr_db for each in self.evaluation.errors[task].values() if each.signal), default=LIMIT_DB)

    def _add(self, seen: _Observation) -> None:
        sample, number = seen.sample, self.counts[seen.sample.entry]
        self.counts[sample.entry] += 1
        self.one_of_each.setdefault(sample.entry, sample)
        self._hash.update(seen.digest.to_bytes(8, "little"))
        if seen.digest in self._calibration:
            self.calibrated_on.add(seen.digest)
        if seen.index < _FIRST_KEPT and seen.index * sum(value.nbytes for value in sample.values) < _KEPT_BYTES:
            self.first.append(sample)
        for pair, each in seen.tensors:
            self.tensors[pair] = self.tensors[pair] + each if pair in self.tensors else each
        actual, errors = dict(seen.actual), {}
        for output in self.pairing.calls[sample.entry].outputs:
            key, measured = output.reference.key, self.outputs[output]
            if self.device and (on_device := self.device.next(output, actual[key])) is not None:
                measured.add_device(seen.expected[key], actual[key], on_device)
                actual[key] = on_device
            errors[output.name] = measured.add(seen.expected[key], actual[key])
        for score in self.evaluation.add(sample.entry, Answers(sample.values, seen.expected, actual)):
            self._worst.add(seen.index, number, sample, score, errors)
