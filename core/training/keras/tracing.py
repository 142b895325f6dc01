"""A model as a flat list of steps, each of which TFLite computes with one operator."""

import inspect
from dataclasses import dataclass, field
from functools import reduce
from numbers import Real
from typing import Any

import keras
from keras import activations, layers, tree

from fqtool.core.training.keras.copies import Copies
from fqtool.core.training.keras.roles import Role, is_scalar_rescaling, kind_of, role_of, takes_plain_floats

Tensor = Any  # A KerasTensor. It overloads ==, so tensors are told apart by id.


@dataclass(eq=False)
class Step:
    operation: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    outputs: list[Tensor]
    role: Role = field(init=False)
    folded: list["Step"] = field(default_factory=list)  # Those that its weights and bias take in.
    fused: list["Step"] = field(default_factory=list)  # Those that follow them before its output is rounded.

    def __post_init__(self) -> None:
        constants = [each for each in tree.flatten(self.args) if not is_tensor(each)]
        self.role = role_of(self.operation, self.inputs, constants)

    @property
    def inputs(self) -> list[Tensor]:
        return list(filter(is_tensor, tree.flatten((self.args, self.kwargs))))


def is_tensor(value: object) -> bool:
    return isinstance(value, keras.KerasTensor)


def training_of(kwargs: dict[str, Any]) -> dict[str, Any]:
    """The `training` argument of a call, if it has one."""
    return {"training": kwargs["training"]} if "training" in kwargs else {}


def graph_of(model: Any) -> Any:
    """The Functional model that does its work. None if its own code does, or if it has no input yet."""
    if not isinstance(model, keras.Model) or not type(model).call.__module__.startswith("keras.src.models."):
        return None
    return model if isinstance(model, keras.Function) else getattr(model, "_functional", None)


class Trace:
    """Nested models are inlined, and compound layers are spelled out."""

    def __init__(self, graph: Any) -> None:
        self.steps: list[Step] = []
        # Losses and signatures go by these names, so the last layers must get them.
        self.output_names = list(graph.output_names)
        self.copies = Copies([*self.output_names, *(each.name for each in graph.inputs)])
        self.inputs = tree.map_structure(_input_like, graph.input)
        self.outputs = tree.pack_sequence_as(graph.output, self._inline(graph, tree.flatten(self.inputs), {}))

    def _inline(self, graph: Any, inputs: list[Tensor], context: dict[str, Any]) -> list[Tensor]:
        """`context` has the `training` that a nested model was called with."""
        values = {id(old): new for old, new in zip(graph.inputs, inputs, strict=True)}
        nodes = (node for _, level in sorted(graph._nodes_by_depth.items(), reverse=True) for node in level)
        for node in (node for node in nodes if not node.is_input):
            operation, (args, kwargs) = node.operation, node.arguments.fill_in(values)
            if "training" in inspect.signature(operation.call).parameters:
                kwargs = context | kwargs
            inner, tensors = graph_of(operation), list(filter(is_tensor, tree.flatten((args, kwargs))))
            if inner is not None and len(tensors) == len(inner.inputs):  # More would be masks.
                results = self._inline(inner, tensors, training_of(kwargs))
            else:
                results = tree.flatten(self._lower(operation, args, kwargs))
            values |= {id(old): new for old, new in zip(node.outputs, results, strict=True)}
        return [values[id(each)] for each in graph.outputs]

    def _lower(self, operation: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        is_real = args and takes_plain_floats(operation, list(filter(is_tensor, tree.flatten(args))))
        kind, name = kind_of(operation) if is_real else "", operation.name
        is_layer = isinstance(operation, layers.Layer)
        if is_layer and kind in ("conv", "convtranspose", "depthwiseconv", "dense", "separableconv"):
            return self._layer(operation, args[0])
        if kind in ("hardsigmoid", "silu"):
            return self._activation(activations.silu if kind == "silu" else activations.hard_sigmoid, args[0], name)
        if is_real and is_scalar_rescaling(operation):
            return self._affine(args[0], operation.scale, operation.offset, name)
        if affine := _with_scalar(kind, args):
            return self._affine(*affine, name)
        if is_layer and kind in ("add", "multiply", "average"):
            merge = layers.Multiply if kind == "multiply" else layers.Add
            result = reduce(lambda *pair: self._call(self.copies.new(merge, name), list(pair)), args[0])
            return self._affine(result, 1 / len(args[0]), 0, name) if kind == "average" else result
        return self._call(self.copies.of(operation, args, kwargs), *args, **kwargs)

    def _layer(self, layer: Any, x: Tensor) -> Tensor:
        copies = self.copies
        for part in (copies.depthwise, copies.pointwise) if kind_of(layer) == "separableconv" else (copies.linear,):
            x = self._call(part(layer, x), x)
        if layer.activation is not activations.linear:
            x = self._activation(layer.activation, x, f"{layer.name}_activation")
        if layer.activity_regularizer:
            penalty = keras.regularizers.serialize(layer.activity_regularizer)  # Identity cannot save the object.
            x = self._call(copies.new(layers.Identity, f"{layer.name}_penalty", activity_regularizer=penalty), x)
        return x

    def _activation(self, function: Any, x: Tensor, name: str) -> Tensor:
        if function is activations.hard_sigmoid:
            clamped = self._activation(activations.relu6, self._affine(x, 1, 3, f"{name}_shift"), f"{name}_relu")
            return self._affine(clamped, 1 / 6, 0, name)
        if function is activations.silu:
            gate = self._activation(activations.sigmoid, x, f"{name}_sigmoid")
            return self._call(self.copies.new(layers.Multiply, name), [x, gate])
        return self._call(self.copies.new(layers.Activation, name, function), x)

    def _affine(self, x: Tensor, gain: float, offset: float, name: str) -> Tensor:
        """A MUL, and then an ADD."""
        for each in ((float(gain), 0.0), (1.0, float(offset))):
            x = x if each == (1, 0) else self._call(self.copies.new(layers.Rescaling, name, *each), x)
        return x

    def _call(self, operation: Any, *args: Any, **kwargs: Any) -> Any:
        results = operation(*args, **kwargs)
        self.steps.append(Step(operation, args, kwargs, tree.flatten(results)))
        return results


def _input_like(tensor: Tensor) -> Tensor:
    return keras.Input(batch_shape=tensor.shape, dtype=tensor.dtype, sparse=tensor.sparse, name=tensor.name)


def _with_scalar(kind: str, args: tuple[Any, ...]) -> tuple[Tensor, float, float] | None:
    """The tensor, the gain and the offset of arithmetic with a number, such as `x + 3`."""
    if len(args) != 2 or not any(isinstance(each, Real) for each in args):
        return None
    is_first = is_tensor(args[0])
    x, number = args if is_first else reversed(args)
    forms = {"add": (1, number), "multiply": (number, 0), "subtract": (1, -number) if is_first else (-1, number)}
    if is_first and number:
        forms |= dict.fromkeys(("divide", "truedivide"), (1 / number, 0))
    return (x, *forms[kind]) if kind in forms else None
