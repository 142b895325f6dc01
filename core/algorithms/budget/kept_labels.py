"""The labels of the samples that calibration kept."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fqtool.core.base.errors import InputError
from fqtool.core.base.notes import counted
from fqtool.core.calibration.statistics import Statistics
from fqtool.core.data.spec import Sample
from fqtool.core.metrics.truth import Truth


class KeptLabels:
    """`truth` is for the whole stream of samples, each of which has `rows` labels."""

    def __init__(self, truth: Truth, statistics: Statistics, rows: int) -> None:
        if len(truth.values) // rows != statistics.count:
            raise InputError(
                f"there are {len(truth.values)} labels for {statistics.count} calibration samples, and the first makes "
                f"{counted(rows, 'prediction')}. Give one label for each prediction or, if samples vary in length, "
                "set --min-agreement instead."
            )
        self.truth = truth
        starts = {id(sample): statistics.positions[rank] * rows for rank, sample in statistics.kept.items()}
        self._by_sample = {identity: truth.values[start : start + rows] for identity, start in starts.items()}

    def of(self, samples: Sequence[Sample]) -> Truth:
        return replace(self.truth, values=np.concatenate([self._by_sample[id(sample)] for sample in samples]))
