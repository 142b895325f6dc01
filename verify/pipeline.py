"""`verify_models`: match, measure, judge, diagnose and report."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from fqtool.core.base.choices import Kernels
from fqtool.core.base.errors import InputError
from fqtool.core.base.files import PathLike, check_output
from fqtool.core.base.notes import Note, Progress, no_progress
from fqtool.core.data.classes import listed_classes
from fqtool.core.data.labels import Labels, read_labels
from fqtool.core.data.options import DataOptions, Numbers
from fqtool.core.data.sources import Data, open_samples
from fqtool.core.graph.output_ranges import OutputRanges
from fqtool.core.graph.reader import Model
from fqtool.core.graph.signatures import entries
from fqtool.core.runtime.custom import load_libraries
from fqtool.core.runtime.interpreter import runtime_version
from fqtool.verify.compare import results
from fqtool.verify.compare.accuracy import Accuracy, class_count, class_outputs
from fqtool.verify.compare.device import Captured, DeviceOutputs
from fqtool.verify.compare.measurements import Measurements
from fqtool.verify.compare.models import Models, open_models
from fqtool.verify.compare.paired_run import PairedRunner
from fqtool.verify.compare.pairs import Pairing
from fqtool.verify.diagnosis.pipeline import diagnose
from fqtool.verify.gates.baseline import MAX_DRIFT_DB, Baseline, Drift, check_replaceable
from fqtool.verify.gates.limits import MIN_SQNR_DB, Limits, PerTensor, check_number, judge, per_tensor
from fqtool.verify.options import merged, read_settings
from fqtool.verify.reports.formats import check_form
from fqtool.verify.reports.report import Conditions, Report


def verify_models(
    original: Model,
    quantized: Model | None = None,
    data: Data | None = None,
    *,
    labels: Labels | None = None,
    report: PathLike | Iterable[PathLike] | None = None,
    min_sqnr: float | None = None,
    tolerance: float | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    min_agreement: float | None = None,
    max_accuracy_drop: float | None = None,
    tensor_min_sqnr: PerTensor | None = None,
    tensor_tolerance: PerTensor | None = None,
    output_range: OutputRanges | None = None,
    baseline: PathLike | None = None,
    update_baseline: bool = False,
    max_drift: float | None = None,
    kernels: Kernels | str | None = None,
    device_outputs: Captured | None = None,
    custom_op_library: PathLike | Iterable[PathLike] | None = None,
    resize: str | None = None,
    scale: Numbers | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    bgr: bool | None = None,
    max_samples: int | None = None,
    config: PathLike | None = None,
    on_progress: Progress = no_progress,
) -> Report:
    """Measure how far `quantized` is from `original` on `data`, and hold it to the gates.

    Models are paths or contents. Alone, `original` is a model with NumericVerify operators. The options are the flags
    of `fqtool verify`, and win over those in the settings file `config`. A failed gate is no exception: see `.passed`.
    """
    given = dict(locals())
    for name in ("original", "quantized", "config", "on_progress"):
        del given[name]
    options = _Options(**merged({} if config is None else read_settings(config), given))
    return _Run(options, original, quantized).finish(on_progress)


@dataclass(frozen=True, kw_only=True)
class _Options:
    """The arguments of verify_models, with their defaults."""

    data: Data | None = None
    labels: Labels | None = None
    report: PathLike | Iterable[PathLike] = ()
    min_sqnr: float = MIN_SQNR_DB
    tolerance: float | None = None
    atol: float | None = None
    rtol: float | None = None
    min_agreement: float | None = None
    max_accuracy_drop: float | None = None
    tensor_min_sqnr: PerTensor = ()
    tensor_tolerance: PerTensor = ()
    output_range: OutputRanges = ()
    baseline: PathLike | None = None
    update_baseline: bool = False
    max_drift: float | None = None
    kernels: Kernels | str | None = None
    device_outputs: Captured | None = None
    custom_op_library: PathLike | Iterable[PathLike] = ()
    resize: str | None = None
    scale: Numbers | None = None
    mean: Numbers | None = None
    std: Numbers | None = None
    bgr: bool = False
    max_samples: int | None = None


class _Run:
    """Everything is checked while it is built, so that bad input costs no waiting."""

    def __init__(self, options: _Options, original: Model, quantized: Model | None) -> None:
        if options.data is None:
            raise InputError("there are no samples to verify on. Give them with --data.")
        self.options, self.data, self.notes = options, options.data, list[Note]()
        self.reports = _paths(options.report)
        inputs = (original, quantized, options.data, options.labels, options.device_outputs)
        for path in self.reports:
            check_form(path)
            check_output(path, *inputs, options.baseline)
        self.baseline = self._baseline(inputs)
        self.data_options = DataOptions(
            options.resize, options.scale, options.mean, options.std, options.bgr, options.max_samples
        )
        kernels = None if options.kernels is None else Kernels.parse(options.kernels, "--kernels")
        registerers = load_libraries(_paths(options.custom_op_library))
        self.models = open_models(original, quantized, options.output_range, kernels, registerers, self.notes)
        self.pairing = Pairing(self.models.reference, self.models.quantized, self.models.output_ranges)
        self.limits = _limits(options, self.models, self.pairing)

    def finish(self, on_progress: Progress) -> Report:
        reference, measured = self.models.reference, Measurements(self.pairing, self.limits.atol, self.limits.rtol)
        stream = open_samples(
            self.data, entries(reference), options=self.data_options, metadata=reference.metadata, notes=self.notes
        )
        measured.accuracy = self._accuracy(measured)
        if self.options.device_outputs is not None:
            measured.device = DeviceOutputs(self.options.device_outputs, list(measured.outputs))
        first = next(stream.samples)
        paired = PairedRunner(self.pairing, self.models.runtime, first, self.models.unrounded_inputs, self.notes)
        measured.run(paired, chain([first], stream.samples), stream.count, on_progress)
        gates = [*self.models.gates, *judge(measured, self.limits)]
        kernels = self.models.runtime.kernels
        device = measured.device.name if measured.device else None
        report = Report(
            passed=all(gate.passed for gate in gates),
            reference=reference.name,
            quantized=self.models.quantized.name,
            samples=measured.samples,
            conditions=Conditions(stream.name, measured.data_digest, runtime_version(kernels), str(kernels), device),
            gates=tuple(gates),
            findings=tuple(diagnose(measured, paired, gates, self.notes, on_progress)),
            outputs=results.output_results(measured),
            accuracy=results.accuracy_result(measured),
            worst_samples=results.sample_results(measured),
            matched=results.matched(self.pairing),
            notes=(*self.notes, *results.notes(measured)),
            tensors=results.tensor_results(measured),
        )
        report = self._against_baseline(report)
        for path in self.reports:
            report.save(path)
        return report

    def _baseline(self, inputs: tuple[object, ...]) -> Baseline | None:
        path, update = self.options.baseline, self.options.update_baseline
        check_number("max-drift", self.options.max_drift, least=0)
        if path is None:
            if update or self.options.max_drift is not None:
                flag = "--update-baseline" if update else "--max-drift"
                raise InputError(f"{flag} needs a baseline. Name its file with --baseline.")
            return None
        if Path(path).resolve() in {each.resolve() for each in self.reports}:
            raise InputError(f"{path} is both the baseline and a report. Give each a file of its own.")
        if update:
            check_output(path, *inputs)
            check_replaceable(path)
        return None if update else Baseline.read(path)

    def _against_baseline(self, report: Report) -> Report:
        if self.options.baseline is not None and self.options.update_baseline:
            Baseline.of(report).write(self.options.baseline)
            return replace(report, notes=(*report.notes, Note(f"Wrote the baseline {self.options.baseline}.")))
        if self.baseline is None:
            return report
        limit = MAX_DRIFT_DB if self.options.max_drift is None else self.options.max_drift
        drift = Drift(self.baseline, report, limit)
        gates = (*report.gates, *drift.gates())
        return replace(
            report,
            passed=all(gate.passed for gate in gates),
            gates=gates,
            findings=tuple(sorted((*report.findings, *drift.findings()), key=lambda each: each.severity != "error")),
            notes=(*report.notes, *drift.notes()),
        )

    def _accuracy(self, measured: Measurements) -> Accuracy | None:
        reference, labels = self.models.reference, None
        for tally in class_outputs(measured.outputs.values())[:1]:
            if self.options.labels is not None or tally.decides or self.limits.max_accuracy_drop is not None:
                labels = read_labels(
                    self.options.labels,
                    self.data,
                    options=self.data_options,
                    class_names=listed_classes(reference.files, class_count(tally)),
                    entries=entries(reference),
                    classes=class_count(tally),
                    notes=self.notes,
                )
            if labels is not None:
                return Accuracy(tally.output, labels)
        if self.limits.max_accuracy_drop is not None:
            raise InputError("--max-accuracy-drop needs the true classes. Give them with --labels.")
        return None


def _limits(options: _Options, models: Models, pairing: Pairing) -> Limits:
    listed = [pair for pair in pairing.pairs if pair.listed]
    names = {
        alias: each.name for call in pairing.calls for each in call.outputs for alias in (*each.aliases, each.name)
    }
    stepped = {pair.name: pair.name for pair in listed if pair.scale}
    return Limits(
        min_sqnr=options.min_sqnr,
        tolerance=models.tolerance if options.tolerance is None else options.tolerance,
        atol=options.atol,
        rtol=options.rtol,
        min_agreement=options.min_agreement,
        max_accuracy_drop=options.max_accuracy_drop,
        tensor_min_sqnr=per_tensor(
            "tensor-min-sqnr", options.tensor_min_sqnr, names | {p.name: p.name for p in listed}
        ),
        tensor_tolerance=per_tensor("tensor-tolerance", options.tensor_tolerance, stepped),
    )


def _paths(given: PathLike | Iterable[PathLike]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else [Path(each) for each in given]
