"""Mixed-precision search: bisect on the number of promotions to int16 or float that meet a budget."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

import numpy as np

from fqtool.core.algorithms.budget.criteria import Budget, BudgetJudge, Trial, Verdict
from fqtool.core.algorithms.budget.kept_labels import KeptLabels
from fqtool.core.algorithms.budget.ranking import BYTE_WEIGHT, Promotion, PromotionKind, Ranking
from fqtool.core.algorithms.budget.uncertain import uncertain_samples
from fqtool.core.algorithms.candidate import CalibratedModel, Candidate
from fqtool.core.algorithms.float_ends import with_float_ends
from fqtool.core.algorithms.interface import affordable
from fqtool.core.algorithms.tuning import Tuner
from fqtool.core.base.choices import Effort, InferenceType, Objective, PortType
from fqtool.core.base.errors import BudgetError, InputError
from fqtool.core.base.notes import Note, no_progress
from fqtool.core.base.time_limit import TimeLimitError
from fqtool.core.data.spec import Sample
from fqtool.core.graph.dtypes import FLOAT32, INT16
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Graph
from fqtool.core.graph.writer import serialize
from fqtool.core.metrics.catalog import metric_text
from fqtool.core.metrics.reference import Reference
from fqtool.core.metrics.score import Score
from fqtool.core.passes.normalization import has_normalization
from fqtool.core.planning.recipe import LayerType, Recipe, Rule
from fqtool.core.planning.target_ports import FLOAT_PORTS

_RANKING_WORK = 1.5e8  # Activation values for each measurement.
_CLOSE_ENOUGH = 0.1  # The search stops when it knows the number of promotions to within this share.
_MOST_GAIN_ON_BLENDS = 6.0  # dB. They are not the user's data, so they must not cost much.
_FLOAT_WEIGHT = 1.5  # A float operator costs as much as so many int16 ones.


@dataclass(frozen=True)
class _Attempt:
    candidate: Candidate
    trial: Trial
    cost: float


def search_budget(
    model: CalibratedModel, recipe: Recipe, budget: Budget, labels: KeptLabels | None
) -> tuple[Candidate, tuple[Trial, ...]]:
    """The cheapest candidate found that meets the budget, and every trial, cheapest first."""
    if not model.held_out:
        raise InputError(
            "a budget needs samples to tune on and others to judge on. Give --calib DATA with a few dozen or more."
        )

    def judge_on(samples: Sequence[Sample]) -> BudgetJudge:
        reference = Reference(model.graph, samples, model.runtime, recipe.output_range, model.tasks)
        return BudgetJudge(budget, reference, labels.of(samples) if labels else None)

    on_tuned, on_held_out = judge_on(model.samples), judge_on(model.held_out)
    if budget.requirements:
        on_held_out.check_measurable()

    def judge(graph: Graph) -> Verdict:
        verdict = on_held_out(graph)
        return verdict.worse_of(on_tuned(graph)) if verdict.met else verdict

    ordered = sorted(_Search(model, recipe, budget, judge).run(), key=lambda each: each.cost)
    passing = [each for each in ordered if each.trial.safely] or [each for each in ordered if each.trial.met]
    trials = tuple(replace(each.trial, chosen=bool(passing) and each is passing[0]) for each in ordered)
    if not passing:
        raise BudgetError(_failure(model, recipe, budget, trials), trials)
    chosen, warnings = passing[0].candidate, []
    if not passing[0].trial.safely:
        warnings.append("the budget is met with no room to spare, so other samples may miss it. Calibrate on more.")
    if on_tuned.sees_one_class and on_held_out.sees_one_class:
        warnings.append(
            "the float model picks one class for every sample, so a budget on classes proves little. Set --min-sqnr."
        )
    for side in _widened_ports(chosen.recipe, recipe):
        warnings.append(f"the {side}s are int16, as int8 ones miss the budget. --{side}-type int8 forbids that.")
    return chosen.with_notes(*(Note(text, warning=True) for text in warnings)), trials


class _Search:
    def __init__(self, model: CalibratedModel, recipe: Recipe, budget: Budget, judge: Callable[[Graph], Verdict]):
        self._model, self._recipe, self._budget, self._judge = model, recipe, budget, judge
        self._tuner = Tuner(replace(model, on_progress=no_progress), recipe)
        self._plain = {op.key: each.precision for op, each in Candidate.min_max(model, recipe).plan.operators.items()}
        self._attempts: list[_Attempt] = []
        self._blends: Reference | None = None
        self._wanted_on_blends = 0.0
        self._enough: dict[object, bool] = {}  # By what a trial changed.

    def run(self) -> list[_Attempt]:
        with suppress(TimeLimitError):
            return self._search()
        return self._attempts

    def _search(self) -> list[_Attempt]:
        self._model.on_progress("Searching", 0, None)
        base = self._tuner.tune(self._recipe)
        if self._record(base):
            return self._attempts[1:] if self._has_ends_for_the_task(base) else self._attempts
        self._require_gain_on_blends(base)
        if (ends := with_float_ends(self._tuner, base)).recipe != base.recipe and not self._record(ends):
            base = ends
        ranking = self._rank(base)
        self._climb(ranking, base.recipe, wide_ports=False)
        may_widen = self._recipe.fully_quantize and self._recipe.inference_type is InferenceType.INT8
        if may_widen and not any(each.trial.met for each in self._attempts):
            self._climb(ranking, self._recipe, wide_ports=True)
        # What one flag would give, where that may be cheaper than all that passed.
        if self._recipe.layer_type is LayerType.INT8 and not self._recipe.delegate and self._least_cost() > 1:
            keys = frozenset(key for key, each in self._plain.items() if each.is_integer)
            recipe = self._recipe.with_rules(Rule(tensors=keys, type=LayerType.INT16))
            self._is_enough(self._with_wide_ports(recipe) if may_widen else recipe)
        return self._attempts

    def _has_ends_for_the_task(self, base: Candidate) -> bool:
        """A high SQNR can hide a ruined task, as under a large offset. The float ends of a plain run mend that."""
        if self._recipe.objective is Objective.TASK or self._recipe.effort is Effort.FAST:
            return False
        ends = with_float_ends(Tuner(self._tuner.model, replace(self._recipe, objective=Objective.TASK)), base)
        return self._is_enough(ends.recipe) and len(self._attempts) > 1

    def _require_gain_on_blends(self, base: Candidate) -> None:
        """Uncertain samples must gain what the budget asks of the others."""
        least, reached = self._budget.min_sqnr, self._attempts[0].trial.sqnr_db
        if least is not None and least > reached and (samples := uncertain_samples(self._model)):
            self._blends = self._model.reference(samples, self._recipe)
            before = Score.of(self._blends.errors(base.build().graph)).worst
            self._wanted_on_blends = min(before + min(least - reached, _MOST_GAIN_ON_BLENDS), least)

    def _rank(self, start: Candidate) -> Ranking:
        """Rules name the operators from before tuning's changes to the graph, so those are ranked."""
        model = replace(self._model, samples=affordable(self._model.graph, self._model.samples, _RANKING_WORK))
        if start.model.graph is not model.graph:
            start = replace(self._tuner.tune(replace(start.recipe, rewrites=False)), recipe=start.recipe)
        start = replace(start, model=replace(start.model, on_progress=model.on_progress))
        samples = [*model.samples, *(self._blends.samples if self._blends else ())]
        return Ranking(start, model.reference(samples, self._recipe), self._attempts[0].trial.size)

    def _climb(self, ranking: Ranking, start: Recipe, *, wide_ports: bool) -> None:
        """Double the number of promotions until they are enough, bisect, and then try without the dearest kinds."""
        ranked = ranking.promotions

        def is_enough(promotions: Sequence[Promotion]) -> bool:
            recipe = start.with_rules(*ranking.rules(promotions))
            return self._is_enough(self._with_wide_ports(recipe) if wide_ports else recipe)

        too_few, count = 0, _first_guess(ranked, self._budget, self._attempts[0].trial)
        while too_few < len(ranked) and not is_enough(ranked[:count]):
            too_few, count = count, min(2 * count, len(ranked))
        while count - too_few > max(1, _CLOSE_ENOUGH * count):
            middle = (too_few + count) // 2
            too_few, count = (too_few, middle) if is_enough(ranked[:middle]) else (middle, count)
        # The last promotion is needed, and may make many before it needless.
        chosen = ranked[:count]
        for kind in sorted({each.kind for each in chosen[:-1]} - {PromotionKind.INT16}, reverse=True):
            fewer = [each for each in chosen[:-1] if each.kind is not kind] + chosen[-1:]
            chosen = fewer if too_few < len(ranked) and is_enough(fewer) else chosen

    def _with_wide_ports(self, recipe: Recipe) -> Recipe:
        """Inputs and outputs whose type was not given follow the int16 operators at them."""
        links = Links(self._model.graph)
        wide = [op for op in self._model.graph.operators() if recipe.precision(op).compute is INT16]
        reads = any(not links.inputs.isdisjoint(op.present) for op in wide)
        writes = any(not links.outputs.isdisjoint(op.outputs) for op in wide)
        return replace(
            recipe,
            input_type=recipe.input_type or (PortType.INT16 if reads else None),
            output_type=recipe.output_type or (PortType.INT16 if writes else None),
        )

    def _is_enough(self, recipe: Recipe) -> bool:
        if _changes(recipe) not in self._enough:
            self._model.time_limit.check()
            self._model.on_progress("Searching", len(self._attempts), None)
            self._enough[_changes(recipe)] = self._record(self._tuner.tune(recipe))
        return self._enough[_changes(recipe)]

    def _record(self, candidate: Candidate) -> bool:
        """Judge it, and say whether it meets the budget safely."""
        after = {op.key: each.precision for op, each in candidate.plan.operators.items()}
        if self._attempts and all(each.compute is FLOAT32 and each.weights is FLOAT32 for each in after.values()):
            return True  # The source is no answer, but one may lie just before it.
        graph, pairs = candidate.build().graph, ((self._plain.get(key, new), new) for key, new in after.items())
        promoted = [new.compute for old, new in pairs if (old.compute, old.weights) != (new.compute, new.weights)]
        counts, size = (promoted.count(INT16), promoted.count(FLOAT32)), len(serialize(graph))
        verdict = self._judge(graph)
        if verdict.safely and self._blends and Score.of(self._blends.errors(graph)).worst < self._wanted_on_blends:
            verdict = replace(verdict, safely=False)
        is_wide = bool(_widened_ports(candidate.recipe, self._recipe))
        trial = Trial(*counts, size, len(self._model.held_out), **asdict(verdict), int16_ports=is_wide)
        growth = size / self._attempts[0].trial.size - 1 if self._attempts else 0.0
        share = (len(promoted) + (_FLOAT_WEIGHT - 1) * trial.to_float) / max(len(after), 1)
        self._attempts.append(_Attempt(candidate, trial, share + BYTE_WEIGHT * max(growth, 0)))
        self._enough[_changes(candidate.recipe)] = trial.safely
        return trial.safely

    def _least_cost(self) -> float:
        return min((each.cost for each in self._attempts if each.trial.safely), default=np.inf)


