"""What every reader gives: arrays whose shape is known at once, and whose values are read piece by piece."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fqtool.core.base.notes import Note
from fqtool.core.data.options import DataOptions
from fqtool.core.graph.signatures import EntryPoint

Array = NDArray[Any]

MAX_SAMPLE_BYTES = 1 << 30
_NOTES_LOCK = threading.Lock()  # Images are read on several threads.


@dataclass(frozen=True)
class Stack:
    """An array that holds one sample, or many along its first axis."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    split: Callable[[int], Iterator[Array]]  # Into that many equal pieces, 1 or shape[0], in any shape.
    pixels: bool = False  # Decoded from images, in RGB order: uint8, or the stored values of deep ones as float32.
    sample_rate: int = 0  # In Hz, if decoded from audio.

    @classmethod
    def of(cls, array: Array) -> "Stack":
        """An array in memory. The pieces are copies, since a generator may fill the same array again."""
        return cls(array.shape, array.dtype, lambda count: map(np.array, [array] if count == 1 else array))


@dataclass(frozen=True)
class Bundle:
    """The stacks that belong together: one file, or one item of an iterable."""

    origin: str  # For messages.
    stacks: Mapping[str, Stack] | Sequence[Stack]  # By name, or in the order of the inputs.
    signature: str | None = None
    one_call: bool = False  # Where the shape allows both, it is one batch and not many samples.


@dataclass(frozen=True)
class Request:
    """What the data is read for. Images, text and raw bytes take their shape from the entries."""

    entries: Sequence[EntryPoint]
    options: DataOptions
    notes: list[Note] = field(default_factory=list)
    labels: object = None  # Where they are a column of the data, the model does not get that column.

    def note(self, text: str, warning: bool = False) -> None:
        """Add a note, unless the same one is already there."""
        with _NOTES_LOCK:
            if Note(text, warning) not in self.notes:
                self.notes.append(Note(text, warning))
