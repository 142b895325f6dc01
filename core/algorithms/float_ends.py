"""Leave a model's first or last operators in float, where that mends a weak result at little cost.

One scale cannot hold raw features in different units, an id beside features, a spectrum before its logarithm, or a
target with a large offset. All of these lie near an input or an output, so a few depths at each end are measured.
"""

import math
from dataclasses import dataclass, replace
from itertools import product

from fqtool.core.algorithms.candidate import Candidate
from fqtool.core.algorithms.interface import work_of
from fqtool.core.algorithms.tuning import Tuner
from fqtool.core.base.choices import InferenceType, PortType
from fqtool.core.base.errors import listing
from fqtool.core.base.notes import Note
from fqtool.core.graph.dtypes import FLOAT32
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Graph, Operator
from fqtool.core.graph.signatures import calls
from fqtool.core.metrics.score import Score
from fqtool.core.operators.delegate import INT16_COST
from fqtool.core.operators.roles import constant_weights, floats, spec_of
from fqtool.core.passes.normalization import has_normalization
from fqtool.core.planning.recipe import LayerType, Recipe, Rule
from fqtool.core.planning.target_ports import FLOAT_PORTS

_WEAK_DB = 25.0  # A model that scores more is left as it is.
_ENOUGH_DB = 35.0  # Gains beyond this score do not count.
_LEAST_GAIN_DB = 6.0
_DB_PER_COST = 20.0  # Half the model in float must gain 10 dB more.
_SLACK_DB = 3.0  # By so much, tuning may raise an estimated gain.
_DB_PER_DEPTH = 0.25  # Breaks ties.
# Depth 1 is the operators without weights, 2 the nearest layers too, and so on. A log-mel front end has two layers.
_FIRST_DEPTH, _LAST_DEPTH = 5, 2


@dataclass(frozen=True)
class _Ends:
    first: tuple[str, ...]  # The operators' keys.
    last: tuple[str, ...]
    price_db: float  # The gain that makes them worth their cost.
    gain_db: float = 0.0

    @property
    def profit_db(self) -> float:
        return self.gain_db - self.price_db

    def rules(self) -> list[Rule]:
        reason = "integers are too coarse for the model's {} operators, and cost the task {:.0f} dB"
        return [
            Rule(tensors=frozenset(keys), type=LayerType.FLOAT32, reason=reason.format(side, self.gain_db))
            for side, keys in (("first", self.first), ("last", self.last))
            if keys
        ]


def with_float_ends(tuner: Tuner, tuned: Candidate) -> Candidate:
    """The candidate, or a far better one. Where the ends must be integer, it gets a warning with the remedy."""
    recipe = tuned.recipe
    if not recipe.computes_in_integers or not tuner.model.samples:
        return tuned
    if (before := tuner.context.score(tuned)).worst >= _WEAK_DB or tuner.model.time_limit.is_up():
        return tuned
    first, last = (
        not recipe.fully_quantize and recipe.port_type(each) is FLOAT32
        for each in (recipe.input_type, recipe.output_type)
    )
    # The ranking rests on an equalization that was fitted to other types, so the best few are tuned afresh.
    found: list[tuple[_Ends, Candidate]] = []
    for ends in _promising_ends(tuner, tuned, recipe, first, last):
        better = tuner.tune(recipe.with_rules(*ends.rules()))
        found.append(
            (replace(ends, gain_db=min(tuner.context.score(better).overall, _ENOUGH_DB) - before.overall), better)
        )
    if found and (best := max(found, key=lambda each: each[0].profit_db))[0].profit_db >= 0:
        gain = tuner.context.score(best[1]).overall - before.overall
        return best[1].with_reasons(recipe.with_rules(*replace(best[0], gain_db=gain).rules()))
    free = replace(recipe, fully_quantize=False, input_type=PortType.FLOAT32, output_type=PortType.FLOAT32)
    remedies = [] if first and last else _promising_ends(tuner, tuned, free, True, True)
    if remedies and remedies[0].profit_db >= 0:
        return tuned.with_notes(_remedy(tuner, tuned, remedies[0]))
    return tuned


