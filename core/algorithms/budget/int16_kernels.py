"""Find the patterns that int16 does not mend. Some of its kernels interpolate a table, and are worse than int8's."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fqtool.core.algorithms.candidate import Candidate
from fqtool.core.base.choices import PortType
from fqtool.core.graph.model import Operator
from fqtool.core.metrics.reference import Reference
from fqtool.core.operators.roles import spec_of
from fqtool.core.operators.spec import Scale
from fqtool.core.passes.patterns import Pattern
from fqtool.core.planning.recipe import LayerType, Rule

_MOST_KINDS = 8


def int16_noise_shares(
    candidate: Candidate, reference: Reference, patterns: Mapping[Operator, Pattern], noise: Mapping[Operator, float]
) -> dict[Operator, float]:
    """The share of its int8 noise that each of the noisiest kinds of pattern keeps in int16, on the real kernels."""
    kinds: dict[tuple[str, ...], list[Operator]] = defaultdict(list)
    for op in noise:
        if not any(spec_of(each).weights for each in patterns[op].operators):
            kinds[patterns[op].kinds].append(op)
    computing = [ops for ops in kinds.values() if any(spec_of(op).scale is not Scale.SAME for op in ops)]
    computing.sort(key=lambda ops: -sum(noise[op] for op in ops))
    ports = PortType.FLOAT32
    in_float = replace(candidate.recipe, fully_quantize=False, input_type=ports, output_type=ports)

    def alone(operators: list[Operator], layer_type: LayerType) -> float:
        rules = Rule(type=LayerType.FLOAT32), Rule(tensors=frozenset(op.key for op in operators), type=layer_type)
        graph = candidate.replanned(recipe=in_float.with_rules(*rules), ranges={}).build().graph
        return float(np.minimum(list(reference.noise(graph).values()), 1e6).sum())

    shares: dict[Operator, float] = {}
    for operators in computing[:_MOST_KINDS]:
        if (narrow := alone(operators, LayerType.INT8)) > 1e-9:
            shares |= dict.fromkeys(operators, alone(operators, LayerType.INT16) / narrow)
    return shares
