"""Line up the calls, inputs and outputs of two models, whatever order and names each gives them."""

import math
from dataclasses import dataclass

from fqtool.core.base.errors import InputError, listing
from fqtool.core.data.spec import Sample
from fqtool.core.graph.model import Graph, Tensor
from fqtool.core.graph.signatures import calls, output_names

_WAY_OUT = "Give a model and its own quantized form, the original first."


@dataclass(frozen=True, eq=False)
class OutputPair:
    name: str
    aliases: tuple[str, ...]
    reference: Tensor
    tensor: Tensor
    position: int  # Among the quantized subgraph's outputs,
    subgraph: int  # which is this one.


@dataclass(frozen=True)
class SignaturePair:
    """One of the reference's calls, and how to make the same call of the quantized model."""

    key: str
    reference_subgraph: int
    entry: int
    subgraph: int
    inputs: list[int]  # For each input of the quantized subgraph, the position of the reference's.
    outputs: list[OutputPair]

    def translate(self, sample: Sample) -> Sample:
        return Sample(self.entry, tuple(sample.values[position] for position in self.inputs))


def align_calls(reference: Graph, quantized: Graph) -> list[SignaturePair]:
    ours, theirs = calls(reference), calls(quantized)
    keys = {call.key: entry for entry, call in enumerate(theirs)}
    aliases, taken, aligned = output_names(reference), set[str](), []
    for call in ours:
        entry = 0 if len(ours) == len(theirs) == 1 else keys.get(call.key)
        if entry is None:
            raise InputError(f'{quantized.name} has no signature "{call.key}", but {reference.name} has. {_WAY_OUT}')
        other = theirs[entry]
        left, right = reference.subgraphs[call.subgraph], quantized.subgraphs[other.subgraph]
        sinks = _positions(right.inputs, other.inputs, left.inputs, call.inputs)
        sources = _positions(left.outputs, call.outputs, right.outputs, other.outputs)
        if sinks is None or sources is None:
            what, mine, yours = (
                ("inputs", left.inputs, right.inputs) if sinks is None else ("outputs", left.outputs, right.outputs)
            )
            raise InputError(
                f"the {what} differ: {reference.name} has {_described(mine)}, "
                f"and {quantized.name} has {_described(yours)}. {_WAY_OUT}"
            )
        outputs = []
        for tensor, position in dict(zip(left.outputs, sources, strict=True)).items():
            name = tensor.key if tensor.key not in taken else f"{call.key}/{tensor.key}"
            taken.add(name)
            names = tuple(aliases[tensor])
            outputs.append(OutputPair(name, names, tensor, right.outputs[position], position, other.subgraph))
        aligned.append(SignaturePair(call.key, call.subgraph, entry, other.subgraph, sinks, outputs))
    return aligned


def _positions(
    wanted: list[Tensor], names: dict[str, int], offered: list[Tensor], offered_names: dict[str, int]
) -> list[int] | None:
    """Where each wanted tensor is among those offered: by signature, else by tensor name, else by shape and order."""
    if len(wanted) != len(offered):
        return None
    found = {position: offered_names[name] for name, position in names.items() if name in offered_names}
    for by_name in (True, False):
        for position, tensor in enumerate(wanted):
            free = (n for n in range(len(offered)) if n not in found.values())
            fitting = (n for n in free if (offered[n].name == tensor.name if by_name else _fits(tensor, offered[n])))
            if position not in found and (match := next(fitting, None)) is not None:
                found[position] = match
    if len(found) < len(wanted) or not all(_fits(wanted[n], offered[match]) for n, match in found.items()):
        return None
    return [found[position] for position in range(len(wanted))]


def _fits(one: Tensor, other: Tensor) -> bool:
    # An empty shape may also mean that the converter did not know it.
    unknown = any(not tensor.shape or -1 in (tensor.shape_signature or ()) for tensor in (one, other))
    return unknown or math.prod(one.shape) == math.prod(other.shape)


def _described(tensors: list[Tensor]) -> str:
    return listing(f"{tensor.name} {list(tensor.shape)}" for tensor in tensors) or "none"
