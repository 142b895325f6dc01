"""Turn the running sums into the rows of the report."""

import math
from collections.abc import Iterator

from fqtool.core.base.errors import listing
from fqtool.core.base.intervals import UNBOUNDED
from fqtool.core.base.notes import Note, counted
from fqtool.core.graph.value_graph import range_of, scale_of
from fqtool.core.metrics.top1 import looks_like_classes
from fqtool.core.metrics.error import Error
from fqtool.verify.compare.measurements import Measurements
from fqtool.verify.compare.outputs import MeasuredOutput, class_outputs
from fqtool.verify.compare.pairs import TensorPair
from fqtool.verify.compare.results import (
    AccuracyResult,
    Conditions,
    Histogram,
    Matched,
    OutputResult,
    Results,
    SampleResult,
    SliceResult,
    TensorResult,
)
from fqtool.verify.compare.signatures import OutputPair
from fqtool.verify.compare.statistics import TensorErrors

_HISTOGRAM_BINS = 64


def summarize(measured: Measurements, conditions: Conditions) -> Results:
    pairing, counts, deciding = measured.pairing, measured.accuracy, _deciding(measured)
    named = [pair.by_name for pair in pairing.pairs if pair.listed]
    accuracy = None
    if counts:
        accuracy = AccuracyResult(counts.output.name, counts.reference_hits / counts.rows, counts.hits / counts.rows)
    return Results(
        samples=measured.samples,
        conditions=conditions,
        outputs=tuple(_output(each, each.output in deciding) for each in measured.outputs.values() if each.samples),
        accuracy=accuracy,
        worst_samples=_samples(measured),
        matched=Matched(sum(named), len(named) - sum(named), tuple(pairing.unmatched)),
        tensors=tuple(_tensor(pair, measured.tensors[pair]) for pair in pairing.pairs if pair in measured.tensors),
    )


def _samples(measured: Measurements) -> tuple[SampleResult, ...]:
    rows, counts, deciding = [], measured.accuracy, _deciding(measured)
    for bad in measured.worst_samples():
        wanted, picked = bad.classes if bad.classes and bad.output in deciding else (None, None)
        label = counts.label_of(bad.number) if counts and counts.output is bad.output else None
        rows.append(SampleResult(bad.number, bad.output.name, _db(bad.error), bad.error.largest, wanted, picked, label))
    return tuple(rows)


def caveats(measured: Measurements) -> Iterator[Note]:
    """What limits how far the figures can be trusted."""
    if measured.calibration_share >= 0.25:
        text = "The model was calibrated on these samples, so its figures are optimistic. Verify on others."
        yield Note(text, warning=True)
    calls = zip(measured.pairing.calls, measured.counts, strict=True)
    if idle := [call.key for call, count in calls if not count]:
        yield Note(f"These signatures got no samples, and were not verified: {listing(idle)}.", warning=True)
    for compared in measured.outputs.values():
        if compared.misshapen:
            samples = counted(compared.misshapen, "sample")
            text = f'Output "{compared.output.name}" had another size in {samples}, counted as lost.'
            yield Note(text, warning=True)


def _deciding(measured: Measurements) -> set[OutputPair]:
    outputs = class_outputs(measured.outputs.values())
    return {each.output for each in outputs if looks_like_classes(each.spec) or measured.accuracy}


def _output(compared: MeasuredOutput, decides: bool) -> OutputResult:
    name, from_device = compared.output.name, compared.on_host.count > 0
    low, high = (end if math.isfinite(end) else None for end in compared.spec.bounds)
    return OutputResult(
        name=name,
        dtype=str(compared.output.tensor.dtype),
        sqnr_db=_db(compared.error),
        max_abs_error=compared.error.largest,
        mean_error=_mean(compared.error),
        agreement=compared.agreement if decides or not compared.spec.is_real else None,
        output_range=None if compared.spec.bounds == UNBOUNDED else (low, high),
        slices=tuple(
            SliceResult(name + part.suffix, part.axis, part.indices.start, part.indices.stop, round(part.sqnr_db, 3))
            for part in compared.slices()
        ),
        host_sqnr_db=_db(compared.on_host) if from_device else None,
        device_to_host_sqnr_db=_db(compared.device_to_host) if from_device else None,
        task="classification" if decides else "regression",
        metrics=compared.metrics if decides else {},
    )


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
