"""Decide how each operator runs: as the recipe wants, or as near as the target and the data allow."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from fqtool.core.base.errors import listing
from fqtool.core.base.intervals import union, width
from fqtool.core.base.notes import Note
from fqtool.core.calibration.statistics import TensorStats
from fqtool.core.graph.dtypes import FLOAT32, INT8, INT16, DType
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Graph, Operator
from fqtool.core.graph.params import QuantParams
from fqtool.core.operators.delegate import INT16_COST
from fqtool.core.operators.roles import (
    computed_inputs,
    constant_weights,
    data_inputs,
    exceeds_fixed_range,
    floats,
    is_conversion,
    spec_of,
)
from fqtool.core.operators.spec import Flow
from fqtool.core.operators.target import Target
from fqtool.core.planning.mixed_scale_outputs import joining_operators
from fqtool.core.planning.placement import Placement, with_large_constants
from fqtool.core.planning.plan import OpPrecision, Precisions
from fqtool.core.planning.ranges import Ranges
from fqtool.core.planning.recipe import Recipe
from fqtool.core.planning.shared_precision import SharedPrecisionGroup
from fqtool.core.planning.weight_forms import with_weight_forms

UNREACHED = "no calibration sample reached it"
_LARGEST = 1e30


def choose_precisions(
    graph: Graph,
    links: Links,
    shared_groups: list[SharedPrecisionGroup],
    ranges: Ranges,
    observed: Mapping[str, TensorStats],
    recipe: Recipe,
    refused_scales: Iterable[Operator] = (),
) -> tuple[Precisions, list[Note]]:
    """The precision of each operator that touches float tensors. `refused_scales` is what the delegate turned down."""
    operators = [op for op in graph.operators() if floats(op) and not is_conversion(op)]
    precisions = {op: _precision(op, ranges, recipe) for op in operators}
    notes = list(_keep_sentinels_float(precisions, ranges, recipe))
    notes += _keep_saturated_float(precisions, ranges, recipe)
    notes += _keep_mixed_scales_float(graph, links, precisions, ranges, observed, recipe)
    if not recipe.fully_quantize:
        _keep_singularities_float(links, precisions, ranges, recipe)
    for shared in shared_groups:
        _agree(shared, precisions, ranges)
    large: set[Operator] = set()
    if recipe.delegate:
        large = with_large_constants(graph)
        Placement(graph, links, precisions, recipe, recipe.delegate, large).move_refused(refused_scales)
    _float_idle_operators(links, precisions, recipe, large)
    for op, precision in precisions.items():
        if precision.is_integer and _divides_by_little(op, precision.compute, ranges):
            text = f'the divisor of "{op.key}" comes near zero, where its quotients are coarse. A zero counts as 1 LSB.'
            notes.append(Note(text))
    if unreached := [op.key for op, precision in precisions.items() if precision.reason == UNREACHED]:
        text = f"no calibration sample reached {listing(unreached, 3)}, so the ranges after it may be too narrow."
        notes.append(Note(f"{text} Add samples for every branch and signature.", warning=True))
    forms, form_notes = with_weight_forms(precisions, recipe.runtime)
    return forms, notes + form_notes


def _precision(op: Operator, ranges: Ranges, recipe: Recipe) -> OpPrecision:
    precision = recipe.precision(op)
    if not precision.is_integer:
        delegate, is_free = recipe.runtime.delegate, recipe.rewrite_set > 1 and not recipe.names_type(op)
        is_slow = delegate and op.kind in delegate.no_hybrid and precision.weights is INT8 and is_free
        return replace(precision, hybrid=False) if is_slow else precision
    target = recipe.runtime
    reason = _obstacle(op, precision.compute, ranges, recipe, target)
    other = INT8 if precision.compute is INT16 else INT16
    is_lookup = (found := constant_weights(op)) and found[0].data is None  # In float its table would not shrink.
    if reason and (recipe.avoids_float or is_lookup) and not _obstacle(op, other, ranges, recipe, target):
        return replace(precision, compute=other)
    if reason and target.cpu and not recipe.fully_quantize:
        for dtype in (precision.compute, other):
            if not _obstacle(op, dtype, ranges, recipe, target.placed(op, dtype)):
                return replace(precision, compute=dtype)
    if reason == UNREACHED:  # Its weights may be those of another signature, and should not be stored twice.
        return _in_float(precision, reason, recipe)
    return OpPrecision(reason=reason) if reason else precision


def _obstacle(op: Operator, dtype: DType, ranges: Ranges, recipe: Recipe, target: Target) -> str | None:
    if reason := target.obstacle(op, dtype):
        return reason
    spec, outputs = target.spec(op.kind) or spec_of(op), [tensor for tensor in op.outputs if tensor.dtype is FLOAT32]
    needed = [position for position, tensor in data_inputs(op) if all(tensor.shape) and not tensor.is_variable]
    inputs = [ranges.of_input(op, position) for position in needed]
    intervals = inputs + [ranges.activations.get(tensor) for tensor in outputs if all(tensor.shape)]
    if None in intervals:
        return UNREACHED
    if not all(interval and width(interval) < _LARGEST for interval in intervals):
        return "its values are infinite or too large"
    if spec.weights and (bias := op.input(spec.weights.bias)) and bias.data is None:
        return "its bias is computed while the model runs"
    if dtype in spec.input_scales and (given := [each for each in inputs if each and width(each)]):
        least, most = spec.input_scales[dtype]
        if not least <= QuantParams.covering(union(given), dtype).scale <= most:
            return f"its input's range is too narrow or too wide for the {dtype} kernel"
    if _divides_by_little(op, dtype, ranges) and not (recipe.fully_quantize and op.present[1].data is None):
        return "its divisor comes near zero, where integers are too coarse"
    return None


def _divides_by_little(op: Operator, dtype: DType, ranges: Ranges) -> bool:
    if (position := spec_of(op).divisor) is None or not (interval := ranges.of_input(op, position)):
        return False
    divisor = op.present[position].data
    nearest = max(interval[0], -interval[1]) / 8 if divisor is None else float(np.abs(divisor).min())
    return nearest < QuantParams.covering(interval, dtype).scale


def _agree(shared: SharedPrecisionGroup, precisions: Precisions, ranges: Ranges) -> None:
    members = [op for op in shared.operators if op in precisions]
    reason = shared.obstacle or next((precisions[op].reason for op in members if precisions[op].reason), "")
    if any(t.data is None and t not in ranges.activations for tie in shared.ties for t in tie):
        reason = reason or UNREACHED
    types = {precisions[op].compute for op in members}
    if types != {FLOAT32}:
        stays_float, widest = reason or FLOAT32 in types, INT16 if INT16 in types else INT8
        for op in members:
            precisions[op] = OpPrecision(reason=reason) if stays_float else replace(precisions[op], compute=widest)


def _keep_sentinels_float(precisions: Precisions, ranges: Ranges, recipe: Recipe) -> Iterator[Note]:
    """Beside a sentinel that could not be clipped, all other values would round to zero."""
    for op, precision in precisions.items():
        if precision.is_integer and (found := [tensor for tensor in floats(op) if tensor in ranges.sentinel_dominated]):
            problem = f'"{found[0].name}" holds a huge value, such as a mask, beside which the others round to zero'
            if recipe.fully_quantize:
                yield Note(f"{problem}. Drop --fully-quantize, or give it a range in a recipe.", warning=True)
            else:
                precisions[op] = _in_float(precision, problem, recipe)


def _keep_saturated_float(precisions: Precisions, ranges: Ranges, recipe: Recipe) -> Iterator[Note]:
    """Where no rewrite replaced a kernel whose fixed range is too narrow."""
    for op, precision in precisions.items():
        results = ranges.activations.get(op.outputs[0]) if op.outputs else None
        if results and exceeds_fixed_range(op, precision.compute, results):
            problem = f"its results go down to {results[0]:.3g}, which its {precision.compute} kernel clips"
            if recipe.fully_quantize:
                way_out = "Unless only the largest matter, drop --fully-quantize or export the model without it."
                yield Note(f'{op.label} "{op.key}": {problem}. {way_out}', warning=True)
            else:
                precisions[op] = OpPrecision(reason=problem)


def _keep_singularities_float(links: Links, precisions: Precisions, ranges: Ranges, recipe: Recipe) -> None:
    """A logarithm or a divisor needs values under 1 LSB, so the magnitudes that lead to it stay in float."""
    for pole in list(precisions):
        tensor = pole.input(0 if spec_of(pole).logarithmic else spec_of(pole).divisor)
        compute = recipe.precision(pole).compute
        interval = ranges.activations.get(tensor) if tensor and compute is not FLOAT32 else None
        if not interval or not 0 <= interval[0] < QuantParams.covering(interval, compute).scale:
            continue
        found, reason = [pole], f"{pole.label} needs values so near zero that integers would round them away"
        for op in found:
            for each in [tensor] if op is pole and tensor else computed_inputs(op):
                producer, is_magnitude = links.producer.get(each), ranges.activations.get(each, (-1, 0))[0] >= 0
                if producer in precisions and producer not in found and is_magnitude and not _is_trained(producer):
                    found.append(producer)
        precisions |= {op: OpPrecision(reason=reason) for op in found if precisions[op].is_integer}


def _is_trained(op: Operator) -> bool:
    """Unlike a bank of filters, such as a mel spectrogram's, it has negative weights."""
    found = constant_weights(op)
    return bool(found and found[1].data is not None and found[1].data.min(initial=0) < 0)


