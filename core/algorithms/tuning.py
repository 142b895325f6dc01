"""`--effort balanced` and `best`: apply each technique in turn, and keep the result only if it beats plain min/max."""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np
from threadpoolctl import threadpool_limits

from fqtool.core.algorithms.analysis.sensitivity import sensitivities
from fqtool.core.algorithms.candidate import CalibratedModel, Candidate
from fqtool.core.algorithms.equalization.factors import choose_factors
from fqtool.core.algorithms.equalization.groups import find_groups, rescaled
from fqtool.core.algorithms.layer_norm import fuse_layer_norms
from fqtool.core.algorithms.layerwise.fitting import fit_layers
from fqtool.core.algorithms.range_search.algorithm import choose_ranges
from fqtool.core.algorithms.range_search.costs import estimate_costs
from fqtool.core.base.choices import Effort
from fqtool.core.base.notes import Note
from fqtool.core.calibration.channels import ChannelStats, survey
from fqtool.core.calibration.statistics import KEPT_SAMPLES, TensorStats
from fqtool.core.data.spec import Sample
from fqtool.core.graph.dtypes import INT4, INT8
from fqtool.core.graph.links import Links, activations
from fqtool.core.graph.model import Graph
from fqtool.core.metrics.reference import Reference
from fqtool.core.metrics.score import Score
from fqtool.core.operators.roles import constant_weights
from fqtool.core.planning.planner import make_plan
from fqtool.core.planning.recipe import Recipe

_WORTH_NEW_OPERATORS_DB = 3.0
_TIE_DB = 0.5  # Within this, the usual equalization wins.
_LUCK_DB = 2.0  # By so much, a trial can lead the polished design on the samples at hand and on no others.
_WORTH_HEADROOM_DB = 1.0
_PLENTY_DB = 60.0  # Headroom that leaves this much costs nothing that matters.
_FEWEST_TO_HALVE = 8
_FEWEST_SAMPLES = 24  # However large the model.
_VALUES_PER_OPERATOR = 2000  # Calling a kernel takes as long as computing about so many values.
_VALUES_PER_PRODUCT = 1 / 200


@dataclass(frozen=True, kw_only=True)
class Techniques:
    """What an effort does, and how much of it. Work is counted in values, so that results never depend on a clock."""

    sample_work: float = 1.2e9  # Bounds the samples that tuning uses.
    trial_work: float = 3e8  # Bounds how many of the equalizations are tried.
    range_work: float = 2.5e9  # Bounds the runs that choose ranges.
    most_runs: int = 5
    rows: int = 4096  # For each layer's fit.
    scale_work: float = 3e8  # For each layer's search for weight scales.
    weight_shares: tuple[float, ...] = (0.25, 0.06, 1.0)  # Equalizations, by how much the weights' noise counts.
    polish: "Techniques | None" = None  # Applied once more, to the equalization that won.
    pays_for_headroom: bool = False  # May fall under min/max on the samples, where held-out ones show that to pay.
    # Each technique has a switch, so that benchmarks/accuracy.py can measure it alone.
    effective_range: bool = True
    ranges: bool = True
    rounding: bool = True
    bias: bool = True


TECHNIQUES = {
    Effort.BALANCED: Techniques(),
    Effort.BEST: Techniques(
        sample_work=2.5e9,
        trial_work=3e9,
        pays_for_headroom=True,
        polish=Techniques(range_work=6e10, most_runs=200, rows=16384, scale_work=4e9),
    ),
}


