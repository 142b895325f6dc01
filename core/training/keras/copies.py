"""Layers for the new model: in float32, with unique names, and apart from those of the source that training changes."""

import inspect
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any

import keras

from fqtool.core.base.errors import InputError
from fqtool.core.base.extras import cause

_LINEAR = {"activation": "linear", "activity_regularizer": None}


class Copies:
    """A layer that the source calls twice has one copy."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._names = set(reserved)
        self._made: dict[tuple[int, str], Any] = {}
        self._owners: dict[int, str] = {}  # Of each weight that was copied.

    def new(self, kind: Any, name: str, *args: Any, **options: Any) -> Any:
        return kind(*args, name=self._fresh(name), dtype="float32", **options)

    def of(self, operation: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """One that training cannot change is used as it is, since a config may lack its code or its vocabulary."""
        has_state = getattr(operation, "weights", None) and not hasattr(operation, "adapt")
        if (id(operation), "") not in self._made:
            if has_state or _is_half(operation) or operation.name in self._names:
                return self._copy(operation, "", type(operation), {}, slice(None), args, kwargs)
            self._names.add(operation.name)
        return self._made.setdefault((id(operation), ""), operation)

    def linear(self, layer: Any, x: Any) -> Any:
        """A convolution or a dense layer, without its activation."""
        return self._copy(layer, "", type(layer), _LINEAR, slice(None), [x], {})

    def depthwise(self, separable: Any, x: Any) -> Any:
        kind = getattr(keras.layers, f"DepthwiseConv{separable.rank}D")
        return self._copy(separable, "_depthwise", kind, _LINEAR | {"use_bias": False}, slice(1), [x], {})

    def pointwise(self, separable: Any, x: Any) -> Any:
        config, kind = separable.get_config(), getattr(keras.layers, f"Conv{separable.rank}D")
        changes = {f"kernel_{key}": config[f"pointwise_{key}"] for key in ("regularizer", "constraint")}
        changes |= _LINEAR | {"kernel_size": 1, "strides": 1, "dilation_rate": 1}
        return self._copy(separable, "", kind, changes, slice(1, None), [x], {})

    def _copy(
        self,
        source: Any,
        suffix: str,
        kind: Any,
        changes: dict[str, Any],
        weights: slice,
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> Any:
        if (id(source), suffix) not in self._made:
            changes = changes | {"name": self._fresh(source.name + suffix)}
            changes |= {"dtype": "float32"} if _is_half(source) else {}
            try:
                config = source.get_config()
                if kind is not type(source):
                    known = {"trainable", "dtype", *inspect.signature(kind.__init__).parameters}
                    config = {key: value for key, value in config.items() if key in known}
                copy = _from_config(source, kind, config | changes)
                copy(*args, **kwargs)
                pairs = list(zip(getattr(copy, "weights", []), getattr(source, "weights", [])[weights], strict=True))
            except (NotImplementedError, TypeError, ValueError) as error:
                raise InputError(
                    f'cannot copy the layer "{source.name}": {cause(error).partition(". ")[0]}.\n'
                    "  Give it a get_config, and use keras.saving.register_keras_serializable on what that names."
                ) from None
            for new, old in pairs:
                self._claim(old, source.name)
                new.assign(keras.ops.cast(old, new.dtype))
                new.trainable = old.trainable
            self._made[id(source), suffix] = copy
        return self._made[id(source), suffix]

    def _claim(self, weight: Any, name: str) -> None:
        if id(weight) in self._owners and weight.trainable:
            raise InputError(
                f'the layers "{self._owners[id(weight)]}" and "{name}" share weights, which the rewrite would untie.\n'
                "  Call one layer twice, give each its own weights, or freeze them."
            )
        self._owners[id(weight)] = name

    def _fresh(self, name: str) -> str:
        found = next(each for n in count() if (each := f"{name}_{n}" if n else name) not in self._names)
        self._names.add(found)
        return found


def _from_config(source: Any, kind: Any, config: dict[str, Any]) -> Any:
    if kind is keras.layers.Lambda:  # Its config has the function's code, but not the names that the code uses.
        return kind(source.function, source._output_shape, source.mask, source.arguments, name=config["name"])

    def apart(value: Any) -> Any:
        return _from_config(value, type(value), value.get_config()) if isinstance(value, keras.Layer) else value

    return kind.from_config({key: apart(value) for key, value in config.items()})


def _is_half(operation: Any) -> bool:
    return getattr(operation, "compute_dtype", None) in ("float16", "bfloat16")
