"""`verify_models`: compare, judge, diagnose and report."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import cast

from fqtool.core.base.choices import Kernels
from fqtool.core.base.errors import InputError, listing
from fqtool.core.base.files import check_output
from fqtool.core.base.notes import Note
from fqtool.core.base.options import as_list, takes_options
from fqtool.core.data.sources import Data, open_samples
from fqtool.core.graph.signatures import entries
from fqtool.core.metrics.custom import CustomMetric
from fqtool.core.metrics.evaluation import Evaluation
from fqtool.core.metrics.tasks.examples import Examples
from fqtool.core.metrics.tasks.inference import infer_tasks
from fqtool.core.metrics.tasks.task import Task
from fqtool.core.metrics.truth import read_truth
from fqtool.core.operators.targets import recorded_target
from fqtool.core.runtime.delegation import Delegation, delegation_notes, find_delegation
from fqtool.core.runtime.interpreter import runtime_version
from fqtool.verify.compare.device import DeviceOutputs
from fqtool.verify.compare.measurements import Measurements
from fqtool.verify.compare.models import Models, open_models
from fqtool.verify.compare.paired_run import PairedRunner
from fqtool.verify.compare.pairs import Pairing
from fqtool.verify.compare.results import Conditions, Results
from fqtool.verify.compare.summary import caveats, summarize
from fqtool.verify.diagnosis.finding import Finding
from fqtool.verify.diagnosis.model_checks import drifted_layers
from fqtool.verify.diagnosis.pipeline import diagnose
from fqtool.verify.gates.baseline import MAX_DRIFT_DB, Baseline, Drift, check_replaceable
from fqtool.verify.gates.latency import slowdown_gate
from fqtool.verify.gates.limits import Limits, check_number, judge
from fqtool.verify.options import VerifyOptions
from fqtool.verify.reports.report import Report, check_format
from fqtool.verify.saving import Outcome, explaining_kept_baselines, save, with_baseline_note
from fqtool.verify.settings.file import with_settings


@takes_options(VerifyOptions)
def verify_models(options: VerifyOptions) -> Report:
    """Measure how far `quantized` is from `original` on `data`, and hold it to the gates.

    Models are paths or contents, and `original` may be what `convert` takes. Alone, it is a model with NumericVerify
    operators. The options are the flags of `fqtool verify`, and win over those in the settings file `config`.
    A failed gate is no exception: see `.passed`.
    """
    return verify(options)


def verify(options: VerifyOptions) -> Report:
    with explaining_kept_baselines(options.update_baseline):
        outcome = evaluate(with_settings(options))
        outcome = with_baseline_note(outcome, passed=outcome.report.passed)
        save([outcome], passed=outcome.report.passed)
    return outcome.report


def evaluate(options: VerifyOptions) -> Outcome:
    """Verify one model, and write nothing."""
    if options.data is None:
        raise InputError("there are no samples to verify on. Give them with --data.")
    # All that can be checked is checked first, so that bad input costs no waiting.
    paths = _report_paths(options)
    baseline = _read_baseline(options, paths)
    models = open_models(options)
    pairing = Pairing(models.reference, models.quantized, models.output_ranges, with_tensors=not options.outputs_only)
    limits = Limits(options, models, pairing)

    is_held = baseline is not None and not options.update_baseline
    gates_tensors = limits.needs_tensors or options.baseline is not None
    measured, paired, conditions, data_notes = measure(options, models, pairing, limits.custom, gates_tensors)
    if gates_tensors:  # Otherwise a large model's inner tensors, which take most of the time, come after the verdict.
        measured.run_pieces(paired, options.on_progress)
    gates, waivers = judge(measured, limits)
    if options.max_slowdown is not None:
        gates.append(slowdown_gate(models, measured, options.max_slowdown, options.on_progress))
    delegation = _delegation(models, pairing)

    def results() -> Results:
        found = summarize(measured, conditions)
        return replace(found, quantized_bytes=models.quantized_bytes, reference_digest=models.reference_digest)

    def report(found: Results, findings: list[Finding], diagnosis_notes: list[Note]) -> Report:
        notes = [*models.notes, *data_notes, *paired.notes, *diagnosis_notes, *caveats(measured), *waivers]
        notes, all_gates = [*notes, *delegation_notes(delegation)], list(gates)
        if baseline and is_held:
            drift = Drift(baseline, found, MAX_DRIFT_DB if options.max_drift is None else options.max_drift)
            all_gates += drift.gates()
            findings = sorted([*findings, *drifted_layers(drift, found)], key=lambda each: each.severity != "error")
            notes += drift.notes(with_tensors=pairing.with_tensors)
        return Report(
            passed=all(gate.passed for gate in all_gates),
            reference=models.reference.name,
            quantized=models.quantized.name,
            gates=tuple(all_gates),
            findings=tuple(findings),
            notes=tuple(notes),
            delegation=delegation,
            **vars(found),
        )

    if options.on_verdict and paired.in_pieces and pairing.with_tensors:
        options.on_verdict(report(results(), [], []))
    measured.run_pieces(paired, options.on_progress)
    found = results()
    findings, diagnosis_notes = diagnose(measured, paired, gates, options.on_progress)
    final = report(found, findings, [*measured.notes(), *diagnosis_notes])
    return Outcome(final, paths, baseline, Baseline.of(found), options.baseline if options.update_baseline else None)


def measure(
    options: VerifyOptions,
    models: Models,
    pairing: Pairing,
    custom: Sequence[CustomMetric],
    gates_tensors: bool = False,
) -> tuple[Measurements, PairedRunner, Conditions, list[Note]]:
    reference, data = models.reference, cast(Data, options.data)
    stream = open_samples(data, entries(reference), options=options, metadata=reference.metadata)
    first = next(stream.samples)
    paired = PairedRunner(pairing, models.runtime, first, models.unrounded_inputs)
    examples = Examples(reference, chain([first], stream.samples), paired.host, models.output_ranges)
    tasks, needs_classes = _tasks(examples, models, options), options.max_accuracy_drop is not None
    truth, label_notes = read_truth(
        examples, tasks, options.labels, data, options, needs_classes=needs_classes, has_custom_metric=bool(custom)
    )
    evaluation = Evaluation(truth.among(tasks) if truth else tasks, custom, truth)
    measured = Measurements(pairing, evaluation, options.atol, options.rtol)
    if options.device_outputs is not None:
        tries_micro = options.kernels is None and not paired.in_pieces
        measured.device = DeviceOutputs(options.device_outputs, pairing, models.runtime, stream.count, tries_micro)
    samples = chain(examples.samples, stream.samples)
    measured.run(paired, samples, stream.count, options.on_progress, gates_tensors=gates_tensors)
    kernels, device = models.runtime.kernels, measured.device.name if measured.device else None
    conditions = Conditions(stream.name, measured.data_digest, runtime_version(kernels), str(kernels), device)
    device_notes = measured.device.notes() if measured.device else []
    return measured, paired, conditions, [*label_notes, *stream.notes, *device_notes]


def _delegation(models: Models, pairing: Pairing) -> Delegation | None:
    """Not for other kernels, or for a model that was made for a target without the delegate."""
    target = recorded_target(pairing.settings)
    applies = models.runtime.kernels is Kernels.XNNPACK and target and target.delegate
    return find_delegation(models.quantized, models.runtime) if applies else None


def _tasks(examples: Examples, models: Models, options: VerifyOptions) -> list[Task]:
    try:
        return infer_tasks(examples, models.tasks)
    except InputError:
        if options.task:
            raise
        raise InputError(
            f"{models.quantized.name} was quantized with --task {listing(models.tasks)}, but its outputs cannot be "
            "read so. Give --task auto, or another kind."
        ) from None


def input_files(options: VerifyOptions) -> tuple[object, ...]:
    return options.original, options.quantized, options.data, options.labels, options.device_outputs


def _report_paths(options: VerifyOptions) -> list[Path]:
    paths = [Path(each) for each in as_list(options.report)]
    for path in paths:
        check_format(path)
        check_output(path, *input_files(options), options.baseline)
    return paths


def _read_baseline(options: VerifyOptions, reports: list[Path]) -> Baseline | None:
    """None if there is none. One that is to be replaced may be absent or damaged."""
    path, update = options.baseline, options.update_baseline
    check_number("max-drift", options.max_drift, least=0)
    if path is None:
        if update or options.max_drift is not None:
            flag = "--update-baseline" if update else "--max-drift"
            raise InputError(f"{flag} needs a baseline. Name its file with --baseline.")
        return None
    if Path(path).resolve() in {each.resolve() for each in reports}:
        raise InputError(f"{path} is both the baseline and a report. Give each a file of its own.")
    if not update:
        return Baseline.read(path)
    check_output(path, *input_files(options))
    check_replaceable(path)
    before = None
    with suppress(InputError):
        before = Baseline.read(path)
    if before and before.tensors and options.outputs_only:
        raise InputError(f"{path} gates inner tensors, which would be lost. Update it without --outputs-only.")
    return before
