"""One finding for all the patterns that are alike, such as a transformer's layer norms."""

from dataclasses import replace

from fqtool.core.operators.roles import spec_of
from fqtool.core.passes.patterns import Pattern, alike
from fqtool.verify.diagnosis.advice import Explanation, keep_float
from fqtool.verify.diagnosis.evidence import LayerEvidence


def merged_by_pattern(layers: list[LayerEvidence]) -> list[LayerEvidence]:
    """The worst layer of each kind of pattern stands for the others. Layers with weights stay apart."""
    kinds: dict[object, list[LayerEvidence]] = {}
    for layer in layers:
        pattern = _pattern_of(layer)
        kinds.setdefault(pattern.kinds if pattern else layer.pair, []).append(layer)
    merged = []
    for worst, *others in kinds.values():
        pattern = _pattern_of(worst)
        count = len(alike(worst.pairing.patterns, pattern.operators[0])) if pattern else 0
        # Single operators of one kind have little in common, unless several of them are at fault.
        is_group = pattern and count > 1 and (len(pattern.operators) > 1 or others)
        merged.append(replace(worst, alike=count) if is_group else worst)
    return merged


def for_all_alike(why: Explanation, layer: LayerEvidence) -> Explanation:
    if not layer.alike or not (pattern := _pattern_of(layer)):
        return why
    flags = keep_float(layer.pairing, layer.source_op, with_alike=True)
    options = tuple(flags if each[:1] == flags[:1] else each for each in why.advice.options)
    options += (flags,) * bool(options)
    evidence = f"{why.evidence} The advice is for all {layer.alike} {pattern.title}s, which are built alike."
    return replace(why, evidence=evidence, advice=replace(why.advice, options=options))


def _pattern_of(layer: LayerEvidence) -> Pattern | None:
    op = layer.source_op
    return layer.pairing.patterns[op] if op and not spec_of(op).weights else None
