"""Findings, worst first. A model that is sound is not searched for faults."""

from collections.abc import Iterator
from dataclasses import replace

from fqtool.core.decibels import decibels
from fqtool.core.notes import Note, Progress
from fqtool.core.runtime.program import RuntimeRefusalError
from fqtool.verify.diagnosis import operators, ranges, surroundings
from fqtool.verify.diagnosis.advice import BEST_EFFORT, Explanation, try_flags
from fqtool.verify.diagnosis.blame import culprits
from fqtool.verify.diagnosis.replay import Replay
from fqtool.verify.diagnosis.suspects import Harm, examine
from fqtool.verify.measure.compare import Measurements
from fqtool.verify.measure.watch import Watcher
from fqtool.verify.reports.report import Finding, Gate

SOUND_DB = 20.0
_OUTPUT_GATES = frozenset({"min-sqnr", "tensor-min-sqnr", "atol", "rtol", "min-agreement", "max-accuracy-drop"})
_EXPLAIN = {Harm.CLIPPING: ranges.clipped, Harm.ROUNDING: ranges.too_coarse, Harm.OPERATOR: operators.miscomputed}
_MOST_SIGNATURES = 3
_SPREAD_OUT_DB = 6.0  # An operator that is this much better than the whole causes under a quarter of the noise.


def diagnose(
    measured: Measurements, watcher: Watcher, gates: list[Gate], notes: list[Note], on_progress: Progress
) -> list[Finding]:
    failed = {gate.tensor for gate in gates if not gate.passed and gate.kind in _OUTPUT_GATES}
    severity = "error" if failed else "warning"
    device = list(surroundings.device_mismatches(measured, severity))
    traced: list[Finding] = []
    for entry, worst_db in _weak_calls(measured, failed, {each.tensor for each in device})[:_MOST_SIGNATURES]:
        try:
            traced += _trace(measured, watcher, entry, worst_db, severity, on_progress)
        except RuntimeRefusalError as error:
            notes.append(Note(f"The damage could not be traced to an operator: {error.reason}", warning=True))
    effects = {each.tensor: each.effect_db for each in traced}
    mismatched = surroundings.mismatched_inputs(measured, severity, [each.tensor for each in traced[:1]])
    inputs = [replace(each, effect_db=effects.get(each.tensor)) for each in mismatched]
    if inputs:  # With the wrong data, every later range is wrong too.
        traced = [each for each in traced if each.cause not in ("clipped-range", "outlier-range", "accumulated-error")]
    distinct: dict[tuple[str, bool], Finding] = {}
    for finding in (*inputs, *traced):
        distinct.setdefault((finding.tensor, finding.cause == "output-outliers"), finding)
    return [*device, *distinct.values(), *surroundings.float_operators(measured.pairing)]


def _weak_calls(measured: Measurements, failed: set[str | None], excused: set[str]) -> list[tuple[int, float]]:
    """The signatures that call for an explanation, each with its worst SQNR, the worst first."""
    weak = []
    for entry, call in enumerate(measured.pairing.calls):
        tallies = (measured.outputs[output] for output in call.outputs if output.name not in excused)
        figures = [t.worst_db for t in tallies if t.error.noise and (t.worst_db < SOUND_DB or t.output.name in failed)]
        if figures:
            weak.append((entry, min(figures)))
    return sorted(weak, key=lambda item: item[1])


def _trace(
    measured: Measurements, watcher: Watcher, entry: int, worst_db: float, severity: str, on_progress: Progress
) -> Iterator[Finding]:
    replay = Replay(measured, watcher, entry)
    suspects = examine(measured, watcher, replay, culprits(replay, on_progress))
    spread_out = all(decibels(1, each.effect) > worst_db + _SPREAD_OUT_DB for each in suspects)
    # A failure needs some explanation, even an incidental one.
    suspects = [each for each in suspects if not ranges.is_incidental(each)] or suspects[: severity == "error"]
    reasons = [_EXPLAIN[suspect.harm](suspect) for suspect in suspects]
    if reasons and spread_out and not reasons[0].model_wide:
        reasons[0] = _accumulated(reasons[0], worst_db, measured.pairing.was_tuned)
    for suspect, why in zip(suspects, reasons, strict=True):
        pair = why.pair or suspect.pair
        yield why.finding(pair.source_name, pair.label, severity, round(decibels(1, suspect.effect), 1))
    for position, output in enumerate(measured.pairing.calls[entry].outputs):
        if measured.outputs[output].worst_db < SOUND_DB:
            yield from surroundings.stretched_output(measured.outputs[output], replay.expected_values(position))


def _accumulated(worst: Explanation, worst_db: float, was_tuned: bool) -> Explanation:
    budget = ("--min-sqnr", f"{max(SOUND_DB, worst_db + 6):.0f}")
    advice = try_flags(budget if was_tuned else BEST_EFFORT, "to lessen the error of many layers", budget)
    evidence = f"No operator causes much of the error: it adds up over many. This one adds most. {worst.evidence}"
    return Explanation("accumulated-error", evidence, advice, worst.pair)
