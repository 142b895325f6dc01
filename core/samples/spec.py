"""What a model takes, and what one run of it is given."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Input:
    """One input of a model, in real units: a quantized input is float32 here, and the runtime converts it."""

    name: str  # The signature's name for it, else the tensor's.
    tensor_name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # As stored, so a dynamic axis is usually 1.
    dynamic: tuple[bool, ...]  # For each axis, whether samples may differ in it.


@dataclass(frozen=True)
class Entry:
    """One way to call a model: a signature or, without any, the main subgraph (whose key is empty)."""

    key: str
    inputs: tuple[Input, ...]


class Sample(NamedTuple):
    """The values for one call, in the order of that entry's inputs, each C-contiguous and in its full shape."""

    entry: int
    values: tuple[NDArray[Any], ...]


@dataclass(frozen=True)
class SampleStream:
    """Samples that are read one at a time, once."""

    name: str  # For messages.
    count: int | None  # Unknown for a generator.
    samples: Iterator[Sample]
