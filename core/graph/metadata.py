"""What the quantizer notes in a model's metadata, so that a comparison with the source can allow for it."""

import json
import math
import zlib
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from fqtool.core.base.errors import InputError
from fqtool.core.base.intervals import UNBOUNDED, Interval
from fqtool.core.graph.model import Array, Graph
from fqtool.core.graph.normalization import Normalization

METADATA_NAME = "fqtool"
VERSION = 3  # A model gets the least that it needs: 2 with a normalisation, and 3 with stripped names.
FACTOR_STEPS = 8  # Channel factors are 2 ** (n / 8), so that each is stored exactly as one small integer.
_LONGEST = 1 << 26


@dataclass(frozen=True, eq=False)
class Adjustment:
    """How a tensor of the quantized model differs, on purpose, from the source's tensor of that name."""

    factors: Array | None = None  # It holds the source's values times these, along the last axis.
    effective_range: Interval = UNBOUNDED  # After the factors, values outside this range change nothing downstream.
    trimmed: bool = False  # Outliers are clipped to get a smaller scale. That error is real, but intended.
    calibrated: Interval | None = None  # For a trimmed input, the range of the calibration samples.

    @property
    def is_rescaled(self) -> bool:
        return self.factors is not None

    @property
    def saturates(self) -> bool:
        """Whether the tensor is meant to clip some values."""
        return self.trimmed or self.effective_range != UNBOUNDED

    @property
    def effective_range_in_source(self) -> tuple[Array, Array]:
        low, high = (self.to_source(np.asarray(bound, np.float32)) for bound in self.effective_range)
        return low, high

    def rescale(self, source_values: Array) -> Array:
        """Values of the source's tensor in the units of the quantized model's."""
        return source_values if self.factors is None else source_values * self.factors

    def to_source(self, model_values: Array) -> Array:
        """Real values of the quantized model's tensor, in the units of the source's."""
        return model_values if self.factors is None else model_values / self.factors


@dataclass(frozen=True, eq=False)
class QuantizationMetadata:
    """Empty for a model that another tool made."""

    adjustments: dict[str, Adjustment] = field(default_factory=dict)  # By the key of the source's tensor.
    output_ranges: dict[str, Interval] = field(default_factory=dict)  # By the key of the source's output.
    calibration: tuple[int, ...] = ()  # The smallest few digests of the calibration samples.
    tasks: tuple[str, ...] = ()  # What --task declared.
    normalizations: tuple[Normalization, ...] = ()
    settings: dict[str, str] = field(default_factory=dict)  # The choices that advice must respect, by flag.
    names: tuple[str, ...] = ()  # With --strip-names: each tensor's, abbreviated as the keys of `adjustments` then are.

    @classmethod
    def of(cls, graph: Graph) -> "QuantizationMetadata":
        if METADATA_NAME not in graph.metadata:
            return cls()
        try:
            stored = json.loads(zlib.decompressobj().decompress(graph.metadata[METADATA_NAME], _LONGEST))
            if stored["version"] <= VERSION:
                return cls(
                    {key: _adjustment(each) for key, each in stored["tensors"].items()},
                    {key: _range_from_json(interval) for key, interval in stored["output_ranges"].items()},
                    tuple(map(int, stored["calibration"])),
                    tuple(map(str, stored.get("tasks", ()))),
                    tuple(_normalization(each, graph) for each in stored.get("normalizations", ())),
                    {str(name): str(value) for name, value in stored.get("settings", {}).items()},
                    tuple(map(str, stored.get("names", ()))),
                )
        except (zlib.error, ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            raise InputError(f'the "{METADATA_NAME}" metadata of {graph.name} is damaged. Quantize it again.') from None
        raise InputError(f"{graph.name} was made by a newer fqtool. Upgrade fqtool to read it.")

    def store(self, graph: Graph) -> None:
        stored = {
            "version": 3 if self.names else 2 if self.normalizations else 1,
            "tensors": {key: _fields(each) for key, each in self.adjustments.items()},
            "output_ranges": {key: _range_to_json(interval) for key, interval in self.output_ranges.items()},
            "calibration": self.calibration,
            **({"tasks": self.tasks} if self.tasks else {}),
            **({"normalizations": [*map(asdict, self.normalizations)]} if self.normalizations else {}),
            "settings": self.settings,
            **({"names": self.names} if self.names else {}),
        }
        graph.metadata[METADATA_NAME] = zlib.compress(json.dumps(stored, separators=(",", ":")).encode(), 9)


def factors_of(exponents: Any) -> Array:
    return np.asarray(np.exp2(np.asarray(exponents, np.float64) / FACTOR_STEPS), np.float32)


def exponents_of(factors: Array) -> Array:
    return np.asarray(np.rint(np.log2(factors) * FACTOR_STEPS), np.int64)


def _fields(adjustment: Adjustment) -> dict[str, Any]:
    fields = {
        "exponents": None if adjustment.factors is None else exponents_of(adjustment.factors).tolist(),
        "visible": None if adjustment.effective_range == UNBOUNDED else _range_to_json(adjustment.effective_range),
        "trimmed": adjustment.trimmed,
        "calibrated": adjustment.calibrated and _range_to_json(adjustment.calibrated),
    }
    return {name: value for name, value in fields.items() if value}


def _adjustment(fields: dict[str, Any]) -> Adjustment:
    factors = factors_of(fields["exponents"]) if "exponents" in fields else None
    calibrated = _range_from_json(fields["calibrated"]) if "calibrated" in fields else None
    visible = _range_from_json(fields.get("visible", (None, None)))
    return Adjustment(factors, visible, bool(fields.get("trimmed")), calibrated)


def _normalization(fields: dict[str, Any], graph: Graph) -> Normalization:
    mean, scale = (tuple(map(float, fields[name])) for name in ("mean", "scale"))
    subgraph, position = int(fields["subgraph"]), int(fields["position"])
    if not len(mean) == len(scale) == graph.subgraphs[subgraph].inputs[position].shape[-1]:
        raise ValueError("it does not fit the input")
    return Normalization(str(fields["name"]), mean, scale, subgraph, position, str(fields["key"]))


def _range_to_json(interval: Interval) -> list[float | None]:
    return [float(f"{bound:.8g}") if math.isfinite(bound) else None for bound in interval]


def _range_from_json(interval: Any) -> Interval:
    low, high = interval
    return (-math.inf if low is None else float(low), math.inf if high is None else float(high))
