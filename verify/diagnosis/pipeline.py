"""Findings, worst first. A model that is sound is searched only if one of its operators is plainly wrong."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from fqtool.core.base.notes import Note, Progress
from fqtool.core.metrics.error import decibels
from fqtool.core.metrics.tasks.detection import Detection
from fqtool.core.runtime.program import RuntimeRefusalError
from fqtool.verify.compare.measurements import Measurements
from fqtool.verify.compare.outputs import MeasuredOutput
from fqtool.verify.compare.paired_run import PairedRunner
from fqtool.verify.compare.pairs import TensorPair
from fqtool.verify.diagnosis import model_checks, operators, ranges
from fqtool.verify.diagnosis.advice import BEST_EFFORT, BUDGET, Explanation, rewrites_first, try_flags
from fqtool.verify.diagnosis.bisection import Segment, worst_layers
from fqtool.verify.diagnosis.evidence import ErrorKind, LayerEvidence, examine
from fqtool.verify.diagnosis.faults import broken_operators, origin_of
from fqtool.verify.diagnosis.finding import Cause, Finding
from fqtool.verify.diagnosis.grouping import for_all_alike, merged_by_pattern
from fqtool.verify.diagnosis.replay import Replay
from fqtool.verify.gates.gate import Gate

SOUND_DB = 20.0
_VALUE_GATES = frozenset({"min-sqnr", "tensor-min-sqnr", "atol", "rtol"})
_OUTPUT_GATES = _VALUE_GATES | {"min-agreement", "max-accuracy-drop", "min-metric", "max-metric"}
_EXPLAIN = {
    ErrorKind.CLIPPING: ranges.clipped,
    ErrorKind.ROUNDING: ranges.too_coarse,
    ErrorKind.OPERATOR: operators.miscomputed,
}
_FROM_WRONG_DATA = frozenset({Cause.CLIPPED_RANGE, Cause.FIXED_RANGE, Cause.OUTLIER_RANGE, Cause.ACCUMULATED_ERROR})
_MOST_SIGNATURES = 3
_GOAL_GAIN_DB = 6.0  # What a budget that is advised asks for.
_SPREAD_OUT_DB = 6.0  # An operator that is this much better than the whole causes under a quarter of the noise.


@dataclass(frozen=True)
class _WeakSignature:
    """A signature that calls for an explanation."""

    entry: int
    worst_db: float
    only: set[TensorPair] | None = None  # If its outputs are sound: the broken operators, which alone get findings.


def diagnose(
    measured: Measurements, paired: PairedRunner, gates: list[Gate], on_progress: Progress
) -> tuple[list[Finding], list[Note]]:
    failed = {gate.tensor for gate in gates if not gate.passed and gate.kind in _OUTPUT_GATES}
    severity = "error" if failed else "warning"
    # A gate on the values themselves can fail for an error that the task ignores, and that error is the one to explain.
    failed_on_values = {gate.tensor for gate in gates if not gate.passed and gate.kind in _VALUE_GATES}
    for output, compared in measured.outputs.items():
        compared.is_traced_by_sqnr |= output.name in failed_on_values
    past_limit = {gate.tensor for gate in gates if not gate.passed and gate.kind == "max-device-lsb"}
    device = list(model_checks.device_mismatches(measured, severity, past_limit))
    traced, notes = list[Finding](), list[Note]()
    weak = _weak_signatures(measured, failed, {each.tensor for each in device})[:_MOST_SIGNATURES]
    if not measured.pairing.with_tensors:
        weak, notes = [], [Note("For the cause, verify again without --outputs-only.")] * bool(failed)
    elif weak and paired.in_pieces and not failed and not broken_operators(measured):
        text = f"The task's SQNR is {weak[0].worst_db:.1f} dB. So large a model is traced only if an output fails"
        weak, notes = [], [Note(f"{text}: a stricter --min-metric or --min-sqnr shows where its error comes from.")]
    for call in weak:
        try:
            traced += _trace(measured, paired, call, severity, on_progress)
        except RuntimeRefusalError as error:
            notes.append(Note(f"The error could not be traced to an operator: {error.reason}", warning=True))
    effects = {each.tensor: each.effect_db for each in traced}
    mismatched = model_checks.mismatched_inputs(measured, severity, traced)
    inputs = [replace(each, effect_db=effects.get(each.tensor)) for each in mismatched]
    if inputs:  # With the wrong data, every later range is wrong too.
        traced = [each for each in traced if each.cause not in _FROM_WRONG_DATA]
    distinct: dict[tuple[str, bool], Finding] = {}
    for finding in (*inputs, *traced):
        distinct.setdefault((finding.tensor, finding.cause == Cause.OUTPUT_OUTLIERS), finding)
    return [*device, *distinct.values(), *model_checks.float_operators(measured.pairing)], notes


def _weak_signatures(measured: Measurements, failed: set[str | None], excused: set[str]) -> list[_WeakSignature]:
    """The weak ones first, and of those the worst."""
    weaknesses, broken, calls = [], broken_operators(measured), measured.pairing.calls
    for entry, call in enumerate(calls):
        outputs = (measured.outputs[each] for each in call.outputs if each.name not in excused)
        comparisons = [each for each in outputs if each.error.noise]
        elsewhere = {other.reference_subgraph for other in calls} - {call.reference_subgraph}
        figures = {each: measured.loss_db(each) for each in comparisons}
        if weak := [db for each, db in figures.items() if is_weak(each, db) or each.output.name in failed]:
            weaknesses.append(_WeakSignature(entry, min(weak)))
        elif comparisons and (own := {pair for pair in broken if pair.subgraph not in elsewhere}):
            weaknesses.append(_WeakSignature(entry, min(figures.values()), own))
    return sorted(weaknesses, key=lambda weakness: (weakness.only is not None, weakness.worst_db))


def is_weak(compared: MeasuredOutput, sqnr_db: float) -> bool:
    """Decisions and detections are noisy even in a sound model, so there only a failed gate counts."""
    is_smooth = compared.spec.is_real and not isinstance(compared.task, Detection)
    return is_smooth and bool(compared.error.noise) and sqnr_db < SOUND_DB


def _trace(
    measured: Measurements, paired: PairedRunner, weakness: _WeakSignature, severity: str, on_progress: Progress
) -> Iterator[Finding]:
    entry, worst_db = weakness.entry, weakness.worst_db
    replay = Replay(measured, paired, entry)
    layers = examine(measured, paired, replay, worst_layers(replay, on_progress))
    layers = _with_origins(measured, paired, replay, layers)
    layers = [each for each in layers if not operators.makes_up_for_earlier_error(each)] or layers
    layers = merged_by_pattern(layers)
    major = [each for each in layers if decibels(1, each.effect) <= worst_db + _SPREAD_OUT_DB]
    spread_out = not major and not (layers and layers[0].alike)
    if weakness.only is not None:
        layers, severity = [each for each in major if each.pair in weakness.only], "warning"
    # A failure needs some explanation, even an incidental one.
    layers = [each for each in layers if not ranges.is_incidental(each)] or layers[: severity == "error"]
    reasons = [for_all_alike(_EXPLAIN[layer.error_kind](layer), layer) for layer in layers]
    if reasons and spread_out and not reasons[0].model_wide:
        reasons[0] = _accumulated(reasons[0], measured.pairing.was_tuned)
    reached = min(measured.outputs[output].worst_db for output in measured.pairing.calls[entry].outputs)
    goal_db = max(SOUND_DB, reached + _GOAL_GAIN_DB)
    for layer, reason in zip(layers, reasons, strict=True):
        why = rewrites_first(reason, measured.pairing, layer.source_op)
        pair, effect_db = why.pair or layer.pair, round(decibels(1, layer.effect), 1)
        yield why.finding(measured.pairing, pair.source_name, pair.label, severity, effect_db, goal_db)
    for output in measured.pairing.calls[entry].outputs:
        if measured.outputs[output].worst_db < SOUND_DB and measured.outputs[output].is_traced_by_sqnr:
            yield from model_checks.stretched_output(
                measured.outputs[output], replay.expected_values(output.reference.key)
            )


def _with_origins(
    measured: Measurements, paired: PairedRunner, replay: Replay, layers: list[LayerEvidence]
) -> list[LayerEvidence]:
    """Replace each tensor that only clips an earlier operator's error with that operator.

    A replay misses it where float operators would undo the error, as a normalization undoes a shift.
    """
    origins = {each.pair: origin_of(measured, each.pair) for each in layers if each.clips_inherited_error}
    places = {pair: replay.pairs.index(pair) for pair in origins.values() if pair and pair in replay.pairs}
    if not places:
        return layers
    known = {each.pair: each for each in layers}
    segments = [Segment(0.0, place, place + 1) for pair, place in places.items() if pair not in known]
    known |= {each.pair: each for each in examine(measured, paired, replay, segments, by_size=True)}
    blamed: dict[TensorPair, LayerEvidence] = {}
    for layer in layers:  # The worst comes first, and its effect is the one that is reported.
        origin = known.get(origins.get(layer.pair) or layer.pair, layer)
        blamed.setdefault(origin.pair, replace(origin, effect=layer.effect))
    return list(blamed.values())


def _accumulated(worst: Explanation, was_tuned: bool) -> Explanation:
    advice = try_flags(BUDGET if was_tuned else BEST_EFFORT, "to lessen the error of many layers")
    evidence = f"No operator causes much of the error: it adds up over many. This one adds most. {worst.evidence}"
    return Explanation(Cause.ACCUMULATED_ERROR, evidence, advice, worst.pair)