def _in_float(precision: OpPrecision, reason: str, recipe: Recipe) -> OpPrecision:
    """The weights stay small where the target can read them so."""
    weights = FLOAT32 if "weight-only" in recipe.runtime.refused_modes else precision.weights
    return replace(precision, compute=FLOAT32, weights=weights, reason=reason)


def _keep_mixed_scales_float(
    graph: Graph,
    links: Links,
    precisions: Precisions,
    ranges: Ranges,
    observed: Mapping[str, TensorStats],
    recipe: Recipe,
) -> Iterator[Note]:
    """Where an output joins quantities that no one int8 scale can hold, join them in float."""
    for output in dict.fromkeys(tensor for subgraph in graph.subgraphs for tensor in subgraph.outputs):
        joined = joining_operators(output, links, ranges, observed.get(output.key))
        if not (joined := [op for op in joined if op in precisions and precisions[op].compute is INT8]):
            continue
        problem = f'output "{output.name}" joins quantities of different sizes, and one int8 scale loses the smaller'
        if recipe.fully_quantize or recipe.port_type(recipe.output_type) is not FLOAT32:
            text = f"{problem}. Leave the outputs float, use int16, or bound it with --output-range."
            yield Note(f"{text} {INT16_COST}" if recipe.runtime.delegate else text, warning=True)
        else:
            precisions |= {op: _in_float(precisions[op], problem, recipe) for op in joined}


