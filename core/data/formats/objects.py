"""Data in memory: arrays, mappings, iterables, and functions like TensorFlow's representative_dataset."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

from fqtool.core.base.errors import InputError
from fqtool.core.data.stacks import Array, Bundle, Stack
from fqtool.core.graph.signatures import EntryPoint


def is_array(data: object) -> bool:
    """Whether it is an array of NumPy, TensorFlow, PyTorch, JAX, pandas or the like."""
    return hasattr(data, "__array__")


def as_array(value: Any, origin: str) -> Array:
    try:
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{origin} is not an array of numbers ({error}). Give NumPy arrays.") from None
    if array.dtype.hasobject and not all(isinstance(item, bytes | str) for item in array.flat):
        if not all(isinstance(item, Number | np.bool_) for item in array.flat):
            raise InputError(f"{origin} is a {type(value).__name__} that holds no plain numbers. Give NumPy arrays.")
        return np.array(array.tolist())
    return array


def read_objects(data: object, name: str, entries: Sequence[EntryPoint]) -> Iterator[Bundle]:
    if isinstance(data, Mapping):
        yield from _read_mapping(_flattened(data), name)
    elif is_array(data) and not _is_ragged(data):
        yield Bundle(name, [Stack.of(as_array(data, name))])
    elif isinstance(data, Iterable) or hasattr(data, "__getitem__"):
        items: Any = data
        for index, item in enumerate(items):
            yield _read_item(item, f"item {index} of {name}", entries)
    else:
        raise InputError(
            f"{name} is a {type(data).__name__}. Give a path, an array, a dict of arrays, or an iterable of samples."
        )


def _read_mapping(arrays: Mapping[str, Any], name: str) -> Iterator[Bundle]:
    if not any(map(_is_ragged, arrays.values())):
        yield Bundle(name, _stacks(arrays, name))
        return
    counts = {key: len(value) if hasattr(value, "__len__") else 1 for key, value in arrays.items()}
    if len(set(counts.values())) > 1:
        raise InputError(f"the arrays of {name} hold different numbers of samples: {counts}. Give as many of each.")
    for index, values in enumerate(zip(*arrays.values(), strict=True)):
        origin = f"item {index} of {name}"
        yield Bundle(origin, _stacks(dict(zip(arrays, values, strict=True)), origin), one_call=True)


def _read_item(item: Any, origin: str, entries: Sequence[EntryPoint]) -> Bundle:
    signature = None
    if isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str) and isinstance(item[1], Mapping | list):
        signature, item = item
    if isinstance(item, Mapping):
        return Bundle(origin, _stacks(_flattened(item), origin), signature, one_call=True)
    values = item if _lists_inputs(item, entries) else [item]
    return Bundle(origin, [Stack.of(as_array(value, origin)) for value in values], signature, one_call=True)


def _lists_inputs(item: object, entries: Sequence[EntryPoint]) -> bool:
    """Whether a list has a value for each input, as opposed to the numbers of one sample."""
    if not isinstance(item, list | tuple):
        return False
    return any(len(item) == len(entry.inputs) for entry in entries) or any(np.ndim(v) for v in item if is_array(v))


def _is_ragged(value: Any) -> bool:
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype.hasobject and value.ndim == 1):
        lengths = {getattr(item, "shape", len(item) if isinstance(item, list) else ()) for item in value}
        return len(lengths) > 1 or (isinstance(value, np.ndarray) and lengths != {()})
    return False


def _flattened(arrays: Mapping[Any, Any]) -> dict[str, Any]:
    """Flatten {signature: {name: array}} to {"signature/name": array}."""
    flat: dict[str, Any] = {}
    for key, value in arrays.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}/{name}": item for name, item in value.items()}
        else:
            flat[str(key)] = value
    return flat


def _stacks(arrays: Mapping[str, Any], origin: str) -> dict[str, Stack]:
    return {name: Stack.of(as_array(value, f'"{name}" in {origin}')) for name, value in arrays.items()}
