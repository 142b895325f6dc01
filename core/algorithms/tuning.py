"""Run an effort's algorithms, and keep the result only if it beats min/max on the real interpreter.

The score is the task's loss. It is measured on the samples that tuned the candidate, and on others that did not.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import permutations

import numpy as np
from threadpoolctl import threadpool_limits

from fqtool.core.algorithms.candidate import CalibratedModel, Candidate
from fqtool.core.algorithms.efforts import EFFORTS, Schedule
from fqtool.core.algorithms.equalization.algorithm import CrossLayerEqualization
from fqtool.core.algorithms.interface import Algorithm, Context, affordable
from fqtool.core.algorithms.layer_norm import LayerNormFusion
from fqtool.core.base.notes import Note
from fqtool.core.calibration.statistics import KEPT_SAMPLES
from fqtool.core.graph.dtypes import INT4, INT8
from fqtool.core.metrics.reference import Reference
from fqtool.core.metrics.score import Losses, Score, is_surely_worse, joined
from fqtool.core.planning.recipe import Recipe

_GRAPH_CHANGE_DB = 3.0  # The gain that makes a change of operators worth its risk on other runtimes.
_TIE_DB = 0.5  # Within this, the first trial wins over its variants.
_CHANCE_DB = 2.0  # By so much, a trial can lead the refined candidate on these samples and on no others.
_HEADROOM_GAIN_DB = 1.0
_FEWEST_TO_CROSS_VALIDATE = 8


class Tuner:
    """Tunes one model for recipes that differ only in their types. They share the float runs and the statistics."""

    def __init__(self, model: CalibratedModel, recipe: Recipe) -> None:
        self._recipe, self._schedule = recipe, EFFORTS.get(recipe.effort)
        samples = affordable(model.graph, model.samples[:KEPT_SAMPLES], (self._schedule or Schedule).sample_work)
        self.model = replace(model, samples=samples)
        self._contexts: dict[Hashable, Context] = {}
        self._folds: dict[Context, list[tuple[Context, Reference]]] = {}

    @cached_property
    def context(self) -> Context:
        return Context(self.model, self._recipe, self.model.reference(self.model.samples, self._recipe))

    def tune(self, recipe: Recipe) -> Candidate:
        """The most accurate candidate that the effort finds."""
        start, schedule = Candidate.min_max(self.model, recipe), self._schedule
        precisions = [each.precision for each in start.plan.operators.values()]
        if not schedule or not any(each.is_integer or each.weights in (INT4, INT8) for each in precisions):
            return start
        if self.model.time_limit.is_up():
            return start
        if not self.model.samples:
            note = Note("the statistics hold no samples to tune on, so this is --effort fast.")
            return start.with_notes(note) if self.model.observed else start
        # One thread each keeps the order of BLAS's sums, and so the model's bytes, the same on any number of cores.
        with threadpool_limits(1), np.errstate(all="ignore"):
            context = self.context
            if schedule.trial_work < 2 * context.work:
                schedule = replace(schedule, algorithms=_substituted(schedule.algorithms, schedule.lighter))
            for algorithm in schedule.graph_changes if recipe.rewrites else ():
                start, context = self._changed(algorithm, start, context, _plain_db)
            for algorithm in schedule.for_equalization if recipe.rewrites else ():
                start, context = self._changed(algorithm, start, context, _equalized_db)
            return self._keep_if_better(start, context, schedule)

    def _changed(
        self, algorithm: Algorithm, start: Candidate, context: Context, score: Callable[[Candidate, Context], float]
    ) -> tuple[Candidate, Context]:
        """With the algorithm's change of operators, if that gains enough."""
        changed = start if self.model.time_limit.is_up() else algorithm.apply(start, context)
        if changed.graph is start.graph:
            return changed, context
        own = self._context_of(changed.model)
        if (gain := score(changed, own) - score(start, context)) >= _GRAPH_CHANGE_DB:
            return changed, own
        if isinstance(algorithm, LayerNormFusion):
            start = start.with_notes(
                Note(f"the layer norms stayed spelled out: L2_NORMALIZATION gained {gain:.1f} dB.")
            )
        return start, context

    def _context_of(self, changed: CalibratedModel) -> Context:
        operators = tuple((op.key, op.kind) for op in changed.graph.operators())
        return self._contexts.setdefault(operators, Context(changed, self._recipe, self.context.reference))

    @cached_property
    def _held_out(self) -> Reference:
        # A budget's search judges on the held-out samples itself, so they must not choose its candidates too.
        return self.model.reference([] if self._recipe.held_out else self.model.held_out, self._recipe)

    def _keep_if_better(self, start: Candidate, context: Context, schedule: Schedule) -> Candidate:
        """Where all the algorithms together score under the floor, fewer may not."""
        floor, unseen_floor = context.losses(start), self._held_out.errors(start.build().graph)

        def is_better(candidate: Candidate, losses: Losses) -> bool:
            """So few held-out samples can show that tuning overfitted, but may favour min/max by chance."""
            unseen = self._held_out.errors(candidate.build().graph)
            lead = Score.of(joined(losses, unseen)).lead(Score.of(joined(floor, unseen_floor)))
            return lead >= 0 and not is_surely_worse(unseen, unseen_floor)

        for attempt in dict.fromkeys([schedule, *map(schedule.without, schedule.fallbacks)]):
            trials = _trials(start, context, attempt)
            if better := next((candidate for candidate, losses in trials if is_better(candidate, losses)), None):
                return better
            if self.model.time_limit.is_up():
                return start
            lead = self._cross_validated_lead(start, context, schedule) if attempt is schedule else 0.0
            if lead >= _HEADROOM_GAIN_DB:
                text = f"ranges wider than min/max scored {lead:.1f} dB better in cross-validation, so they were used."
                tighter = _applied(_substituted(schedule.algorithms, schedule.less_headroom), start, context)
                return tighter.with_notes(Note(f"{text} They cost SQNR on calibration samples."))
        return start.with_notes(Note("tuning did not beat min/max, so that was kept."))

    def _cross_validated_lead(self, start: Candidate, context: Context, schedule: Schedule) -> float:
        """The algorithms' lead over min/max in dB, by two-fold cross-validation.

        On the samples that set it, min/max never saturates, so there it beats any candidate that leaves headroom.
        """
        model, recipe = context.model, self._recipe
        samples = model.samples + ([] if recipe.held_out else model.held_out)
        if len(samples) < _FEWEST_TO_CROSS_VALIDATE or not start.plan.groups:
            return 0.0
        if context not in self._folds:
            halves = samples[: len(samples) // 2], samples[len(samples) // 2 :]
            self._folds[context] = [
                (Context(model.limited_to(list(train.samples)), recipe, train), test)
                for train, test in permutations(model.reference(each, recipe) for each in halves)
            ]
        tuned_losses: Losses = {}
        plain_losses: Losses = {}
        for train, test in self._folds[context]:
            plain = Candidate.min_max(train.model, start.recipe)
            tuned = _applied(schedule.algorithms, plain, train)
            tuned_losses = joined(tuned_losses, test.errors(tuned.build().graph))
            plain_losses = joined(plain_losses, test.errors(plain.build().graph))
        return Score.of(tuned_losses).lead(Score.of(plain_losses))


def _plain_db(candidate: Candidate, context: Context) -> float:
    return context.score(candidate).worst


def _equalized_db(candidate: Candidate, context: Context) -> float:
    return context.score(CrossLayerEqualization().apply(candidate, context)).worst


def _trials(start: Candidate, context: Context, schedule: Schedule) -> list[tuple[Candidate, Losses]]:
    """One for each variant that is affordable, and the refined one; the most promising first."""

    def measured(algorithms: Sequence[Algorithm]) -> tuple[Candidate, Losses]:
        candidate = _applied(algorithms, start, context)
        return candidate, context.losses(candidate)

    def score(trial: tuple[Candidate, Losses]) -> float:
        return Score.of(trial[1]).overall

    lists = [schedule.algorithms, *(_substituted(schedule.algorithms, [each]) for each in schedule.variants)]
    trials = [measured(each) for each in lists[: max(int(schedule.trial_work / context.work), 1)]]
    scores = [score(trial) - _TIE_DB * bool(place) for place, trial in enumerate(trials)]
    trials.sort(key=score, reverse=True)
    if schedule.refinements:
        refined = measured(_substituted(lists[int(np.argmax(scores))], schedule.refinements))
        if score(refined) >= np.median(scores) - _CHANCE_DB:
            trials.insert(0, refined)
    return trials


def _applied(algorithms: Iterable[Algorithm], candidate: Candidate, context: Context) -> Candidate:
    for algorithm in algorithms:
        candidate = candidate if context.model.time_limit.is_up() else algorithm.apply(candidate, context)
    return candidate


def _substituted(algorithms: Iterable[Algorithm], replacements: Iterable[Algorithm]) -> tuple[Algorithm, ...]:
    by_class = {type(each): each for each in replacements}
    return tuple(by_class.get(type(each), each) for each in algorithms)