def _changes(recipe: Recipe) -> object:
    return recipe.rules, recipe.input_type, recipe.output_type


def _widened_ports(found: Recipe, given: Recipe) -> list[str]:
    return ["input"] * (found.input_type != given.input_type) + ["output"] * (found.output_type != given.output_type)


def _first_guess(promotions: Sequence[Promotion], budget: Budget, base: Trial) -> int:
    """How many promotions it takes if their noise adds up."""
    share = 10 ** (min(base.sqnr_db - budget.min_sqnr, 0) / 10) if budget.min_sqnr is not None else 0.5
    if not promotions:
        return 0
    removed = np.cumsum([promotion.noise for promotion in promotions], axis=0)
    left = (removed[-1] - removed).max(axis=1)
    return int(np.argmax(left <= share * removed[-1].max())) + 1


def _failure(model: CalibratedModel, recipe: Recipe, budget: Budget, trials: Sequence[Trial]) -> str:
    best = [f"an SQNR of {max(trial.sqnr_db for trial in trials):.1f} dB"]
    if agreements := [trial.agreement for trial in trials if trial.agreement is not None]:
        best.append(f"an agreement of {max(agreements):.3f}")
    if drops := [trial.accuracy_drop for trial in trials if trial.accuracy_drop is not None]:
        best.append(f"an accuracy drop of {min(drops):.3f}")
    for limit in {each.limit.metric: each.limit for each in budget.requirements}.values():
        reached = [trial.metrics[limit.metric] for trial in trials]
        best.append(metric_text(limit.metric, max(reached) if limit.is_minimum else min(reached)))
    ways = ["Lower the budget", *["drop --fully-quantize to allow float layers"] * recipe.fully_quantize]
    if recipe.runtime.cpu and not recipe.fully_quantize and recipe.has_integer_ports:
        ways.append(f"add {FLOAT_PORTS}")
    ways += ["raise --time-limit, which ended the search"] * model.time_limit.was_reached
    if recipe.fully_quantize and not recipe.external_normalization and has_normalization(model.graph, model.samples):
        ways.append("add --external-normalization to give the features one size")
    return (
        f"no quantization of {model.graph.name} meets the budget, so nothing was written; "
        f"the best reached {' and '.join(best)}. {', or '.join(ways)}."
    )
