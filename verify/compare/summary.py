"""Turn the running sums into the rows of the report."""

import math
from collections.abc import Iterator

from fqtool.core.base.choices import TaskKind
from fqtool.core.base.errors import listing
from fqtool.core.base.intervals import UNBOUNDED
from fqtool.core.base.notes import Note, counted
from fqtool.core.graph.value_graph import range_of, scale_of
from fqtool.core.metrics.error import Error
from fqtool.core.metrics.evaluation import Evaluation
from fqtool.core.metrics.tasks.classification import Classification
from fqtool.core.metrics.tasks.confusion import Confusion, recalls, totals
from fqtool.core.metrics.tasks.detection_lists import DetectionList
from fqtool.verify.compare.measurements import Measurements
from fqtool.verify.compare.outputs import MeasuredOutput, class_outputs
from fqtool.verify.compare.pairs import TensorPair
from fqtool.verify.compare.results import (
    AccuracyResult,
    ClassResult,
    Conditions,
    Histogram,
    Matched,
    OutputResult,
    Results,
    SliceResult,
    TensorResult,
)
from fqtool.verify.compare.statistics import TensorErrors

_HISTOGRAM_BINS = 64


def summarize(measured: Measurements, conditions: Conditions) -> Results:
    pairing, deciding = measured.pairing, class_outputs(measured.outputs.values())
    named = [pair.by_name for pair in pairing.pairs if pair.listed]
    accuracy = _accuracy(measured.evaluation)
    return Results(
        samples=measured.samples,
        conditions=conditions,
        outputs=tuple(
            _output(each, measured.evaluation, each in deciding) for each in measured.outputs.values() if each.samples
        ),
        accuracy=accuracy,
        worst_samples=tuple(bad.result for bad in measured.worst_samples()),
        labelled_predictions=measured.evaluation.labels_used if accuracy else 0,
        matched=Matched(sum(named), len(named) - sum(named), tuple(pairing.unmatched)),
        tensors=tuple(_tensor(pair, measured.tensors[pair]) for pair in pairing.pairs if pair in measured.tensors),
    )


def _accuracy(evaluation: Evaluation) -> AccuracyResult | None:
    if evaluation.truth and "float_accuracy" in (found := evaluation.metrics.get(evaluation.truth.task.output, {})):
        return AccuracyResult(evaluation.truth.task.output.name, found["float_accuracy"], found["accuracy"])
    return None


def caveats(measured: Measurements) -> Iterator[Note]:
    """What limits how far the figures can be trusted."""
    if measured.calibration_share >= 0.25:
        text = "The model was calibrated on these samples, so its figures are optimistic. Verify on others."
        yield Note(text, warning=True)
    calls = zip(measured.pairing.calls, measured.counts, strict=True)
    if idle := [call.key for call, count in calls if not count]:
        yield Note(f"These signatures got no samples, and were not verified: {listing(idle)}.", warning=True)
    for compared in measured.outputs.values():
        if compared.misshapen and not isinstance(compared.task, DetectionList):
            samples = counted(compared.misshapen, "sample")
            text = f'Output "{compared.output.name}" had another size in {samples}, counted as lost.'
            yield Note(text, warning=True)
    yield from (Note(text, warning=True) for text in measured.evaluation.caveats())


def _output(compared: MeasuredOutput, evaluation: Evaluation, may_decide: bool) -> OutputResult:
    task, tally = compared.task, evaluation.tallies.get(compared.task)
    confusion = task.confusion(tally) if tally and isinstance(task, Classification) else None
    decides = may_decide or isinstance(task, Classification) or not compared.spec.is_real
    confusion = None if task.kind is TaskKind.LANGUAGE_MODEL else confusion
    name, from_device = compared.output.name, compared.on_host.count > 0
    low, high = (end if math.isfinite(end) else None for end in compared.spec.bounds)
    return OutputResult(
        name=name,
        dtype=str(compared.output.tensor.dtype),
        sqnr_db=_db(compared.error),
        max_abs_error=compared.error.largest,
        mean_error=_mean(compared.error),
        agreement=compared.agreement if decides else None,
        output_range=None if compared.spec.bounds == UNBOUNDED else (low, high),
        slices=tuple(
            SliceResult(name + part.suffix, part.axis, part.indices.start, part.indices.stop, round(part.sqnr_db, 3))
            for part in compared.slices()
        ),
        host_sqnr_db=_db(compared.on_host) if from_device else None,
        device_to_host_sqnr_db=_db(compared.device_to_host) if from_device else None,
        task=str(task.kind),
        metrics=evaluation.metrics.get(task.output, {}) if compared.leads_task else {},
        task_reason=task.reason,
        classes=tuple(_classes(confusion)) if confusion else (),
        confusion=tuple((*pair, count) for pair, count in sorted(confusion.pairs.items())) if confusion else (),
        device=compared.device,
    )


def _classes(confusion: Confusion) -> Iterator[ClassResult]:
    predicted, labelled = totals(confusion.pairs), totals(confusion.labels)
    kept, ours, theirs = map(recalls, (confusion.pairs, confusion.float_labels, confusion.labels))
    for n in confusion.classes():
        yield ClassResult(n, confusion.name(n), predicted[n], kept.get(n), labelled[n], ours.get(n), theirs.get(n))


def _tensor(pair: TensorPair, errors: TensorErrors) -> TensorResult:
    tensor, scale, has_per_layer = pair.tensor, scale_of(pair.tensor), errors.per_layer.count > 0
    histogram = None
    if errors.histogram:
        start, stop, counts = errors.histogram.cropped(_HISTOGRAM_BINS)
        histogram = Histogram(start, stop, tuple(counts))
    return TensorResult(
        name=pair.name,
        op=pair.label,
        dtype=str(tensor.dtype),
        shape=tensor.shape_signature or tensor.shape,
        subgraph=pair.subgraph,
        source_name=pair.source_name,
        quantized_name=tensor.name,
        matched_by="name" if pair.by_name else "structure",
        scale=scale,
        zero_point=int(tensor.quantization.zero_point[0]) if scale and tensor.quantization else None,
        range=range_of(tensor),
        sqnr_db=_db(errors.cumulative),
        max_abs_error=errors.cumulative.largest,
        mean_error=_mean(errors.cumulative),
        local_sqnr_db=_db(errors.per_layer) if has_per_layer else None,
        local_max_abs_error=errors.per_layer.largest if has_per_layer else None,
        local_max_steps=errors.max_lsb,
        histogram=histogram,
    )


def _db(error: Error) -> float:
    return round(error.sqnr_db, 3)


def _mean(error: Error) -> float:
    return error.total / max(error.count, 1)
