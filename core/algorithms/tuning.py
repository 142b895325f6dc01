"""Run an effort's algorithms, and keep the result only if it scores better than min/max on the real interpreter."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np
from threadpoolctl import threadpool_limits

from fqtool.core.algorithms.candidate import CalibratedModel, Candidate
from fqtool.core.algorithms.efforts import EFFORTS, Schedule
from fqtool.core.algorithms.interface import Algorithm, Context, affordable
from fqtool.core.base.notes import Note
from fqtool.core.calibration.statistics import KEPT_SAMPLES
from fqtool.core.graph.dtypes import INT4, INT8
from fqtool.core.metrics.score import Score
from fqtool.core.planning.recipe import Recipe

_GRAPH_CHANGE_DB = 3.0  # The gain that makes a change of operators worth its risk on other runtimes.
_TIE_DB = 0.5  # Within this, the first trial wins over its variants.
_CHANCE_DB = 2.0  # By so much, a trial can lead the refined candidate on these samples and on no others.
_HEADROOM_GAIN_DB = 1.0
_PLENTY_DB = 60.0  # Headroom that leaves this much costs nothing that matters.
_FEWEST_TO_CROSS_VALIDATE = 8


def tune(model: CalibratedModel, recipe: Recipe) -> Candidate:
    """The most accurate candidate that the recipe's effort finds."""
    start = Candidate.min_max(model, recipe)
    precisions = [each.precision for each in start.plan.operators.values()]
    if recipe.effort not in EFFORTS or not any(each.is_integer or each.weights in (INT4, INT8) for each in precisions):
        return start
    if not model.samples:
        note = Note("the statistics hold no samples to tune on, so this is --effort fast.")
        return start.with_notes(note) if model.observed else start
    schedule = EFFORTS[recipe.effort]
    model = replace(model, samples=affordable(model.graph, model.samples[:KEPT_SAMPLES], schedule.sample_work))
    # One thread each keeps the order of BLAS's sums, and so the model's bytes, the same on any number of cores.
    with threadpool_limits(1), np.errstate(all="ignore"):
        model.on_progress("Measuring channels", 0, None)
        context = Context(model, recipe, model.reference(model.samples, recipe))
        start, floor = replace(start, model=model), context.score(start)
        # A budget's rules name the source's operators, so its search keeps them.
        for algorithm in () if recipe.held_out else schedule.graph_changes:
            changed = algorithm.apply(start, context)
            if changed is not start and (score := context.score(changed)).worst >= floor.worst + _GRAPH_CHANGE_DB:
                start, floor, context = changed, score, Context(changed.model, recipe, context.reference)
        return _keep_if_better(start, floor, context, schedule)


def _keep_if_better(start: Candidate, floor: Score, context: Context, schedule: Schedule) -> Candidate:
    """Where all the algorithms together score under the floor, fewer may not."""
    notes: list[Note] = []
    for attempt in dict.fromkeys([schedule, *map(schedule.without, schedule.fallbacks)]):
        trials = _trials(start, context, attempt)
        if better := [candidate for candidate, score in trials if score.lead(floor) >= 0]:
            return better[0].with_notes(*notes)
        if attempt is schedule and (lead := _cross_validated_lead(start, schedule)) >= _HEADROOM_GAIN_DB:
            candidate, score = trials[0]
            gain = f"ranges wider than min/max scored {lead:.1f} dB better on held-out samples"
            if schedule.keeps_headroom or score.worst >= _PLENTY_DB:
                return candidate.with_notes(Note(f"{gain}, so they were used. They cost SQNR on calibration samples."))
            notes.append(Note(f"{gain}. --effort best uses them."))
    return start.with_notes(Note("tuning did not beat min/max on the calibration samples, so that was kept."), *notes)


def _trials(start: Candidate, context: Context, schedule: Schedule) -> list[tuple[Candidate, Score]]:
    """One for each variant that is affordable, and the refined one; the most promising first."""

    def scored(algorithms: Sequence[Algorithm]) -> tuple[Candidate, Score]:
        candidate = _applied(algorithms, start, context)
        return candidate, context.score(candidate)

    lists = [schedule.algorithms, *(_substituted(schedule.algorithms, [each]) for each in schedule.variants)]
    trials = [scored(each) for each in lists[: max(int(schedule.trial_work / context.work), 1)]]
    scores = [score.overall - _TIE_DB * bool(place) for place, (_, score) in enumerate(trials)]
    trials.sort(key=lambda each: -each[1].overall)
    if schedule.refinements:
        refined = scored(_substituted(lists[int(np.argmax(scores))], schedule.refinements))
        if refined[1].overall >= np.median(scores) - _CHANCE_DB:
            trials.insert(0, refined)
    return trials


def _cross_validated_lead(start: Candidate, schedule: Schedule) -> float:
    """The algorithms' lead over min/max in dB, by two-fold cross-validation.

    On the samples that set it, min/max never saturates, so there it beats any candidate that leaves headroom.
    """
    model, recipe, middle = start.model, start.recipe, len(start.model.samples) // 2
    if len(model.samples) < _FEWEST_TO_CROSS_VALIDATE or not start.plan.groups:
        return 0.0
    tuned_noise: dict[str, float] = defaultdict(float)
    min_max_noise: dict[str, float] = defaultdict(float)
    folds = model.samples[:middle], model.samples[middle:]
    for train, test in permutations(model.reference(each, recipe) for each in folds):
        plain = Candidate.min_max(model.limited_to(list(train.samples)), recipe)
        tuned = _applied(schedule.algorithms, plain, Context(plain.model, recipe, train))
        for totals, candidate in ((tuned_noise, tuned), (min_max_noise, plain)):
            for name, noise in test.noise(candidate.build().graph).items():
                totals[name] += noise
    return Score.of(tuned_noise.values()).lead(Score.of(min_max_noise.values()))


def _applied(algorithms: Iterable[Algorithm], candidate: Candidate, context: Context) -> Candidate:
    for algorithm in algorithms:
        candidate = algorithm.apply(candidate, context)
    return candidate


def _substituted(algorithms: Iterable[Algorithm], replacements: Iterable[Algorithm]) -> tuple[Algorithm, ...]:
    by_class = {type(each): each for each in replacements}
    return tuple(by_class.get(type(each), each) for each in algorithms)
