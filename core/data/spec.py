"""What a model takes, and what one run of it is given."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray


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
