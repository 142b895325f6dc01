"""`--metric FILE.py:FUNCTION`: a user's own figure, from all the outputs of both models."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fqtool.core.base.errors import InputError
from fqtool.core.base.files import PathLike
from fqtool.core.base.options import as_list
from fqtool.core.base.user_code import load_function, running
from fqtool.core.graph.model import Array
from fqtool.core.metrics.tasks.examples import Output
from fqtool.core.metrics.tasks.task import Answers

MetricFunction = Callable[[Mapping[str, Any], Mapping[str, Any], Any], float]
Metrics = PathLike | MetricFunction | Iterable[PathLike | MetricFunction]


@dataclass(frozen=True)
class CustomMetric:
    name: str
    origin: str
    function: MetricFunction

    def __call__(self, original: Mapping[str, Any], quantized: Mapping[str, Any], labels: Array | None) -> float:
        with running(self.origin):
            value = self.function(original, quantized, labels)
        if isinstance(value, list | tuple) or np.size(value) != 1 or np.asarray(value).dtype.kind not in "biuf":
            raise InputError(f"the metric {self.origin} returned a {type(value).__name__}. Make it return one number.")
        return float(np.asarray(value).item())


def load_metrics(given: Metrics | None) -> tuple[CustomMetric, ...]:
    found: dict[str, CustomMetric] = {}
    for item in dict.fromkeys(as_list(given)):
        if isinstance(item, str | os.PathLike):
            origin = os.fspath(item)
            metric = CustomMetric(
                origin.rpartition(":")[2].removesuffix("()"), origin, load_function(origin, "--metric")
            )
        else:
            name = getattr(item, "__name__", type(item).__name__)
            metric = CustomMetric(name, name, item)
        if metric.name in found:
            raise InputError(f'two metrics are named "{metric.name}". Rename one function.')
        found[metric.name] = metric
    return tuple(found.values())


class _ByName(dict[str, Any]):
    """Lists each output once, and finds it under its signature's name too."""

    def __init__(self, values: Mapping[Output, Any]) -> None:
        super().__init__((output.name, each) for output, each in values.items())
        self._aliases = {alias: output.name for output in values for alias in output.aliases}

    def __missing__(self, key: str) -> Any:
        return self[self._aliases[key]]


class KeptOutputs:
    """Custom metrics need every sample's outputs at once, so their memory grows with the data."""

    def __init__(self) -> None:
        self._rows: dict[Output, list[tuple[Array, Array]]] = defaultdict(list)

    def add(self, outputs: Sequence[Output], answers: Answers) -> None:
        batch = answers.inputs[0].shape[:1] if answers.inputs else ()
        for output in outputs:
            wanted, got = answers.expected[output.key], answers.actual[output.key]
            is_batched = wanted.ndim > 0 and wanted.shape[:1] in (batch, (1,))
            self._rows[output].append((wanted, got) if is_batched else (wanted[None], got[None]))

    def of(self, side: int) -> Mapping[str, Any]:
        """The float model's for 0, and the quantized one's for 1. Samples of different shapes come as a list."""

        def joined(arrays: list[Array]) -> Any:
            is_even = len({each.shape[1:] for each in arrays}) == 1
            return np.concatenate(arrays) if is_even else [row for each in arrays for row in each]

        return _ByName({output: joined([pair[side] for pair in rows]) for output, rows in self._rows.items()})