def _promising_ends(tuner: Tuner, tuned: Candidate, recipe: Recipe, first: bool, last: bool) -> list[_Ends]:
    """The one that pays best, and then the best two of those that cost less."""
    graphs = dict.fromkeys([tuner.model.graph, tuned.graph])  # Tuning may have changed operators.
    starts, stops = ({k: n for g in graphs for k, n in _depths(g, recipe, side).items()} for side in (False, True))
    options: dict[frozenset[str], _Ends] = {}
    for depth, back in product(range(_FIRST_DEPTH * first + 1), range(_LAST_DEPTH * last + 1)):
        head = tuple(key for key, each in starts.items() if each <= depth)
        tail = tuple(key for key, each in stops.items() if each <= back and key not in head)
        price = _LEAST_GAIN_DB + _DB_PER_COST * _cost(tuned, {*head, *tail}) + _DB_PER_DEPTH * (depth + back)
        if (head or tail) and math.isfinite(price):
            options.setdefault(frozenset((*head, *tail)), _Ends(head, tail, price))
    floor = _score(tuner, tuned, recipe) if options else _ENOUGH_DB
    measured: list[_Ends] = []
    hopeless: list[frozenset[str]] = []
    for keys in sorted(options, key=len, reverse=True):  # What the deeper ends do not gain, no part of them does.
        if options[keys].price_db <= _ENOUGH_DB - floor and not any(keys < each for each in hopeless):
            gain = _score(tuner, tuned, recipe.with_rules(*options[keys].rules())) - floor
            measured.append(replace(options[keys], gain_db=gain))
            hopeless += [keys] * (gain < _LEAST_GAIN_DB)
    measured = sorted((each for each in measured if each.gain_db >= _LEAST_GAIN_DB), key=lambda each: -each.profit_db)
    if not measured or measured[0].profit_db < -_SLACK_DB:
        return []
    return [each for each in measured if each.price_db <= measured[0].price_db][:3]


def _score(tuner: Tuner, tuned: Candidate, recipe: Recipe) -> float:
    """With the candidate's equalization, but without its ranges and weights, which were fitted to other types."""
    graph = tuned.replanned(recipe=recipe, ranges={}).build().graph
    return min(Score.of(tuner.context.screening.errors(graph)).overall, _ENOUGH_DB)


def _depths(graph: Graph, recipe: Recipe, from_outputs: bool) -> dict[str, int]:
    """Of the operators that may move, by key: along the longest path from the inputs, or from the outputs."""
    links, layers = Links(graph), dict[Operator, int]()  # How many layers lie on the path, the operator included.
    for number in dict.fromkeys(call.subgraph for call in calls(graph)):
        for op in graph.subgraphs[number].operators[:: -1 if from_outputs else 1]:
            after = [reader for tensor in op.outputs for reader, _ in links.consumers(tensor)]
            near = after if from_outputs else [links.producer[t] for t in op.present if t in links.producer]
            layers[op] = max((layers.get(each, 0) for each in near), default=0) + _is_layer(op)
    return {
        op.key: 2 * count + (not _is_layer(op))
        for op, count in layers.items()
        if op.outputs and floats(op) and not recipe.names_type(op) and (_is_layer(op) or not constant_weights(op))
    }


def _is_layer(op: Operator) -> bool:
    """A table that is only looked up is none, and stays integer."""
    spec = spec_of(op)
    return bool((spec.weights and spec.weights.data is not None) or spec.hybrid_inputs or spec.control)


def _cost(tuned: Candidate, keys: set[str]) -> float:
    """The share of the weights or of the work, whichever is larger. Some layer must stay integer."""
    graph = tuned.graph
    integer = [op for op, plan in tuned.plan.operators.items() if plan.precision.is_integer]
    moved = [op for op in integer if op.key in keys]
    if not any(_is_layer(op) and op.key not in keys for op in integer):
        return math.inf
    part = replace(graph, subgraphs=[replace(graph.subgraphs[0], inputs=[], operators=moved)])
    return max(_weights(moved) / max(_weights(integer), 1), work_of(part) / work_of(graph))


def _weights(operators: list[Operator]) -> int:
    return sum(tensor.data.size for op in operators for tensor in floats(op) if tensor.data is not None)


def _remedy(tuner: Tuner, tuned: Candidate, ends: _Ends) -> Note:
    recipe = tuned.recipe
    float_ports = f"add {FLOAT_PORTS}" if recipe.runtime.cpu else "leave the inputs and outputs float"
    ways = ["drop --fully-quantize" if recipe.fully_quantize else float_ports]
    if recipe.inference_type is not InferenceType.INT16:
        wide = replace(
            recipe, inference_type=InferenceType.INT16, fully_quantize=False, input_type=None, output_type=None
        )
        if _score(tuner, tuned, wide) >= _WEAK_DB:
            ways.insert(0, "use --inference-type int16")
    if ends.first and not recipe.external_normalization and has_normalization(tuner.model.graph, tuner.model.samples):
        ways.insert(0, "add --external-normalization")
    if ends.last and not ends.first:
        ways.append("leave the output's offset or scale to the application")
    where = "first and last" if ends.first and ends.last else "first" if ends.first else "last"
    text = (
        f"integers are too coarse for the model's {where} operators, {listing((*ends.first, *ends.last), 3)}. In float "
        f"they would cut the task's error by {ends.gain_db:.0f} dB. To mend that, {', or '.join(ways)}."
    )
    is_slow = recipe.runtime.delegate and any("int16" in way for way in ways)
    return Note(f"{text} {INT16_COST}" if is_slow else text, warning=True)
