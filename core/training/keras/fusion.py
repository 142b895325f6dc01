"""Join the steps that TFLite runs as one operator, since nothing is rounded between them."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Final

import numpy as np
from keras import layers, tree

from fqtool.core.graph.model import Array
from fqtool.core.training.keras.roles import Role, kind_of
from fqtool.core.training.keras.tracing import Step, Tensor, Trace

_PROBE: Final = np.array([-100, *np.linspace(-8, 8, 65), 100])
_HARD_SWISH: Final = _PROBE * np.clip(_PROBE + 3, 0, 6) / 6


def fuse(trace: Trace) -> list[Step]:
    outputs = tree.flatten(trace.outputs)
    steps = _needed(_with_hard_swish(trace), outputs)
    reader = {id(tensor): step for step in steps for tensor in step.inputs}
    uses = Counter(map(id, [*outputs, *(tensor for step in steps for tensor in step.inputs)]))

    def chain(step: Step) -> Iterator[Step]:
        """The steps after it, while each is the only use of the one before."""
        while len(step.outputs) == 1 and uses[key := id(step.outputs[0])] == 1 and key in reader:
            yield (step := reader[key])

    # A layer and a normalisation that are called several times become one only if they always go together.
    calls = Counter(step.operation.name for step in steps)
    pairs = Counter((step.operation.name, after.operation.name) for step in steps for after in islice(chain(step), 1))
    together = {pair for pair, count in pairs.items() if count == calls[pair[0]] == calls[pair[1]]}
    joined: set[Step] = set()
    for step in (step for step in steps if step not in joined):
        step.folded = list(_folded(step, chain(step), together))
        step.fused = _fused(step, chain([step, *step.folded][-1]))
        step.outputs = [step, *step.folded, *step.fused][-1].outputs
        joined.update(step.folded, step.fused)
    return [step for step in steps if step not in joined]


def _folded(step: Step, chain: Iterator[Step], together: set[tuple[str, str]]) -> Iterator[Step]:
    """A layer takes one batch normalisation, and then any gains and offsets."""
    for each in chain if step.role is Role.WEIGHTS else ():
        kind = kind_of(each.operation) if each.role is not Role.UNKNOWN else ""
        is_its_norm = kind == "batchnormalization" != kind_of(step.operation)
        if kind != "rescaling" and not (is_its_norm and (step.operation.name, each.operation.name) in together):
            return
        yield each


def _fused(step: Step, chain: Iterator[Step]) -> list[Step]:
    """A ReLU, with any dropout before it."""
    found = []
    if step.role in (Role.WEIGHTS, Role.ARITHMETIC, Role.UNKNOWN) or kind_of(step.operation).startswith("maxpool"):
        for each in chain:
            found.append(each)
            if each.role is not Role.IDENTITY:
                return found if each.role is Role.RELU else []
    return []


def _with_hard_swish(trace: Trace) -> list[Step]:
    """One that is spelled out, in any order, is found by what its steps make of some numbers."""
    steps, curves = [], dict[int, tuple[Tensor, Array]]()  # By tensor: what it is a function of, and its values.
    for step in trace.steps:
        given = [curves.get(id(each), (each, _PROBE)) for each in step.inputs]
        root, values = given[0][0], _evaluated(step, [values for _, values in given])
        if values is not None and all(each is root for each, _ in given):
            if np.allclose(values, _HARD_SWISH, rtol=1e-4):
                activation = trace.copies.new(layers.Activation, "hard_swish", "hard_silu")
                step = Step(activation, (root,), {}, step.outputs)
            else:
                curves[id(step.outputs[0])] = root, values
        steps.append(step)
    return steps


def _evaluated(step: Step, values: list[Array]) -> Array | None:
    kind = kind_of(step.operation) if step.role is not Role.UNKNOWN else ""
    if kind == "rescaling":
        return np.asarray(values[0] * step.operation.scale + step.operation.offset)
    if kind == "relu6":
        return np.asarray(np.clip(values[0], 0, 6))
    return np.asarray(values[0] * values[1]) if kind == "multiply" else None


def _needed(steps: list[Step], outputs: list[Tensor]) -> list[Step]:
    kept, wanted = [], set(map(id, outputs))
    for step in reversed(steps):
        if not wanted.isdisjoint(map(id, step.outputs)):
            kept.append(step)
            wanted.update(map(id, step.inputs))
    return kept[::-1]
