"""Search for the fewest moves to int16 or float that meet a budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fqtool.core.algorithms.budget.criteria import Budget, Judge, Trial, Verdict, check_samples
from fqtool.core.algorithms.budget.ranking import Move, rank_moves, rules_for
from fqtool.core.algorithms.candidate import Design, Job
from fqtool.core.algorithms.tuning import affordable, tune
from fqtool.core.base.errors import BudgetError
from fqtool.core.base.notes import Note, no_progress
from fqtool.core.data.spec import Sample
from fqtool.core.graph.dtypes import FLOAT32, INT16
from fqtool.core.graph.model import Array, Graph
from fqtool.core.graph.writer import serialize
from fqtool.core.metrics.error import LIMIT_DB
from fqtool.core.metrics.reference import Reference
from fqtool.core.planning.recipe import Recipe

_RANKING_WORK = 1.5e8  # Activation values for each measurement.
_CLOSE_ENOUGH = 0.1  # The search stops when it knows the number of moves to within this share.


@dataclass(frozen=True)
class _Attempt:
    design: Design
    verdict: Verdict
    trial: Trial


def search(
    job: Job, recipe: Recipe, budget: Budget, unseen: Sequence[Sample], labels: Sequence[Array] | None
) -> tuple[Design, tuple[Trial, ...]]:
    """The cheapest design found that meets the budget, and every trial, cheapest first.

    `labels` are those of the job's samples, then those of the `unseen` ones.
    """
    check_samples(unseen)
    on_seen, on_unseen = (
        Judge(
            budget, Reference(job.graph, samples, job.runtime, recipe.output_range), job.graph, labels and labels[part]
        )
        for samples, part in ((job.samples, slice(len(job.samples))), (unseen, slice(len(job.samples), None)))
    )

    def judge(graph: Graph) -> Verdict:
        verdict = on_unseen(graph)
        return verdict.lessened_by(on_seen(graph)) if verdict.met else verdict

    base = tune(job, recipe)
    attempts = {0: _attempt(base, base, judge, len(unseen))}
    if not attempts[0].verdict.safely:
        samples = affordable(job.graph, job.samples, _RANKING_WORK)
        moves = rank_moves(
            base, Reference(job.graph, samples, job.runtime, recipe.output_range), attempts[0].trial.size
        )

        def is_enough(count: int) -> bool:
            job.on_progress("Searching", len(attempts), None)
            design = tune(replace(job, on_progress=no_progress), recipe.with_rules(*rules_for(base, moves[:count])))
            attempts[count] = _attempt(design, base, judge, len(unseen))
            return attempts[count].verdict.safely

        too_few, count = 0, _first_guess(moves, budget, attempts[0].verdict)
        while too_few < len(moves) and not is_enough(count):
            too_few, count = count, min(2 * count, len(moves))
        while count - too_few > max(1, _CLOSE_ENOUGH * count):
            middle = (too_few + count) // 2
            too_few, count = (too_few, middle) if is_enough(middle) else (middle, count)
    ordered = [attempts[count] for count in sorted(attempts)]
    passing = [each for each in ordered if each.verdict.safely] or [each for each in ordered if each.trial.met]
    trials = tuple(replace(each.trial, chosen=bool(passing) and each is passing[0]) for each in ordered)
    if not passing:
        raise BudgetError(_failure(job, recipe, trials), trials)
    if not passing[0].verdict.safely:
        text = "the budget is met with no room to spare, so other samples may miss it. Calibrate on more."
        passing[0].design.notes.append(Note(text, warning=True))
    if on_seen.sees_one_class and on_unseen.sees_one_class:
        text = "the float model picks one class for every sample, so a budget on classes proves little. Set --min-sqnr."
        passing[0].design.notes.append(Note(text, warning=True))
    return passing[0].design, trials


def _attempt(design: Design, base: Design, judge: Callable[[Graph], Verdict], samples: int) -> _Attempt:
    graph = design.build().graph
    verdict = judge(graph)
    styles = [
        (old.style, new.style) for old, new in zip(base.plan.steps.values(), design.plan.steps.values(), strict=True)
    ]
    moved = [new.compute for old, new in styles if (old.compute, old.weights) != (new.compute, new.weights)]
    if all(new.compute is FLOAT32 and new.weights is FLOAT32 for _, new in styles):  # The source is no answer.
        verdict = replace(verdict, met=False, safely=False)
    figures = verdict.sqnr_db, verdict.agreement, verdict.accuracy_drop, verdict.met, verdict.safely
    return _Attempt(
        design, verdict, Trial(moved.count(INT16), moved.count(FLOAT32), len(serialize(graph)), samples, *figures)
    )


def _first_guess(moves: Sequence[Move], budget: Budget, base: Verdict) -> int:
    """How many moves it takes if their noise adds up."""
    share = 10 ** (min(base.sqnr_db - budget.min_sqnr, 0) / 10) if budget.min_sqnr is not None else 0.5
    if not moves:
        return 0
    removed = np.cumsum([move.noise for move in moves], axis=0)
    left = (removed[-1] - removed).max(axis=1)
    return int(np.argmax(left <= share * removed[-1].max())) + 1


def _failure(job: Job, recipe: Recipe, trials: Sequence[Trial]) -> str:
    quantized = [trial for trial in trials if trial.sqnr_db < LIMIT_DB] or trials
    best = [f"an SQNR of {max(trial.sqnr_db for trial in quantized):.1f} dB"]
    if agreements := [trial.agreement for trial in quantized if trial.agreement is not None]:
        best.append(f"an agreement of {max(agreements):.3f}")
    if drops := [trial.accuracy_drop for trial in quantized if trial.accuracy_drop is not None]:
        best.append(f"an accuracy drop of {min(drops):.3f}")
    floats = ", or drop --fully-quantize to allow float layers" if recipe.fully_quantize else ""
    return (
        f"no quantization of {job.graph.name} meets the budget, so nothing was written; "
        f"the best reached {' and '.join(best)}. Lower the budget{floats}."
    )
