"""The options of `quantize`. One that is named like a field of Recipe overrides that field."""

import math
import os
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

from fqtool.core.algorithms.budget.criteria import Budget
from fqtool.core.base.errors import InputError
from fqtool.core.base.files import PathLike, check_output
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
from fqtool.core.quantization.numeric_verify import LEAST_TOLERANCE

DEFAULT_TOLERANCE = 5.0


@dataclass(frozen=True)
class QuantizeOptions(DataOptions):
    model: Model
    output: PathLike | None = None
    _: KW_ONLY
    calib: Data | Calibration | None = None
    inference_type: Any = None
    fully_quantize: bool | None = None
    disable_per_channel: bool | None = None
    input_type: Any = None
    output_type: Any = None
    mode: str | None = None
    weight_bits: int | None = None
    block_size: int | None = None
    target: str | None = None
    keep_float: Iterable[str] | str = ()
    effort: str | None = None
    output_range: OutputRanges | None = None
    min_sqnr: float | None = None
    min_agreement: float | None = None
    labels: Labels | None = None
    max_accuracy_drop: float | None = None
    task: Tasks | None = None
    metric: Metrics | None = None
    min_metric: MetricBounds | None = None
    max_metric: MetricBounds | None = None
    recipe: PathLike | None = None
    save_recipe: PathLike | None = None
    enable_numeric_verify: bool = False
    log_if_failed: bool = False
    tolerance: float | None = None
    check: bool = True
    inputs: Iterable[str] | str | None = None
    outputs: Iterable[str] | str | None = None
    custom_op_library: Iterable[PathLike] = ()
    on_progress: Progress = no_progress
    rewrites: bool | None = None
    external_normalization: bool | None = None
    time_limit: float | None = None
    strip_names: bool | None = None

    @property
    def budget(self) -> Budget:
        return Budget(self.min_sqnr, self.min_agreement, self.max_accuracy_drop)

    @property
    def has_budget(self) -> bool:
        return self.budget != Budget() or bool(self.min_metric or self.max_metric)

    def __post_init__(self) -> None:
        """Refuse, before any work is done, options that contradict each other and files that cannot be written."""
        super().__post_init__()
        _ = self.budget  # It checks its own fields.
        reads_labels = self.metric or self.min_metric or self.max_metric
        if self.labels is not None and self.max_accuracy_drop is None and not reads_labels:
            raise InputError(
                "--labels has no use without a budget or a metric. Add --max-accuracy-drop, --min-metric or --metric."
            )
        if not self.enable_numeric_verify and (self.log_if_failed or self.tolerance is not None):
            raise InputError("--log-if-failed and --tolerance shape the debug model. Add --enable-numeric-verify.")
        if self.time_limit is not None and not (isinstance(self.time_limit, Real) and self.time_limit > 0):
            raise InputError(f"--time-limit is {self.time_limit!r}. Give a number of seconds above 0.")
        least = LEAST_TOLERANCE if self.log_if_failed else 0
        if self.tolerance is not None and not least <= self.tolerance < math.inf:
            raise InputError(
                f"--tolerance is {self.tolerance}, which the interpreter never checks. Give {LEAST_TOLERANCE} or more."
            )
        if self.output is not None:
            check_output(self.output, self.recipe, self.model, self.calib, self.labels)
        if self.save_recipe is not None:
            check_output(self.save_recipe, self.model, self.calib, self.labels)
            if self.output is not None and os.path.realpath(self.output) == os.path.realpath(self.save_recipe):
                raise InputError(f"{self.output} is named for both the model and the recipe. Give each its own path.")

    def check_beside(self, path: PathLike) -> None:
        """Refuse a further file that the run would write over one of its own."""
        check_output(path, self.recipe, self.model, self.calib, self.labels)
        if self.save_recipe is not None and os.path.realpath(path) == os.path.realpath(self.save_recipe):
            raise InputError(f"{path} is written beside the model. Give the recipe another path.")
