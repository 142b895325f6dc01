"""Decide how each operator runs: as the recipe wants, or as near as the target and the data allow."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from fqtool.core.base.errors import listing
from fqtool.core.base.intervals import union, width
from fqtool.core.base.notes import Note
from fqtool.core.calibration.statistics import Extremes
from fqtool.core.graph.dtypes import FLOAT16, FLOAT32, INT4, INT8, INT16, DType
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Graph, Operator
from fqtool.core.graph.params import Encoding
from fqtool.core.operators.roles import computed_inputs, constant_weights, data_inputs, floats, is_conversion, spec_of
from fqtool.core.operators.spec import Flow
from fqtool.core.operators.target import Granularity, Target
from fqtool.core.planning.mixed_scale_outputs import joining_operators
from fqtool.core.planning.plan import Style
from fqtool.core.planning.ranges import Ranges
from fqtool.core.planning.recipe import Recipe
from fqtool.core.planning.shared_precision import Bond

UNREACHED = "no calibration sample reached it"
_LARGEST = 1e30
_DEQUANTIZE = Operator("DEQUANTIZE", [], [])


def choose_styles(
    graph: Graph, links: Links, bonds: list[Bond], ranges: Ranges, observed: Mapping[str, Extremes], recipe: Recipe
) -> tuple[dict[Operator, Style], list[Note]]:
    """The style of each operator that touches float tensors."""
    styles = {op: _style(op, ranges, recipe) for op in graph.operators() if floats(op) and not is_conversion(op)}
    notes = [*_spare_swamped(styles, ranges, recipe), *_spare_unlike(graph, links, styles, ranges, observed, recipe)]
    if not recipe.fully_quantize:
        _spare_poles(links, styles, ranges, recipe)
    for bond in bonds:
        _agree(bond, styles, ranges)
    _float_idle_moves(links, styles, recipe)
    if unreached := [op.key for op, style in styles.items() if style.reason == UNREACHED]:
        text = (
            f"no calibration sample reached {listing(unreached, 3)}, so the ranges of what follows may be too narrow."
        )
        notes.append(Note(f"{text} Add samples for every branch and signature.", warning=True))
    return {op: _weight_form(op, style, recipe.runtime) for op, style in styles.items()}, notes


def _style(op: Operator, ranges: Ranges, recipe: Recipe) -> Style:
    style = recipe.style(op)
    if not style.is_integer:
        return style
    reason = _obstacle(op, style.compute, ranges, recipe.runtime)
    other = INT8 if style.compute is INT16 else INT16
    is_lookup = (found := constant_weights(op)) and found[0].data is None  # In float its table would not shrink.
    if reason and (recipe.fully_quantize or is_lookup) and not _obstacle(op, other, ranges, recipe.runtime):
        return replace(style, compute=other)
    if reason == UNREACHED:  # Its weights may be those of another signature, and should not be stored twice.
        return _in_float(style, reason, recipe)
    return Style(reason=reason) if reason else style


def _obstacle(op: Operator, dtype: DType, ranges: Ranges, target: Target) -> str | None:
    if reason := target.obstacle(op, dtype):
        return reason
    spec, outputs = target.spec(op.kind) or spec_of(op), [tensor for tensor in op.outputs if tensor.dtype is FLOAT32]
    needed = [position for position, tensor in data_inputs(op) if all(tensor.shape) and not tensor.is_variable]
    spans = [*(ranges.of_input(op, n) for n in needed), *(ranges.activations.get(t) for t in outputs if all(t.shape))]
    if None in spans:
        return UNREACHED
    if not all(span and width(span) < _LARGEST for span in spans):
        return "its values are infinite or too large"
    if spec.weights and (bias := op.input(spec.weights.bias)) and bias.data is None:
        return "its bias is computed while the model runs"
    if dtype in spec.input_scales and (given := [span for span in spans[: len(needed)] if span and width(span)]):
        least, most = spec.input_scales[dtype]
        if not least <= Encoding.covering(union(given), dtype).scale <= most:
            return f"its input's range is too narrow or too wide for the {dtype} kernel"
    if spec.divisor is not None and (span := ranges.of_input(op, spec.divisor)):
        divisor, step = op.present[spec.divisor].data, Encoding.covering(span, dtype).scale
        nearest = max(span[0], -span[1]) / 8 if divisor is None else float(np.abs(divisor).min())
        if nearest < step:
            return "its divisor comes near zero, where the integer kernel fails"
    return None


def _agree(bond: Bond, styles: dict[Operator, Style], ranges: Ranges) -> None:
    members = [op for op in bond.operators if op in styles]
    reason = bond.obstacle or next((styles[op].reason for op in members if styles[op].reason), "")
    if any(t.data is None and t not in ranges.activations for tie in bond.ties for t in tie):
        reason = reason or UNREACHED
    types = {styles[op].compute for op in members}
    for op in members:
        if types != {FLOAT32}:
            widest = INT16 if INT16 in types else INT8
            styles[op] = Style(reason=reason) if reason or FLOAT32 in types else replace(styles[op], compute=widest)


def _spare_swamped(styles: dict[Operator, Style], ranges: Ranges, recipe: Recipe) -> Iterator[Note]:
    """A sentinel that could not be cut would leave the values beside it no step at all."""
    for op, style in styles.items():
        if style.is_integer and (swamped := [tensor for tensor in floats(op) if tensor in ranges.swamped]):
            problem = f'"{swamped[0].name}" holds a huge value, such as a mask, beside which the others round to zero'
            if recipe.fully_quantize:
                yield Note(f"{problem}. Drop --fully-quantize, or give it a range in a recipe.", warning=True)
            else:
                styles[op] = _in_float(style, problem, recipe)


def _spare_poles(links: Links, styles: dict[Operator, Style], ranges: Ranges, recipe: Recipe) -> None:
    """A logarithm or a divisor needs the values under one step, so the magnitudes that lead to it stay in float."""
    for pole in list(styles):
        tensor, compute = pole.input(0 if pole.kind == "LOG" else spec_of(pole).divisor), recipe.style(pole).compute
        span = ranges.activations.get(tensor) if tensor and compute is not FLOAT32 else None
        if not span or not 0 <= span[0] < Encoding.covering(span, compute).scale:
            continue
        found, reason = [pole], f"{pole.label} needs values so near zero that integers would round them away"
        for op in found:
            for each in [tensor] if op is pole and tensor else computed_inputs(op):
                producer, is_magnitude = links.producer.get(each), ranges.activations.get(each, (-1, 0))[0] >= 0
                if producer in styles and producer not in found and is_magnitude and not _is_learned_layer(producer):
                    found.append(producer)
        styles |= {op: Style(reason=reason) for op in found if styles[op].is_integer}


def _is_learned_layer(op: Operator) -> bool:
    """Unlike a bank of filters, such as a mel spectrogram's, it has negative weights."""
    found = constant_weights(op)
    return bool(found and found[1].data is not None and found[1].data.min(initial=0) < 0)


