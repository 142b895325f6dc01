"""The options of `compare`."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass

from fqtool.core.base.files import PathLike
from fqtool.core.base.notes import Progress, no_progress
from fqtool.core.calibration.pipeline import Calibration
from fqtool.core.data.labels import Labels
from fqtool.core.data.options import DataOptions
from fqtool.core.data.sources import Data
from fqtool.core.graph.output_ranges import OutputRanges
from fqtool.core.graph.reader import Model
from fqtool.core.metrics.custom import Metrics
from fqtool.core.metrics.requirements import MetricBounds
from fqtool.core.metrics.tasks.inference import Tasks
from fqtool.core.source import TensorNames


@dataclass(frozen=True)
class CompareOptions(DataOptions):
    model: Model
    quantized: Model | Iterable[Model] = ()
    _: KW_ONLY
    data: Data | None = None
    calib: Data | Calibration | None = None
    output: PathLike | None = None
    report: PathLike | Iterable[PathLike] | None = None
    target: str | None = None
    effort: str | None = None
    labels: Labels | None = None
    task: Tasks | None = None
    metric: Metrics | None = None
    min_metric: MetricBounds | None = None
    max_metric: MetricBounds | None = None
    output_range: OutputRanges | None = None
    inputs: TensorNames = None
    outputs: TensorNames = None
    custom_op_library: PathLike | Iterable[PathLike] = ()
    on_progress: Progress = no_progress
