"""Read a model's TFLITE_METADATA, a flatbuffer of its own: inputs' normalisation and sample rate, outputs' names."""

import math
import struct
from collections.abc import Mapping
from contextlib import suppress

# Field numbers in the metadata schema.
_MODEL_SUBGRAPHS, _SUBGRAPH_INPUTS, _TENSOR_CONTENT, _TENSOR_PROCESS_UNITS = 3, 2, 3, 4
_SUBGRAPH_OUTPUTS, _TENSOR_NAME = 3, 0
_UNION_KIND, _UNION_VALUE, _MEAN, _STD, _SAMPLE_RATE = 0, 1, 0, 1, 0
_NORMALIZATION_OPTIONS, _AUDIO_PROPERTIES = 1, 4
_LONGEST_VECTOR = 4096

Floats = tuple[float, ...]


def stated_normalisation(metadata: Mapping[str, bytes], subgraph: int, position: int) -> tuple[Floats, Floats] | None:
    """The mean and standard deviation of that input, unless the metadata lacks them or is damaged."""
    buffer = _Buffer(metadata)
    with suppress(struct.error, IndexError):
        for unit in map(buffer.follow, buffer.vector(buffer.tensor(subgraph, position), _TENSOR_PROCESS_UNITS)):
            if options := buffer.union(unit, _NORMALIZATION_OPTIONS):
                mean, std = (tuple(buffer.read("f", at) for at in buffer.vector(options, n)) for n in (_MEAN, _STD))
                if mean and std and all(std) and all(map(math.isfinite, mean + std)):
                    return mean, std
    return None


def stated_sample_rate(metadata: Mapping[str, bytes], subgraph: int, position: int) -> int | None:
    """In Hz, unless the metadata lacks it or is damaged."""
    buffer = _Buffer(metadata)
    with suppress(struct.error, IndexError):
        content = buffer.follow(buffer.field(buffer.tensor(subgraph, position), _TENSOR_CONTENT))
        if audio := buffer.union(content, _AUDIO_PROPERTIES):
            return int(buffer.read("I", buffer.field(audio, _SAMPLE_RATE)))
    return None


def stated_output_name(metadata: Mapping[str, bytes], subgraph: int, position: int) -> str:
    """Such as "segmentation_masks", or nothing."""
    buffer = _Buffer(metadata)
    with suppress(struct.error, IndexError):
        return buffer.text(buffer.tensor(subgraph, position, _SUBGRAPH_OUTPUTS), _TENSOR_NAME)
    return ""


class _Buffer:
    """Reads by offset. What is absent or damaged raises IndexError or struct.error."""

    def __init__(self, metadata: Mapping[str, bytes]) -> None:
        content = bytes(metadata.get("TFLITE_METADATA", b""))
        self._content = content if content[4:8] == b"M001" else b""

    def tensor(self, subgraph: int, position: int, side: int = _SUBGRAPH_INPUTS) -> int:
        graph = self.follow(self.vector(self.follow(0), _MODEL_SUBGRAPHS)[subgraph])
        return self.follow(self.vector(graph, side)[position])

    def read(self, kind: str, at: int) -> float:
        if at < 0:
            raise IndexError(at)
        value: float = struct.unpack_from(f"<{kind}", self._content, at)[0]
        return value

    def follow(self, at: int) -> int:
        return at + int(self.read("I", at))

    def field(self, table: int, number: int) -> int:
        layout, slot = table - int(self.read("i", table)), 4 + 2 * number
        offset = int(self.read("H", layout + slot)) if slot < self.read("H", layout) else 0
        return table + offset if offset else -1

    def vector(self, table: int, number: int) -> range:
        start = self.follow(self.field(table, number))
        return range(start + 4, start + 4 + 4 * min(int(self.read("I", start)), _LONGEST_VECTOR), 4)

    def text(self, table: int, number: int) -> str:
        start = self.follow(self.field(table, number))
        return self._content[start + 4 :][: int(self.read("I", start))].decode("utf-8", "replace")

    def union(self, table: int, kind: int) -> int | None:
        """The value of the union that the table starts with, if it is of that kind."""
        is_kind = self.read("B", self.field(table, _UNION_KIND)) == kind
        return self.follow(self.field(table, _UNION_VALUE)) if is_kind else None