def tune(model: CalibratedModel, recipe: Recipe) -> Candidate:
    """The most accurate design that the recipe's effort finds."""
    plain = Candidate.plain(model, recipe)
    precisions = [op_plan.precision for op_plan in plain.plan.operators.values()]
    if recipe.effort is Effort.FAST or not any(
        precision.is_integer or precision.weights in (INT4, INT8) for precision in precisions
    ):
        return plain
    if not model.samples:
        if model.observed:
            plain.notes.append(Note("the statistics hold no samples to tune on, so this is --effort fast."))
        return plain
    techniques = TECHNIQUES[recipe.effort]
    model = replace(model, samples=affordable(model.graph, model.samples[:KEPT_SAMPLES], techniques.sample_work))
    # One thread each keeps the order of BLAS's sums, and so the model's bytes, the same on any number of cores.
    with threadpool_limits(1), np.errstate(all="ignore"):
        model.on_progress("Measuring channels", 0, None)
        reference = Reference(model.graph, model.samples, model.runtime, recipe.output_range)
        floor = _score(plain, reference)
        # A budget's rules name the source's operators, so its search keeps them.
        if not recipe.held_out and (fused := fuse_layer_norms(model, recipe)):
            rebuilt = Candidate.plain(fused, recipe)
            if (higher := _score(rebuilt, reference)).worst >= floor.worst + _WORTH_NEW_OPERATORS_DB:
                text = "rebuilt the layer normalisations around L2_NORMALIZATION, which int8 computes far better."
                return _noted(_best(rebuilt, techniques, reference, higher), text)
        return _best(replace(plain, model=model), techniques, reference, floor)


def work_of(graph: Graph) -> float:
    """For one sample, in values computed."""
    work = float(sum(math.prod(tensor.shape) + _VALUES_PER_OPERATOR for tensor in activations(graph)))
    for op in graph.operators():
        if (found := constant_weights(op)) and found[0].data is not None and op.outputs[0].shape:
            work += math.prod(found[1].shape) * (math.prod(op.outputs[0].shape[:-1]) + 20) * _VALUES_PER_PRODUCT
    return work


def affordable(graph: Graph, samples: Sequence[Sample], work: float) -> list[Sample]:
    return list(samples[: max(int(work / (work_of(graph) + 1)), _FEWEST_SAMPLES)])


def _noises(candidate: Candidate, reference: Reference) -> dict[str, float]:
    return reference.noise(reference.run(candidate.build().graph))


def _score(candidate: Candidate, reference: Reference) -> Score:
    return Score.of(_noises(candidate, reference).values())


def _noted(candidate: Candidate, *texts: str) -> Candidate:
    return replace(candidate, notes=[*candidate.notes, *map(Note, texts)])


def _best(plain: Candidate, techniques: Techniques, reference: Reference, floor: Score) -> Candidate:
    """Where all techniques together do not reach the floor, fewer may."""
    tuner = _Tuner(plain.model, plain.recipe, reference)
    unequalized = replace(techniques, weight_shares=(), polish=None)
    notes: list[str] = []
    for attempt in dict.fromkeys([techniques, unequalized, replace(unequalized, ranges=False, effective_range=False)]):
        tried = tuner.designs(attempt)
        if passing := [candidate for candidate, score in tried if score.lead(floor) >= 0]:
            return _noted(passing[0], *notes)
        if attempt is techniques and attempt.ranges and (lead := _lead_on_unseen(plain, attempt)) >= _WORTH_HEADROOM_DB:
            candidate, score = tried[0]
            trade = f"costs SQNR on them, but gained {lead:.1f} dB when half of them were held out"
            if attempt.pays_for_headroom or score.worst >= _PLENTY_DB:
                return _noted(candidate, f"left room for values beyond the calibration samples, which {trade}.")
            notes += [f"room for values beyond the calibration samples {trade}. --effort best leaves it."]
    return _noted(plain, "tuning did not beat plain min/max on the calibration samples, so that was kept.", *notes)


def _lead_on_unseen(plain: Candidate, techniques: Techniques) -> float:
    """Tuning's lead over min/max, each made from one half of the samples and judged on the other, both ways round.

    On the samples that set it, min/max never saturates, so there it beats any design that leaves headroom.
    """
    model, recipe, middle = plain.model, plain.recipe, len(plain.model.samples) // 2
    if len(model.samples) < _FEWEST_TO_HALVE or not plain.plan.groups:
        return 0.0
    ours: dict[str, float] = defaultdict(float)
    theirs: dict[str, float] = defaultdict(float)
    halves = model.samples[:middle], model.samples[middle:]
    for known, judge in permutations(
        Reference(model.graph, each, model.runtime, recipe.output_range) for each in halves
    ):
        half = model.limited_to(list(known.samples))
        tuned = _Tuner(half, recipe, known).candidate(techniques, next(iter(techniques.weight_shares), None))
        for totals, candidate in ((ours, tuned), (theirs, Candidate.plain(half, recipe))):
            for name, noise in _noises(candidate, judge).items():
                totals[name] += noise
    return Score.of(ours.values()).lead(Score.of(theirs.values()))


