"""Put a float MUL by ones between a layer and the float operators beside it, for equalization to move factors into.

A norm or a GELU cannot pass a channel's factor on, so without that MUL one outlier channel sets the scale for all. On a
layer's input this gives what SmoothQuant does.
"""

from dataclasses import dataclass, replace

import numpy as np

from fqtool.core.algorithms.analysis.linear import Linear
from fqtool.core.algorithms.candidate import Candidate
from fqtool.core.algorithms.interface import Context
from fqtool.core.base.notes import Note, counted
from fqtool.core.graph.dtypes import FLOAT32, INT8
from fqtool.core.graph.edit import REWRITTEN, Names, new_options
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Operator, Tensor

_UNEVEN = 2.0  # The widest channel over the RMS of all. Equal channels would then gain 6 dB.


@dataclass(frozen=True)
class BoundaryGains:
    def apply(self, candidate: Candidate, context: Context) -> Candidate:
        model, recipe = candidate.model, candidate.recipe
        if not recipe.delegate or not (boundaries := _boundaries(candidate, context)):
            return candidate
        graph, observed = model.graph.copy(), dict(model.observed)
        links, names = Links(graph), Names(graph.tensors())
        for subgraph in graph.subgraphs:
            operators = []
            for op in subgraph.operators:
                operators.append(op)
                for tensor in (tensor for tensor in op.outputs if tensor.key in boundaries):
                    scaled = tensor.like(names.fresh(f"{tensor.key}{REWRITTEN}mul"), FLOAT32)
                    gain = Tensor.constant(names.fresh(f"{scaled.name}/gain"), np.ones(tensor.shape[-1], np.float32))
                    operators.append(Operator("MUL", [tensor, gain], [scaled], new_options("MulOptions")))
                    observed[scaled.key] = observed[tensor.key]
                    for reader, position in links.consumers(tensor):
                        reader.inputs[position] = scaled if reader.key in boundaries[tensor.key] else tensor
            subgraph.operators = operators
        note = Note(f"gave {counted(len(boundaries), 'tensor')} between int8 and float a gain for each channel.")
        changed = replace(model, graph=graph, observed=observed)
        return Candidate.min_max(changed, recipe).with_notes(*candidate.notes, note)


def _boundaries(candidate: Candidate, context: Context) -> dict[str, set[str]]:
    """The key of each uneven tensor between an int8 layer and float, with those of its readers on the other side."""
    links, plans, stats = Links(candidate.graph), candidate.plan.operators, context.channel_stats(candidate)
    layers = {op for op, each in plans.items() if each.precision.compute is INT8 and Linear.of(op)}
    in_float = {op for op, each in plans.items() if not each.precision.is_integer and not Linear.of(op)}
    found = {}
    for tensor, producer in links.producer.items():
        readers = {op for op, _ in links.consumers(tensor)}
        is_left = producer in layers and readers <= in_float and tensor not in links.outputs
        across = readers if is_left else readers & layers if producer in in_float else set()
        if across and tensor.key in stats and tensor.key not in context.frozen and stats[tensor.key].channels > 1:
            peaks = stats[tensor.key].extremes.max(axis=0)
            if peaks.max() > _UNEVEN * np.sqrt(np.mean(peaks**2)):
                found[tensor.key] = {op.key for op in across}
    return found
