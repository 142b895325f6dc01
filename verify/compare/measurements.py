"""Stream the samples through both models on all cores, and add up what was measured."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from fqtool.core.base.notes import Note, Progress
from fqtool.core.data.fingerprint import digest
from fqtool.core.data.spec import Sample
from fqtool.core.graph.links import is_stateful
from fqtool.core.graph.metadata import QuantizationMetadata
from fqtool.core.graph.model import Array
from fqtool.core.metrics.error import LIMIT_DB
from fqtool.core.metrics.evaluation import Evaluation
from fqtool.core.metrics.tasks.task import Answers, Task
from fqtool.core.runtime.program import RuntimeRefusalError
from fqtool.core.runtime.workers import beside, ordered_map, worker_count
from fqtool.verify.compare.device import DeviceOutputs
from fqtool.verify.compare.outputs import MeasuredOutput
from fqtool.verify.compare.paired_run import PairedRunner, Runners, SubgraphRun, errors_of
from fqtool.verify.compare.pairs import Pairing, TensorPair
from fqtool.verify.compare.piecewise import piecewise_runs
from fqtool.verify.compare.statistics import TensorErrors
from fqtool.verify.compare.worst_samples import BadSample, WorstSamples

_FIRST_KEPT = 32  # These make the histograms, and the diagnosis runs on them again.
_KEPT_BYTES = 1 << 24
_WORTH_A_THREAD = 4000  # Values a tensor. With fewer, threads only wait for each other at the interpreter lock.
_MOST_WORKERS = 8  # Each holds four interpreters with every tensor in memory.
_PIECEWISE_BYTES = 256 << 20  # Of the samples that are kept for a large model's inner tensors.

_Errors = list[tuple[TensorPair, TensorErrors]]


@dataclass(frozen=True)
class _Observation:
    index: int
    sample: Sample
    digest: int
    expected: dict[str, Array]
    actual: dict[str, Array]
    tensors: _Errors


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
        self._for_pieces, self._in_pieces = list[Sample](), 0  # Those that wait, and how many have gone through.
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

    def run(
        self,
        paired: PairedRunner,
        samples: Iterable[Sample],
        count: int | None,
        on_progress: Progress,
        *,
        gates_tensors: bool = False,
    ) -> None:
        """Models that are compared in pieces get only their outputs measured here, and `run_pieces` does the rest.

        That has the samples that memory can keep. If a gate needs the tensors, it is called whenever memory is full.
        """

        def observe(runners: Runners, item: tuple[int, Sample]) -> _Observation:
            index, sample = item
            expected: dict[str, Array] = {}
            tensors: _Errors = []
            with beside(partial(paired.outputs, runners.unmodified, sample), is_worthwhile=paired.in_pieces) as actual:
                for run in paired.passes(runners, sample):
                    expected = expected or paired.expected(run)
                    tensors += _errors(index, run)
                return _Observation(index, sample, digest(sample), expected, actual(), tensors)

        in_order = is_stateful(self.pairing.reference.graph) or is_stateful(self.pairing.quantized.graph)
        sizes = [math.prod(paired.shapes.get(pair.reference, pair.reference.shape)) for pair in self.pairing.pairs]
        workers = 1 if in_order or sum(sizes) < _WORTH_A_THREAD * len(sizes) else min(worker_count(), _MOST_WORKERS)
        workers = min(-(-workers // 2), paired.most_workers) if paired.in_pieces else workers
        room = _PIECEWISE_BYTES
        for seen in ordered_map(paired.start, observe, enumerate(samples), workers, background=paired.in_pieces):
            self._add(seen)
            if paired.in_pieces and room > 0:
                self._for_pieces.append(seen.sample)
                room -= sum(value.nbytes for value in seen.sample.values)
            if room <= 0 and gates_tensors:
                self.run_pieces(paired, on_progress)
                room = _PIECEWISE_BYTES
            on_progress("Comparing", self.samples, count)
        self.evaluation.check_labels()
        if self.device:
            self.device.finish()
            for output, result in self.device.results().items():
                self.outputs[output].device = result

    def run_pieces(self, paired: PairedRunner, on_progress: Progress) -> None:
        """Measure the tensors on the samples that `run` kept for that."""
        samples, self._for_pieces, before = self._for_pieces, [], dict(self.tensors)
        first, self._in_pieces = self._in_pieces, self._in_pieces + len(samples)
        if not samples or not self.pairing.pairs:
            return

        def take(number: int, run: SubgraphRun) -> _Errors:
            return _errors(first + number, run)

        workers, on_piece = min(worker_count(), _MOST_WORKERS), partial(on_progress, "Comparing tensors")
        try:
            for errors in piecewise_runs(paired, samples, take, workers=workers, on_piece=on_piece):
                self._add_tensors(errors)
        except RuntimeRefusalError:  # A piece cannot start at a tensor whose shape the file leaves out.
            self.tensors, runners = before, (whole := paired.whole()).start()
            for number, run in ((n, run) for n, each in enumerate(samples) for run in whole.passes(runners, each)):
                self._add_tensors(take(number, run))

    def notes(self) -> list[Note]:
        text = f"Inner tensors were compared on the first {self._in_pieces} samples, and the outputs on all."
        return [Note(text)] if self.tensors and 0 < self._in_pieces < self.samples else []

    def worst_samples(self) -> list[BadSample]:
        return self._worst.ranked(self.evaluation)

    def loss_db(self, compared: MeasuredOutput) -> float:
        """The SQNR of the worst part of an output's task, or of the output itself where that is what is traced."""
        return compared.worst_db if compared.is_traced_by_sqnr else self.task_db(compared.task)

    def task_db(self, task: Task) -> float:
        """The SQNR of the worst part of the task's loss."""
        return min((each.sqnr_db for each in self.evaluation.errors[task].values() if each.signal), default=LIMIT_DB)

    def _add_tensors(self, errors: _Errors) -> None:
        for pair, each in errors:
            self.tensors[pair] = self.tensors[pair] + each if pair in self.tensors else each

    def _add(self, seen: _Observation) -> None:
        sample, number = seen.sample, self.counts[seen.sample.entry]
        self.counts[sample.entry] += 1
        self.one_of_each.setdefault(sample.entry, sample)
        self._hash.update(seen.digest.to_bytes(8, "little"))
        if seen.digest in self._calibration:
            self.calibrated_on.add(seen.digest)
        if seen.index < _FIRST_KEPT and seen.index * sum(value.nbytes for value in sample.values) < _KEPT_BYTES:
            self.first.append(sample)
        self._add_tensors(seen.tensors)
        actual, errors = dict(seen.actual), {}
        captured = self.device.next(sample, seen.actual) if self.device else {}
        for output in self.pairing.calls[sample.entry].outputs:
            key, measured = output.reference.key, self.outputs[output]
            if output in captured:
                measured.add_device(seen.expected[key], actual[key], captured[output])
                actual[key] = captured[output]
            errors[output.name] = measured.add(seen.expected[key], actual[key])
        for score in self.evaluation.add(sample.entry, Answers(sample.values, seen.expected, actual)):
            self._worst.add(seen.index, number, sample, score, errors)


def _errors(index: int, run: SubgraphRun) -> _Errors:
    return [(pair, errors_of(pair, run, index < _FIRST_KEPT)) for pair in run.pairs if pair.listed]