def _float_idle_operators(links: Links, precisions: Precisions, recipe: Recipe, large: set[Operator]) -> None:
    """Between float operators, integer ones without weights would only add conversions and rounding."""
    if recipe.fully_quantize or all(precision.is_integer for precision in precisions.values()):
        return
    idle = {op: None for op, p in precisions.items() if p.is_integer and _may_be_idle(op, recipe) and op not in large}
    ports = ((links.inputs, recipe.input_type), (links.outputs, recipe.output_type))
    integer_ports = {tensor for tensors, given in ports if recipe.port_type(given) is not FLOAT32 for tensor in tensors}
    while idle:
        island, neighbours = [idle.popitem()[0]], set[Operator]()
        for op in island:
            near = [links.producer.get(tensor) for _, tensor in data_inputs(op)]
            near += [reader for tensor in op.outputs for reader, _ in links.consumers(tensor)]
            for other in filter(None, near):
                if other in idle:
                    island.append(other)
                    del idle[other]
                neighbours.add(other)
        outside = [precisions[op] for op in neighbours - set(island) if op in precisions]
        useful = any(constant_weights(op) or not integer_ports.isdisjoint(floats(op)) for op in island)
        useful |= any(map(is_conversion, neighbours))  # Training chose these ranges.
        if outside and not useful and not any(precision.is_integer for precision in outside):
            precisions |= dict.fromkeys(island, OpPrecision(reason="it lies between float operators"))


def _may_be_idle(op: Operator, recipe: Recipe) -> bool:
    spec = spec_of(op)
    is_special = spec.weights or spec.recurrent or spec.control or spec.accesses_variable
    return spec.flow is Flow.MOVES or not (is_special or recipe.has_integer_ports or recipe.names_type(op))