def _in_float(style: Style, reason: str, recipe: Recipe) -> Style:
    """The weights stay small where the target can read them so."""
    weights = FLOAT32 if "weight-only" in recipe.runtime.refused_modes else style.weights
    return replace(style, compute=FLOAT32, weights=weights, reason=reason)


def _spare_unlike(
    graph: Graph,
    links: Links,
    styles: dict[Operator, Style],
    ranges: Ranges,
    observed: Mapping[str, Extremes],
    recipe: Recipe,
) -> Iterator[Note]:
    """Where an output joins quantities that no one int8 scale can hold, join them in float."""
    for output in dict.fromkeys(tensor for subgraph in graph.subgraphs for tensor in subgraph.outputs):
        joined = joining_operators(output, links, ranges, observed.get(output.key))
        if not (joined := [op for op in joined if op in styles and styles[op].compute is INT8]):
            continue
        problem = f'output "{output.name}" joins quantities so unlike that one int8 scale rounds the smaller ones away'
        if recipe.fully_quantize or recipe.port_type(recipe.output_type) is not FLOAT32:
            yield Note(f"{problem}. Leave the outputs float, use int16, or bound it with --output-range.", warning=True)
        else:
            styles |= {op: _in_float(styles[op], problem, recipe) for op in joined}


def _float_idle_moves(links: Links, styles: dict[Operator, Style], recipe: Recipe) -> None:
    """Moving data in integers between float operators would only add conversions and rounding."""
    if recipe.fully_quantize or all(style.is_integer for style in styles.values()):
        return
    moves = {op: None for op, style in styles.items() if style.is_integer and spec_of(op).flow is Flow.MOVES}
    ports = ((links.inputs, recipe.input_type), (links.outputs, recipe.output_type))
    integer_ports = {tensor for tensors, given in ports if recipe.port_type(given) is not FLOAT32 for tensor in tensors}
    while moves:
        island, neighbours = [moves.popitem()[0]], set()
        for op in island:
            near = [links.producer.get(t) for _, t in data_inputs(op)] + [
                c for t in op.outputs for c, _ in links.consumers(t)
            ]
            for other in (other for other in near if other in styles):
                if other in moves:
                    island.append(other)
                    del moves[other]
                neighbours.add(other)
        outside = [styles[op] for op in neighbours - set(island) if op]
        useful = any(constant_weights(op) or not integer_ports.isdisjoint(floats(op)) for op in island)
        if outside and not useful and not any(style.is_integer for style in outside):
            styles |= dict.fromkeys(island, Style(reason="it only moves data between float operators"))


def _weight_form(op: Operator, style: Style, target: Target) -> Style:
    """The nearest form of the weights that the target takes."""
    found = constant_weights(op)
    if style.weights in (FLOAT32, FLOAT16) or not found or (style.is_integer and not found[0].required):
        return style
    weights = found[1]
    if len(weights.shape) < 2:
        return style if style.is_integer else Style(reason=style.reason)
    # XNNPACK refuses a hybrid dense layer if the file leaves out the shape of its input.
    can_be_hybrid = op.kind != "FULLY_CONNECTED" or bool(op.present[0].shape)
    granularities: list[Granularity] = ["tensor"] if style.granularity == "tensor" else ["channel", "tensor"]
    if style.granularity == "block" and len(weights.shape) == 2 and weights.shape[1] % style.block_size == 0:
        granularities.insert(0, "block")
    for stored in (INT4, INT8) if style.weights is INT4 else (INT8,):
        for granularity in granularities:
            form = replace(style, weights=stored, granularity=granularity, hybrid=False)
            if style.is_integer or (can_be_hybrid and (style.hybrid or granularity == "block")):
                form = replace(form, hybrid=not style.is_integer)
                if target.takes_weights(op, style.compute, stored, granularity):
                    return form
                repeats = granularity == "tensor" and found[0].repeats_scale
                if repeats and target.takes_weights(op, style.compute, stored, "channel"):
                    return replace(form, repeat_scale=True)
                if granularity == "channel" and target.takes_weights(op, style.compute, stored, "tensor"):
                    continue
            if not style.is_integer and target.takes_weights(_DEQUANTIZE, FLOAT32, stored, granularity):
                return replace(form, hybrid=False)
    return Style(reason=style.reason or f"{target.name} cannot read its weights as integers")
