"""Time models side by side, on one thread of this computer."""

from collections.abc import Sequence
from time import perf_counter

from fqtool.core.base.notes import Progress, no_progress
from fqtool.core.data.spec import Sample
from fqtool.core.runtime.program import Program, Runner

_SECONDS_A_TURN = 0.02
_SECONDS_A_MODEL = 2.0
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 25


def latencies(models: Sequence[tuple[Program, Sequence[Sample]]], on_progress: Progress = no_progress) -> list[float]:
    """The seconds in which each model runs its samples once, without loading or copying inputs and outputs.

    The models take turns and each keeps its best time, so that a busy moment harms none of them alone.
    """
    runners = [(program.start(), samples) for program, samples in models]
    times: list[list[list[float]]] = [[] for _ in models]
    started = perf_counter()
    for done in range(1, _MOST_ROUNDS + 1):
        for (runner, samples), own in zip(runners, times, strict=True):
            own.append([_turn(runner, sample) for sample in samples])
        on_progress("Timing", done, None)
        if done >= _FEWEST_ROUNDS and perf_counter() - started > _SECONDS_A_MODEL * len(models):
            break
    return [sum(map(min, zip(*own, strict=True))) for own in times]


def _turn(runner: Runner, sample: Sample) -> float:
    runner.run(sample)  # This sets the inputs, and brings the weights back into the cache.
    best, end = float("inf"), perf_counter() + _SECONDS_A_TURN
    while True:
        start = perf_counter()
        runner.repeat(sample)
        best = min(best, (now := perf_counter()) - start)
        if now >= end:
            return best
