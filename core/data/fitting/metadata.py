"""Read a model's TFLITE_METADATA, a flatbuffer of its own: each input's normalisation, and each output's name."""

import math
import struct
from collections.abc import Mapping
from contextlib import suppress

# Field numbers in the metadata schema.
_MODEL_SUBGRAPHS, _SUBGRAPH_INPUTS, _SUBGRAPH_OUTPUTS, _TENSOR_NAME, _TENSOR_PROCESS_UNITS = 3, 2, 3, 0, 4
_UNIT_KIND, _UNIT_OPTIONS, _MEAN, _STD = 0, 1, 0, 1
_NORMALIZATION_OPTIONS = 1
_LONGEST_VECTOR = 4096

Floats = tuple[float, ...]


def stated_normalisation(metadata: Mapping[str, bytes], subgraph: int, position: int) -> tuple[Floats, Floats] | None:
    """The mean and standard deviation of that input, unless the metadata lacks them or is damaged."""
    stored = _Metadata(metadata)
    with suppress(struct.error, IndexError):
        tensor = stored.tensor(subgraph, _SUBGRAPH_INPUTS, position)
        for unit in map(stored.follow, stored.vector(tensor, _TENSOR_PROCESS_UNITS)):
            if stored.read("B", stored.field(unit, _UNIT_KIND)) == _NORMALIZATION_OPTIONS:
                options = stored.follow(stored.field(unit, _UNIT_OPTIONS))
                mean, std = (tuple(stored.read("f", at) for at in stored.vector(options, n)) for n in (_MEAN, _STD))
                if mean and std and all(std) and all(map(math.isfinite, mean + std)):
                    return mean, std
    return None


def stated_output_name(metadata: Mapping[str, bytes], subgraph: int, position: int) -> str:
    """Such as "segmentation_masks", or nothing."""
    stored = _Metadata(metadata)
    with suppress(struct.error, IndexError):
        start = stored.follow(stored.field(stored.tensor(subgraph, _SUBGRAPH_OUTPUTS, position), _TENSOR_NAME))
        return stored.content[start + 4 :][: int(stored.read("I", start))].decode("utf-8", "replace")
    return ""


class _Metadata:
    """Each method raises struct.error or IndexError for what is absent or damaged."""

    def __init__(self, metadata: Mapping[str, bytes]) -> None:
        content = bytes(metadata.get("TFLITE_METADATA", b""))
        self.content = content if content[4:8] == b"M001" else b""

    def tensor(self, subgraph: int, side: int, position: int) -> int:
        graph = self.follow(self.vector(self.follow(0), _MODEL_SUBGRAPHS)[subgraph])
        return self.follow(self.vector(graph, side)[position])

    def read(self, kind: str, at: int) -> float:
        if at < 0:
            raise IndexError(at)
        value: float = struct.unpack_from(f"<{kind}", self.content, at)[0]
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
