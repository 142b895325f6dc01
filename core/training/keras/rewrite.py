"""Build a Functional model that rounds where TFLite's integer kernels will."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import keras
from keras import layers, tree

from fqtool.core.base.errors import InputError, listing
from fqtool.core.base.notes import Note
from fqtool.core.training.keras.fusion import fuse
from fqtool.core.training.keras.layers import FakeQuant, QuantizedLayer
from fqtool.core.training.keras.roles import Role, kind_of
from fqtool.core.training.keras.scales import Group, Scales
from fqtool.core.training.keras.tracing import Step, Tensor, Trace, graph_of, is_tensor, training_of


@dataclass(frozen=True)
class Rewritten:
    model: Any
    layers: int  # Those with rounded weights.
    ranges: int  # Those that training learns.
    notes: list[Note]


def rewrite_model(model: Any, num_bits: int, name: str) -> Rewritten:
    """`name` is what messages call the model."""
    if (graph := graph_of(model)) is None:
        if isinstance(model, keras.Sequential):
            raise InputError(f"{name} has no input shape. Put keras.Input first, or call its build(shape).")
        raise InputError(
            f"{name} is a subclass of keras.Model, whose code hides its layers' connections. "
            "Build it as a Functional model: keras.Model(x, model.call(x)), with x from keras.Input."
        )
    trace = Trace(graph)
    if any(isinstance(step.operation, FakeQuant) for step in trace.steps):
        raise InputError(f"{name} rounds in training already. Train it as it is, or give the float model.")
    steps = fuse(trace)
    builder = _Builder(trace, Scales(steps), num_bits)
    for step in steps:
        builder.add(step)
    result = keras.Model(trace.inputs, builder.outputs(), name=model.name)
    notes = list(_left_to_calibration(steps))
    if type(model).train_step is not keras.Model.train_step:
        notes.append(Note(f"the result is a plain Functional model, without the train_step of {name}.", warning=True))
    weighted = sum(isinstance(each, QuantizedLayer) for each in result.layers)
    ranges = sum(isinstance(each, FakeQuant) and not each.fixed for each in result.layers)
    return Rewritten(result, weighted, ranges, notes)


def _left_to_calibration(steps: list[Step]) -> Iterator[Note]:
    names = defaultdict(list)
    for step in steps:
        if step.role is Role.UNKNOWN and any(each.dtype == "float32" for each in step.outputs):
            names[type(step.operation).__name__].append(step.operation.name)
    for kind, found in names.items():
        text = f"{kind} trains in float, and is left to calibration: {listing(dict.fromkeys(found), len(found))}."
        yield Note(text, warning=True)


class _Builder:
    def __init__(self, trace: Trace, scales: Scales, num_bits: int) -> None:
        self._trace, self._scales, self._num_bits = trace, scales, num_bits
        # By the id of a tensor of the trace: as its step gave it, and rounded with its scale.
        self._plain: dict[int, Tensor] = {id(each): each for each in tree.flatten(trace.inputs)}
        self._rounded: dict[int, tuple[Tensor, Tensor]] = {}
        self._quantizers: dict[Group, FakeQuant] = {}
        self._layers: dict[str, QuantizedLayer] = {}  # A layer that is called twice stays one.

    def add(self, step: Step) -> None:
        is_integer = step in self._scales.integer_steps

        def read(argument: Any) -> Any:
            if not is_tensor(argument):
                return argument
            return self._round(argument)[0] if is_integer else self._read(argument)

        if step.role is Role.WEIGHTS:
            results = self._weighted(step)
        else:
            args, kwargs = tree.map_structure(read, (step.args, step.kwargs))
            results = step.operation(*args, **kwargs)
        for each in step.fused:
            if not (step.role is Role.WEIGHTS and each.role is Role.RELU):  # Dropout and a ReLU can change places.
                results = each.operation(results, **each.kwargs)
        for tensor, result in zip(step.outputs, tree.flatten(results), strict=True):
            self._plain[id(tensor)] = result
            if is_integer and step.role in (Role.MOVES, Role.IDENTITY) and not step.fused:
                self._rounded[id(tensor)] = result, self._round(step.inputs[0])[1]

    def outputs(self) -> Any:
        """Probabilities stay unrounded, as a loss takes their logarithm. Their scale is fixed anyway."""
        names = {name: layers.Identity(name=name, dtype="float32") for name in self._trace.output_names}
        results = []
        for name, tensor in zip(self._trace.output_names, tree.flatten(self._trace.outputs), strict=True):
            group = self._scales.groups.get(id(tensor))
            result = self._plain[id(tensor)] if group and group.fixed else self._read(tensor)
            results.append(result if result._keras_history.operation.name == name else names[name](result))
        return tree.pack_sequence_as(self._trace.outputs, results)

    def _read(self, tensor: Tensor) -> Tensor:
        """As a reader gets it that does not ask for integers."""
        return self._round(tensor)[0] if self._scales.is_rounded(tensor) else self._plain[id(tensor)]

    def _round(self, tensor: Tensor) -> tuple[Tensor, Tensor]:
        """The rounded tensor, and its scale."""
        if id(tensor) not in self._rounded:
            group, x = self._scales.groups[id(tensor)], self._plain[id(tensor)]
            if group.fixed and not group.is_read:  # Probabilities on their way to an output.
                return x, None
            member = group.members.index(id(tensor)) if id(tensor) in group.members else None
            self._rounded[id(tensor)] = self._quantizer(group, x._keras_history.operation.name)(x, member=member)
        return self._rounded[id(tensor)]

    def _quantizer(self, group: Group, after: str) -> FakeQuant:
        if group not in self._quantizers:
            options = len(group.members), group.fixed
            self._quantizers[group] = self._trace.copies.new(FakeQuant, f"{after}_quantizer", *options)
        return self._quantizers[group]

    def _weighted(self, step: Step) -> Tensor:
        layer, norm, options = None, None, dict[str, Any](gain=1.0, offset=0.0)
        for part in (step, *step.folded, *step.fused):
            operation, kind = part.operation, kind_of(part.operation)
            if kind == "rescaling":
                options["gain"] *= operation.scale
                options["offset"] = options["offset"] * operation.scale + operation.offset
            elif kind == "batchnormalization":
                norm = operation
                options |= training_of(part.kwargs)
            elif part.role is Role.RELU:
                options["relu"] = kind
            elif part is step:
                layer = operation
        if (name := step.operation.name) not in self._layers:
            trainable = any(part.trainable for part in (layer, norm) if part is not None)
            self._layers[name] = QuantizedLayer(layer, norm, self._num_bits, name=name, trainable=trainable)
        x, scale = self._round(step.inputs[0])
        # XNNPACK rounds once, but takes no 4-bit convolution. A transposed one is stored in 8 bits.
        if self._num_bits == 4 and kind_of(step.operation) not in ("dense", "convtranspose"):
            _, options["output_scale"] = self._quantizer(self._scales.groups[id(step.outputs[0])], name)(scale)
        return self._layers[name](x, scale, **options)