class _Tuner:
    def __init__(self, model: CalibratedModel, recipe: Recipe, reference: Reference) -> None:
        self._job, self._recipe, self._reference = model, recipe, reference
        self._profiles = survey(model.graph, model.samples, model.runtime)
        self._sensitivity = sensitivities(model.graph, self._profiles)
        self._frozen = _frozen(model, recipe)
        self.work = work_of(model.graph) * len(model.samples)  # Of one run over the samples.

    def designs(self, techniques: Techniques) -> list[tuple[Candidate, Score]]:
        """One for each equalization that is affordable, and the polished one; the most promising first."""

        def scored(techniques: Techniques, share: float | None) -> tuple[Candidate, Score]:
            candidate = self.candidate(techniques, share)
            return candidate, _score(candidate, self._reference)

        count = max(int(techniques.trial_work / self.work), 1)
        shares: Sequence[float | None] = techniques.weight_shares[:count] or [None]
        tried = [scored(techniques, share) for share in shares]
        merits = [score.merit - _TIE_DB * bool(place) for place, (_, score) in enumerate(tried)]
        tried.sort(key=lambda each: -each[1].merit)
        if techniques.polish:
            polished = scored(techniques.polish, shares[int(np.argmax(merits))])
            if polished[1].merit >= np.median(merits) - _LUCK_DB:
                tried.insert(0, polished)
        return tried

    def candidate(self, techniques: Techniques, weight_share: float | None) -> Candidate:
        """With no `weight_share`, the channels stay as they are."""
        model, recipe, channel_stats, sensitivity = self._job, self._recipe, self._profiles, self._sensitivity
        graph, observed, factors = model.graph, model.observed, {}
        plan = make_plan(graph, observed, recipe, clip_all=techniques.effective_range)
        if weight_share is not None:
            groups = find_groups(graph, plan, channel_stats, self._frozen)
            factors = choose_factors(graph, plan, groups, channel_stats, sensitivity, weight_share)
            graph = rescaled(graph, groups, factors)
            channel_stats = channel_stats | {key: channel_stats[key].scaled(each) for key, each in factors.items()}
            sensitivity = sensitivity | {key: sensitivity[key] / np.square(each) for key, each in factors.items()}
            observed = observed | {key: _extremes(channel_stats[key]) for key in factors}
            plan = make_plan(graph, observed, recipe, clip_all=techniques.effective_range)
        candidate = Candidate(model, recipe, graph, plan, factors)
        if techniques.ranges and plan.groups:
            model.on_progress("Choosing ranges", 0, None)
            free = [group for group in plan.groups if self._frozen.isdisjoint(t.key for t in group.tensors)]
            all_costs = estimate_costs(candidate, free, channel_stats, sensitivity)
            runs = min(techniques.range_work / self.work, techniques.most_runs)
            candidate = choose_ranges(candidate, all_costs, self._reference, runs)
            candidate.plan = make_plan(
                graph, observed, recipe, limits=candidate.limits, clip_all=techniques.effective_range
            )
        if techniques.rounding or techniques.bias:
            work = techniques.scale_work if techniques.rounding else None
            candidate.plan.weights = fit_layers(candidate, sensitivity, self._frozen, techniques.rows, work)
        return candidate


def _extremes(stats: ChannelStats) -> TensorStats:
    return TensorStats(-float(stats.extremes[0].max()), float(stats.extremes[1].max()))


def _frozen(model: CalibratedModel, recipe: Recipe) -> set[str]:
    """What training or the recipe fixed, and weights that layers share, which must stay alike to be stored once."""
    links = Links(model.graph)
    weights = [found[1] for op in model.graph.operators() if (found := constant_weights(op))]
    contents = {t: (t.shape, zlib.crc32(np.ascontiguousarray(t.data).data)) for t in weights if t.data is not None}
    uses = Counter(contents[tensor] for tensor in weights)
    fixed = [
        t for t in activations(model.graph) if recipe.fixed_range(getattr(links.producer.get(t), "label", None), t)
    ]
    return {*model.learned, *(tensor.key for tensor in fixed), *(t.key for t in weights if uses[contents[t]] > 1)}
