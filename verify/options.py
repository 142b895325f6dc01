"""The options of `verify_models` and `verify_project`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from fqtool.core.base.choices import Kernels
from fqtool.core.base.files import PathLike
from fqtool.core.base.notes import Progress, no_progress
from fqtool.core.data.labels import Labels
from fqtool.core.data.options import DataOptions
from fqtool.core.data.sources import Data
from fqtool.core.graph.model import Array
from fqtool.core.graph.output_ranges import OutputRanges
from fqtool.core.graph.reader import Model
from fqtool.core.metrics.custom import Metrics
from fqtool.core.metrics.requirements import MetricBounds
from fqtool.core.metrics.tasks.inference import Tasks
from fqtool.core.source import TensorNames

PerTensor = Mapping[str, float] | Iterable[str] | str
"""Limits by tensor name or regular expression, or texts as the flags take them."""


@dataclass(frozen=True, kw_only=True)
class _CommonOptions(DataOptions):
    """None leaves an option to the settings file, whose keys and types follow from these fields."""

    labels: Labels | None = None
    report: PathLike | Iterable[PathLike] | None = None
    min_sqnr: float | None = None
    tolerance: float | None = None
    atol: float | None = None
    rtol: float | None = None
    min_agreement: float | None = None
    max_accuracy_drop: float | None = None
    task: Tasks | None = None
    metric: Metrics | None = None
    min_metric: MetricBounds | None = None
    max_metric: MetricBounds | None = None
    max_slowdown: float | None = None
    ignore_interface: bool | None = None
    tensor_min_sqnr: PerTensor | None = None
    tensor_tolerance: PerTensor | None = None
    output_range: OutputRanges | None = None
    baseline: PathLike | None = None
    update_baseline: bool = False
    max_drift: float | None = None
    kernels: Kernels | str | None = None
    device_outputs: PathLike | Mapping[str, Array] | None = None
    custom_op_library: PathLike | Iterable[PathLike] | None = None
    bgr: bool | None = None
    inputs: TensorNames = None
    outputs: TensorNames = None
    on_progress: Progress = no_progress
    outputs_only: bool | None = None
    max_device_lsb: int | None = None


@dataclass(frozen=True)
class VerifyOptions(_CommonOptions):
    original: Model
    quantized: Model | None = None
    data: Data | None = None
    _: KW_ONLY
    config: PathLike | None = None
    on_verdict: Callable[[Any], None] | None = None  # Gets a large model's Report before the diagnosis.


@dataclass(frozen=True)
class ProjectOptions(_CommonOptions):
    config: PathLike
    _: KW_ONLY
    data: Data | None = None
