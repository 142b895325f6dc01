"""Search for the fewest moves to int16 or float that meet a budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fqtool.core.algorithms.budget.criteria import Budget, Judge, Trial, Verdict, check_samples
from fqtool.core.algorithms.budget.ranking import Promotion, rank_promotions, rules_for
from fqtool.core.algorithms.candidate import CalibratedModel, Candidate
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
    candidate: Candidate
    verdict: Verdict
    trial: Trial


def search(
    model: CalibratedModel, recipe: Recipe, budget: Budget, unseen: Sequence[Sample], labels: Sequence[Array] | None
) -> tuple[Candidate, tuple[Trial, ...]]:
    """The cheapest design found that meets the budget, and every trial, cheapest first.

    `labels` are those of the job's samples, then those of the `unseen` ones.
    """
    check_samples(unseen)
    on_seen, on_unseen = (
        Judge(
            budget,
            Reference(model.graph, samples, model.runtime, recipe.output_range),
            model.graph,
            labels and labels[part],
        )
        for samples, part in ((model.samples, slice(len(model.samples))), (unseen, slice(len(model.samples), None)))
    )

    def judge(graph: Graph) -> Verdict:
        verdict = on_unseen(graph)
        return verdict.lessened_by(on_seen(graph)) if verdict.met else verdict

    base = tune(model, recipe)
    attempts = {0: _attempt(base, base, judge, len(unseen))}
    if not attempts[0].verdict.safely:
        samples = affordable(model.graph, model.samples, _RANKING_WORK)
        promotions = rank_promotions(
            base, Reference(model.graph, samples, model.runtime, recipe.output_range), attempts[0].trial.size
        )

        def is_enough(count: int) -> bool:
            model.on_progress("Searching", len(attempts), None)
            candidate = tune(
                replace(model, on_progress=no_progress), recipe.with_rules(*rules_for(base, promotions[:count]))
            )
            attempts[count] = _attempt(candidate, base, judge, len(unseen))
            return attempts[count].verdict.safely

        too_few, count = 0, _first_guess(promotions, budget, attempts[0].verdict)
        while too_few < len(promotions) and not is_enough(count):
            too_few, count = count, min(2 * count, len(promotions))
        while count - too_few > max(1, _CLOSE_ENOUGH * count):
            middle = (too_few + count) // 2
            too_few, count = (too_few, middle) if is_enough(middle) else (middle, count)
    ordered = [attempts[count] for count in sorted(attempts)]
    passing = [each for each in ordered if each.verdict.safely] or [each for each in ordered if each.trial.met]
    trials = tuple(replace(each.trial, chosen=bool(passing) and each is passing[0]) for each in ordered)
    if not passing:
        raise BudgetError(_failure(model, recipe, trials), trials)
    if not passing[0].verdict.safely:
        text = "the budget is met with no room to spare, so other samples may miss it. Calibrate on more."
        passing[0].candidate.notes.append(Note(text, warning=True))
    if on_seen.sees_one_class and on_unseen.sees_one_class:
        text = "the float model picks one class for every sample, so a budget on classes proves little. Set --min-sqnr."
        passing[0].candidate.notes.append(Note(text, warning=True))
    return passing[0].candidate, trials


def _attempt(candidate: Candidate, base: Candidate, judge: Callable[[Graph], Verdict], samples: int) -> _Attempt:
    graph = candidate.build().graph
    verdict = judge(graph)
    precisions = [
        (old.precision, new.precision)
        for old, new in zip(base.plan.operators.values(), candidate.plan.operators.values(), strict=True)
    ]
    moved = [new.compute for old, new in precisions if (old.compute, old.weights) != (new.compute, new.weights)]
    if all(new.compute is FLOAT32 and new.weights is FLOAT32 for _, new in precisions):  # The source is no answer.
        verdict = replace(verdict, met=False, safely=False)
    figures = verdict.sqnr_db, verdict.agreement, verdict.accuracy_drop, verdict.met, verdict.safely
    return _Attempt(
        candidate, verdict, Trial(moved.count(INT16), moved.count(FLOAT32), len(serialize(graph)), samples, *figures)
    )


def _first_guess(promotions: Sequence[Promotion], budget: Budget, base: Verdict) -> int:
    """How many moves it takes if their noise adds up."""
    share = 10 ** (min(base.sqnr_db - budget.min_sqnr, 0) / 10) if budget.min_sqnr is not None else 0.5
    if not promotions:
        return 0
    removed = np.cumsum([promotion.noise for promotion in promotions], axis=0)
    left = (removed[-1] - removed).max(axis=1)
    return int(np.argmax(left <= share * removed[-1].max())) + 1


def _failure(model: CalibratedModel, recipe: Recipe, trials: Sequence[Trial]) -> str:
    quantized = [trial for trial in trials if trial.sqnr_db < LIMIT_DB] or trials
    best = [f"an SQNR of {max(trial.sqnr_db for trial in quantized):.1f} dB"]
    if agreements := [trial.agreement for trial in quantized if trial.agreement is not None]:
        best.append(f"an agreement of {max(agreements):.3f}")
    if drops := [trial.accuracy_drop for trial in quantized if trial.accuracy_drop is not None]:
        best.append(f"an accuracy drop of {min(drops):.3f}")
    floats = ", or drop --fully-quantize to allow float layers" if recipe.fully_quantize else ""
    return (
        f"no quantization of {model.graph.name} meets the budget, so nothing was written; "
        f"the best reached {' and '.join(best)}. Lower the budget{floats}."
    )
