"""Mixed-precision search: bisect on the number of promotions to int16 or float that meet a budget."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from fqtool.core.algorithms.budget.criteria import Budget, BudgetJudge, Trial, Verdict
from fqtool.core.algorithms.budget.kept_labels import KeptLabels
from fqtool.core.algorithms.budget.ranking import Promotion, rank_promotions, rules_for
from fqtool.core.algorithms.candidate import CalibratedModel, Candidate
from fqtool.core.algorithms.interface import affordable
from fqtool.core.algorithms.tuning import tune
from fqtool.core.base.errors import BudgetError, InputError
from fqtool.core.base.notes import Note, no_progress
from fqtool.core.data.spec import Sample
from fqtool.core.graph.dtypes import FLOAT32, INT16
from fqtool.core.graph.model import Graph
from fqtool.core.graph.writer import serialize
from fqtool.core.metrics.catalog import metric_text
from fqtool.core.metrics.error import LIMIT_DB
from fqtool.core.metrics.reference import Reference
from fqtool.core.planning.recipe import Recipe

_RANKING_WORK = 1.5e8  # Activation values for each measurement.
_CLOSE_ENOUGH = 0.1  # The search stops when it knows the number of promotions to within this share.


@dataclass(frozen=True)
class _Attempt:
    candidate: Candidate
    trial: Trial


def search_budget(
    model: CalibratedModel, recipe: Recipe, budget: Budget, labels: KeptLabels | None
) -> tuple[Candidate, tuple[Trial, ...]]:
    """The cheapest candidate found that meets the budget, and every trial, cheapest first."""
    if not (held_out := model.held_out):
        raise InputError(
            "a budget needs samples to tune on and others to judge on. Give --calib DATA with a few dozen or more."
        )

    def judge_on(samples: Sequence[Sample]) -> BudgetJudge:
        reference = Reference(model.graph, samples, model.runtime, recipe.output_range, model.tasks)
        return BudgetJudge(budget, reference, labels.of(samples) if labels else None)

    on_tuned, on_held_out = judge_on(model.samples), judge_on(held_out)
    if budget.requirements:
        on_held_out.check_measurable()

    def judge(graph: Graph) -> Verdict:
        verdict = on_held_out(graph)
        return verdict.worse_of(on_tuned(graph)) if verdict.met else verdict

    base = tune(model, recipe)
    attempts = {0: _attempt(base, base, judge, len(held_out))}
    if not attempts[0].trial.safely:
        few = affordable(model.graph, model.samples, _RANKING_WORK)
        ranked = rank_promotions(base, model.reference(few, recipe), attempts[0].trial.size)

        def is_enough(count: int) -> bool:
            model.on_progress("Searching", len(attempts), None)
            tuned = tune(replace(model, on_progress=no_progress), recipe.with_rules(*rules_for(base, ranked[:count])))
            attempts[count] = _attempt(tuned, base, judge, len(held_out))
            return attempts[count].trial.safely

        too_few, count = 0, _first_guess(ranked, budget, attempts[0].trial)
        while too_few < len(ranked) and not is_enough(count):
            too_few, count = count, min(2 * count, len(ranked))
        while count - too_few > max(1, _CLOSE_ENOUGH * count):
            middle = (too_few + count) // 2
            too_few, count = (too_few, middle) if is_enough(middle) else (middle, count)
    ordered = [attempts[count] for count in sorted(attempts)]
    passing = [each for each in ordered if each.trial.safely] or [each for each in ordered if each.trial.met]
    trials = tuple(replace(each.trial, chosen=bool(passing) and each is passing[0]) for each in ordered)
    if not passing:
        raise BudgetError(_failure(model, recipe, budget, trials), trials)
    chosen = passing[0].candidate
    if not passing[0].trial.safely:
        text = "the budget is met with no room to spare, so other samples may miss it. Calibrate on more."
        chosen = chosen.with_notes(Note(text, warning=True))
    if on_tuned.sees_one_class and on_held_out.sees_one_class:
        text = "the float model picks one class for every sample, so a budget on classes proves little. Set --min-sqnr."
        chosen = chosen.with_notes(Note(text, warning=True))
    return chosen, trials


def _attempt(candidate: Candidate, base: Candidate, judge: Callable[[Graph], Verdict], samples: int) -> _Attempt:
    graph = candidate.build().graph
    verdict = judge(graph)
    before, after = ([each.precision for each in one.plan.operators.values()] for one in (base, candidate))
    pairs = zip(before, after, strict=True)
    promoted = [new.compute for old, new in pairs if (old.compute, old.weights) != (new.compute, new.weights)]
    if all(each.compute is FLOAT32 and each.weights is FLOAT32 for each in after):  # The source is no answer.
        verdict = replace(verdict, met=False, safely=False)
    counts = promoted.count(INT16), promoted.count(FLOAT32)
    return _Attempt(candidate, Trial(*counts, len(serialize(graph)), samples, **asdict(verdict)))


def _first_guess(promotions: Sequence[Promotion], budget: Budget, base: Trial) -> int:
    """How many promotions it takes if their noise adds up."""
    share = 10 ** (min(base.sqnr_db - budget.min_sqnr, 0) / 10) if budget.min_sqnr is not None else 0.5
    if not promotions:
        return 0
    removed = np.cumsum([promotion.noise for promotion in promotions], axis=0)
    left = (removed[-1] - removed).max(axis=1)
    return int(np.argmax(left <= share * removed[-1].max())) + 1


def _failure(model: CalibratedModel, recipe: Recipe, budget: Budget, trials: Sequence[Trial]) -> str:
    quantized = [trial for trial in trials if trial.sqnr_db < LIMIT_DB] or trials
    best = [f"an SQNR of {max(trial.sqnr_db for trial in quantized):.1f} dB"]
    if agreements := [trial.agreement for trial in quantized if trial.agreement is not None]:
        best.append(f"an agreement of {max(agreements):.3f}")
    if drops := [trial.accuracy_drop for trial in quantized if trial.accuracy_drop is not None]:
        best.append(f"an accuracy drop of {min(drops):.3f}")
    for limit in {each.limit.metric: each.limit for each in budget.requirements}.values():
        reached = [trial.metrics[limit.metric] for trial in quantized]
        best.append(metric_text(limit.metric, max(reached) if limit.is_minimum else min(reached)))
    floats = ", or drop --fully-quantize to allow float layers" if recipe.fully_quantize else ""
    return (
        f"no quantization of {model.graph.name} meets the budget, so nothing was written; "
        f"the best reached {' and '.join(best)}. Lower the budget{floats}."
    )
