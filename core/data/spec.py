"""What one run of a model is given, and a stream of those."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from fqtool.core.base.notes import Note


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
    notes: Sequence[Note] = ()  # Complete once the samples have been read.
