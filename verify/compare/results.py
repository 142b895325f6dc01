"""Turn the running sums into the rows of the report."""

import math
from collections.abc import Iterator

from fqtool.core.base.errors import listing
from fqtool.core.base.intervals import UNBOUNDED
from fqtool.core.base.notes import Note, counted
from fqtool.core.graph.value_graph import range_of, scale_of
from fqtool.core.metrics.error import Error
from fqtool.core.metrics.outputs import OutputComparison
from fqtool.verify.compare.accuracy import class_outputs
from fqtool.verify.compare.measurements import Measurements
from fqtool.verify.compare.pairs import Pairing, TensorPair
from fqtool.verify.compare.signatures import OutputPair
from fqtool.verify.compare.statistics import TensorErrors
from fqtool.verify.reports.report import (
    AccuracyResult,
    Histogram,
    Matched,
    OutputResult,
    SampleResult,
    SliceResult,
    TensorResult,
)

_HISTOGRAM_BINS = 64


def output_results(measured: Measurements) -> tuple[OutputResult, ...]:
    deciding = _deciding(measured)
    return tuple(_output(each, each.output in deciding) for each in measured.outputs.values() if each.samples)


def tensor_results(measured: Measurements) -> tuple[TensorResult, ...]:
    return tuple(_tensor(pair, measured.tensors[pair]) for pair in measured.pairing.pairs if pair in measured.tensors)


def matched(pairing: Pairing) -> Matched:
    named = [pair.by_name for pair in pairing.pairs if pair.listed]
    return Matched(sum(named), len(named) - sum(named), tuple(pairing.unmatched))


def accuracy_result(measured: Measurements) -> AccuracyResult | None:
    if (counts := measured.accuracy) is None:
        return None
    return AccuracyResult(counts.output.name, counts.reference_hits / counts.rows, counts.hits / counts.rows)


def sample_results(measured: Measurements) -> tuple[SampleResult, ...]:
    rows, counts, deciding = [], measured.accuracy, _deciding(measured)
    for bad in measured.worst_samples():
        before, after = bad.classes if bad.classes and bad.output in deciding else (None, None)
        label = counts.label_of(bad.number) if counts and counts.output is bad.output else None
        rows.append(SampleResult(bad.number, bad.output.name, _db(bad.error), bad.error.largest, before, after, label))
    return tuple(rows)


def notes(measured: Measurements) -> Iterator[Note]:
    """What limits the worth of the figures."""
    if measured.calibration_share >= 0.25:
        text = "The model was calibrated on these samples, which flatters it. Verify on samples that it has not seen."
        yield Note(text, warning=True)
    calls = zip(measured.pairing.calls, measured.counts, strict=True)
    if idle := [call.key for call, count in calls if not count]:
        yield Note(f"These signatures got no samples, and were not verified: {listing(idle)}.", warning=True)
    for tally in measured.outputs.values():
        if tally.misshapen:
            samples = counted(tally.misshapen, "sample")
            text = f'Output "{tally.output.name}" had another size in {samples}, counted as lost.'
            yield Note(text, warning=True)


def _deciding(measured: Measurements) -> set[OutputPair]:
    return {each.output for each in class_outputs(measured.outputs.values()) if each.decides or measured.accuracy}


def _output(tally: OutputComparison, decides: bool) -> OutputResult:
    name, from_device = tally.output.name, tally.on_host.count > 0
    low, high = (end if math.isfinite(end) else None for end in tally.ends)
    return OutputResult(
        name=name,
        dtype=str(tally.output.tensor.dtype),
        sqnr_db=_db(tally.error),
        max_abs_error=tally.error.largest,
        mean_error=_mean(tally.error),
        agreement=tally.agreement if decides or not tally.is_real else None,
        output_range=None if tally.ends == UNBOUNDED else (low, high),
        slices=tuple(
            SliceResult(name + part.suffix, part.axis, part.indices.start, part.indices.stop, round(part.sqnr_db, 3))
            for part in tally.parts()
        ),
        host_sqnr_db=_db(tally.on_host) if from_device else None,
        device_to_host_sqnr_db=_db(tally.device_to_host) if from_device else None,
    )


def _tensor(pair: TensorPair, tally: TensorErrors) -> TensorResult:
    tensor, step, has_own = pair.tensor, scale_of(pair.tensor), tally.per_layer.count > 0
    histogram = None
    if tally.histogram:
        start, stop, counts = tally.histogram.cropped(_HISTOGRAM_BINS)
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
        scale=step,
        zero_point=int(tensor.quantization.zero_point[0]) if step and tensor.quantization else None,
        range=range_of(tensor),
        sqnr_db=_db(tally.cumulative),
        max_abs_error=tally.cumulative.largest,
        mean_error=_mean(tally.cumulative),
        local_sqnr_db=_db(tally.per_layer) if has_own else None,
        local_max_abs_error=tally.per_layer.largest if has_own else None,
        local_max_steps=tally.max_lsb,
        histogram=histogram,
    )


def _db(error: Error) -> float:
    return round(error.sqnr_db, 3)


def _mean(error: Error) -> float:
    return error.total / max(error.count, 1)
