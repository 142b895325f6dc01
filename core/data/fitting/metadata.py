"""Find the normalisation of each input in a model's TFLITE_METADATA, a flatbuffer of its own."""

import math
import struct
from collections.abc import Mapping

# Field numbers in the metadata schema.
_MODEL_SUBGRAPHS, _SUBGRAPH_INPUTS, _TENSOR_PROCESS_UNITS = 3, 2, 4
_UNIT_KIND, _UNIT_OPTIONS, _MEAN, _STD = 0, 1, 0, 1
_NORMALIZATION_OPTIONS = 1
_LONGEST_VECTOR = 4096

Floats = tuple[float, ...]


def stated_normalisation(metadata: Mapping[str, bytes], subgraph: int, position: int) -> tuple[Floats, Floats] | None:
    """The mean and standard deviation of that input, unless the metadata lacks them or is damaged."""
    content = bytes(metadata.get("TFLITE_METADATA", b""))
    if content[4:8] != b"M001":
        return None

    def read(kind: str, at: int) -> float:
        if at < 0:
            raise IndexError(at)
        value: float = struct.unpack_from(f"<{kind}", content, at)[0]
        return value

    def follow(at: int) -> int:
        return at + int(read("I", at))

    def field(table: int, number: int) -> int:
        layout, slot = table - int(read("i", table)), 4 + 2 * number
        offset = int(read("H", layout + slot)) if slot < read("H", layout) else 0
        return table + offset if offset else -1

    def vector(table: int, number: int) -> range:
        start = follow(field(table, number))
        return range(start + 4, start + 4 + 4 * min(int(read("I", start)), _LONGEST_VECTOR), 4)

    try:
        graph = follow(vector(follow(0), _MODEL_SUBGRAPHS)[subgraph])
        tensor = follow(vector(graph, _SUBGRAPH_INPUTS)[position])
        for unit in map(follow, vector(tensor, _TENSOR_PROCESS_UNITS)):
            if read("B", field(unit, _UNIT_KIND)) == _NORMALIZATION_OPTIONS:
                options = follow(field(unit, _UNIT_OPTIONS))
                mean, std = (tuple(read("f", at) for at in vector(options, number)) for number in (_MEAN, _STD))
                if mean and std and all(std) and all(map(math.isfinite, mean + std)):
                    return mean, std
    except (struct.error, IndexError):
        pass
    return None
