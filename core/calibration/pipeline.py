"""`calibrate`: measure a model once, perhaps in shards on several machines, and quantize it later."""

import os
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field, replace

from fqtool.core.base.errors import InputError
from fqtool.core.base.files import PathLike, check_output
from fqtool.core.base.notes import Note, Progress, no_progress, with_progress
from fqtool.core.base.options import takes_options
from fqtool.core.calibration.min_max import MinMaxObserver, tensor_stats
from fqtool.core.calibration.observer import observe
from fqtool.core.calibration.outputs import OutputObserver
from fqtool.core.calibration.statistics import KEPT_SAMPLES, Statistics
from fqtool.core.calibration.stored import (
    check_belongs,
    is_calibration_file,
    load_statistics,
    model_hash,
    save_statistics,
)
from fqtool.core.data.options import DataOptions
from fqtool.core.data.sources import Data, open_samples
from fqtool.core.graph.links import activations
from fqtool.core.graph.model import Graph
from fqtool.core.graph.reader import Model, read_model
from fqtool.core.graph.signatures import entries
from fqtool.core.passes.pipeline import prepare
from fqtool.core.runtime.custom import load_libraries
from fqtool.core.runtime.program import Runtime


@dataclass(frozen=True)
class Calibration:
    """Statistics tied to one model. `quantize` takes this, or the file that it saves, as `calib`."""

    model_sha256: str
    _statistics: Statistics = field(repr=False)
    notes: tuple[Note, ...] = ()

    @property
    def samples(self) -> int:
        """How many samples were measured."""
        return self._statistics.count

    @property
    def kept_samples(self) -> int:
        """How many of them are held, for tuning."""
        return len(self._statistics.kept)

    def save(self, path: PathLike) -> None:
        save_statistics(path, self._statistics, self.model_sha256)


@dataclass(frozen=True)
class CalibrateOptions(DataOptions):
    model: Model | None = None
    output: PathLike | None = None
    _: KW_ONLY
    calib: Data | None = None
    merge: Iterable[Calibration | PathLike] = ()
    keep_samples: int = KEPT_SAMPLES
    custom_op_library: Iterable[PathLike] = ()
    on_progress: Progress = no_progress


@takes_options(CalibrateOptions)
def calibrate(options: CalibrateOptions) -> Calibration:
    """Measure `model` on `calib`, add the shards in `merge`, and save the sum to `output` if that is given."""
    model, calib, shards, keep = options.model, options.calib, list(options.merge), options.keep_samples
    if (calib is None and not shards) or (calib is not None and model is None):
        raise InputError("there is nothing to calibrate. Give a model with --calib DATA, or shards with --merge.")
    if keep < 0:
        raise InputError(f"--keep-samples is {keep}. Give 0 or more.")
    if options.output is not None:
        check_output(options.output, model, calib)
    source = None if model is None else read_model(model)
    parts = [_opened(shard) for shard in shards]
    owner, wanted = (source.name, model_hash(source)) if source else (parts[0][2], parts[0][1])
    for _, found, name in parts:
        if found != wanted:
            raise InputError(f"{name} and {owner} belong to different models. Merge only shards of the same file.")
    measured, notes = [statistics for statistics, _, _ in parts], list[Note]()
    if source and calib is not None:
        runtime, graph = Runtime(registerers=load_libraries(options.custom_op_library)), prepare(source)[0]
        statistics, notes = statistics_of(source, graph, calib, options, runtime, keep, options.on_progress)
        measured.append(statistics)
    total = Statistics(keep, measured[0].in_order)
    for statistics in measured:
        total.merge(statistics)
    result = Calibration(wanted, total, tuple(notes))
    if options.output is not None:
        result.save(options.output)
    return result


def statistics_of(
    source: Graph,
    prepared: Graph,
    calib: Data | Calibration,
    options: DataOptions,
    runtime: Runtime,
    keep: int,
    on_progress: Progress,
) -> tuple[Statistics, list[Note]]:
    """The statistics that `calib` holds or, if it is data, that it gives."""
    if isinstance(calib, Calibration) or (isinstance(calib, str | os.PathLike) and is_calibration_file(calib)):
        statistics, model, name = _opened(calib)
        check_belongs(statistics, model, name, source)
        # A file from another release, or made for other rewrites, lacks some tensors.
        missing = [tensor for tensor in activations(prepared) if tensor.key not in statistics.tensors]
        found = tensor_stats(prepared, missing, statistics.samples, runtime) if missing else {}
        return replace(statistics, tensors=statistics.tensors | found), []
    stream = open_samples(calib, entries(source), options=options, metadata=source.metadata)
    observer = MinMaxObserver(prepared, activations(prepared), keep)
    samples = with_progress(stream.samples, "Calibrating", stream.count, on_progress)
    observe(prepared, samples, runtime, observer, OutputObserver(prepared, observer.statistics))
    return observer.statistics, list(stream.notes)


def _opened(shard: Calibration | PathLike) -> tuple[Statistics, str, str]:
    if isinstance(shard, Calibration):
        return shard._statistics, shard.model_sha256, "the calibration"
    return *load_statistics(shard), str(shard)
