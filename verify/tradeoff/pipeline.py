"""`compare`: calibrate once, make each form, judge and time every model, and recommend one."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from itertools import islice
from pathlib import Path
from typing import Any, cast

from fqtool.core.base.choices import Effort, TargetName
from fqtool.core.base.errors import InputError
from fqtool.core.base.files import PathLike, check_output, write_files
from fqtool.core.base.notes import Note, Progress
from fqtool.core.base.options import as_items, as_list, takes_options
from fqtool.core.calibration.pipeline import Calibration, calibrate
from fqtool.core.data.options import DataOptions
from fqtool.core.graph.reader import Model
from fqtool.core.operators.targets import TARGETS
from fqtool.core.pipeline import quantize
from fqtool.core.runtime.interpreter import host_target, runtime_version
from fqtool.core.runtime.timing import latencies
from fqtool.core.source import read_source
from fqtool.verify.options import VerifyOptions
from fqtool.verify.tradeoff.content import FLOAT
from fqtool.verify.tradeoff.formats import Comparison, format_of
from fqtool.verify.tradeoff.forms import Form, command, forms_for
from fqtool.verify.tradeoff.measuring import Measured, measure_model, timing_kernels
from fqtool.verify.tradeoff.options import CompareOptions
from fqtool.verify.tradeoff.ranking import recommend, with_marks

_DATA = tuple(each.name for each in fields(DataOptions))
_SHARED = ("task", "output_range", "custom_op_library")  # `quantize` and `verify` both take these.
_REPEATABLE = (*_SHARED, "min_metric", "max_metric", "metric", "inputs", "outputs")


@takes_options(CompareOptions)
def compare(options: CompareOptions) -> Comparison:
    """Make the forms of a float `model` that suit the target, and weigh them and any `quantized` files on `data`.

    The options are those of `fqtool compare`. With `output`, the forms are written into that folder.
    """
    run = _Run(options)
    # All that can be checked is checked first, so that bad input costs no waiting.
    measured = [run.measure(FLOAT, run.source)]
    given = [run.measure(name, model) for name, model in run.given.items()]
    calibration = run.calibrate()
    files: dict[PathLike, bytes] = {}
    skipped: dict[str, str] = {}
    for form in run.forms:
        try:
            files[run.path_of(form)], found = run.make(form, calibration)
            measured.append(found)
        except InputError as error:
            skipped[form.name] = (
                "it needs --calib." if form.needs_calib and not calibration else " ".join(str(error).split())
            )
    if not files and not given:
        raise InputError(f"no form of {run.name} could be made: {list(skipped.values())[-1]}")
    notes = [*run.notes, *(calibration.notes if calibration else ())]
    result = _comparison(run, [*measured, *given], skipped, notes)
    reports = {path: format_of(path)(result) for path in run.reports}
    write_files({**(files if options.output is not None else {}), **reports})
    return result


class _Run:
    """The options of one comparison, checked."""

    def __init__(self, options: CompareOptions) -> None:
        if options.data is None:
            raise InputError("there are no samples to compare on. Give some that calibration did not see as --data.")
        self.options = options = _rereadable(options)
        self.target = TARGETS[TargetName.parse(options.target, "--target") if options.target else host_target()]
        if options.effort is not None:
            Effort.parse(options.effort, "--effort")
        self.forms, self.reports = forms_for(self.target), as_list(options.report)
        is_content = isinstance(options.quantized, bytes | bytearray | memoryview)
        models: list[Any] = [options.quantized] if is_content else as_list(options.quantized)
        taken = {FLOAT, *(form.name for form in self.forms)}
        self.given = {_name_of(model, number, taken): model for number, model in enumerate(models, 1)}
        written = [*self.reports, *(map(self.path_of, self.forms) if options.output is not None else ())]
        for path in written:
            check_output(path, options.model, models, options.data, options.calib, options.labels)
        for path in self.reports:
            format_of(path)
        graph, notes = read_source(options.model, options.inputs, options.outputs, options.on_progress)
        self.source, self.name, self.notes = cast(Model, graph.source), graph.name, list(notes)

    def path_of(self, form: Form) -> Path:
        return Path(self.options.output or "") / f"{form.name}.tflite"

    def calibrate(self) -> Calibration | None:
        calib = self.options.calib
        if calib is None or isinstance(calib, Calibration):
            return calib
        keywords = self._keywords(*_DATA, "custom_op_library")
        return calibrate(self.source, calib=calib, on_progress=self.options.on_progress, **keywords)

    def make(self, form: Form, calibration: Calibration | None) -> tuple[bytes, Measured]:
        common, progress = self._keywords("target", "effort", *_SHARED), self._progress(form.name)
        data = self._keywords("calib", *_DATA) if calibration else {}
        for own in form.attempts:
            try:
                model = quantize(self.source, calib=calibration, on_progress=progress, **own, **common).model
                break
            except InputError:
                if own is form.attempts[-1]:
                    raise
        flags = {**data, **own, **common, **self._keywords("inputs", "outputs")}
        return model, self.measure(form.name, model, command(self.options.model, flags, str(self.path_of(form))))

    def measure(self, name: str, model: Model, made_by: str | None = None) -> Measured:
        keywords = self._keywords(*_DATA, *_SHARED, "data", "labels", "metric", "min_metric", "max_metric")
        options = VerifyOptions(self.source, model, on_progress=self._progress(name), **keywords)
        return measure_model(name, options, self.target, TARGETS[host_target()], made_by)

    def _keywords(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self.options, name) for name in names}

    def _progress(self, name: str) -> Progress:
        return lambda stage, done, total: self.options.on_progress(f"{name}: {stage}", done, total)


def _rereadable(options: CompareOptions) -> CompareOptions:
    """Every model reads the options again, which an iterator would not allow."""
    values = {name: getattr(options, name) for name in _REPEATABLE}
    lists: dict[str, Any] = {
        name: as_items(each) for name, each in values.items() if each and not isinstance(each, Mapping)
    }
    if isinstance(options.data, Iterator):
        kept = list(islice(options.data, options.max_samples))
        lists["data"] = lambda: iter(kept)
    if isinstance(options.labels, Iterator):
        lists["labels"] = list(options.labels)
    return replace(options, **lists)


def _name_of(model: Model, number: int, taken: set[str]) -> str:
    name = os.fspath(model) if isinstance(model, str | os.PathLike) else f"given {number}"
    return f"./{name}" if name in taken else name


def _comparison(run: _Run, measured: Sequence[Measured], skipped: dict[str, str], notes: list[Note]) -> Comparison:
    options, first = run.options, measured[0]
    seconds = latencies([each.timed for each in measured], options.on_progress)
    rows = [replace(each.row, latency_ms=float(f"{s * 1e3:.4g}")) for each, s in zip(measured, seconds, strict=True)]
    rows = with_marks([replace(rows[0], problems=()), *rows[1:]])
    notes = [*notes, *(note for each in measured for note in each.notes)]
    if any(each.data_digest != first.data_digest for each in measured):
        notes.append(Note("--data gave each model other samples, so they compare roughly. Seed the generator.", True))
    name, reason = recommend(rows[0], rows[1:], has_limits=bool(options.min_metric or options.max_metric))
    return Comparison(
        reference=run.name,
        target=run.target.name,
        samples=first.samples,
        timed_on=f"{runtime_version()}, {timing_kernels(run.target)} kernels, one thread",
        models=tuple(rows),
        main_metrics=first.main_metrics,
        recommended=name,
        reason=reason,
        skipped=skipped,
        notes=tuple(dict.fromkeys(notes)),
    )
