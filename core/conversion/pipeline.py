"""Convert a model in a child process, check it here, and write it."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Final

from fqtool.core.base.errors import InputError, listing
from fqtool.core.base.extras import require
from fqtool.core.base.files import PathLike, check_output, write_file
from fqtool.core.base.notes import Note, Progress, no_progress
from fqtool.core.base.options import as_items, as_list
from fqtool.core.conversion import sources
from fqtool.core.conversion.check import OutputMatch, compare, judge, random_samples
from fqtool.core.conversion.child import FrameworkError, FrameworkProcess, child_process
from fqtool.core.conversion.opdefs import opdefs_for, refusal, register_here
from fqtool.core.data.sources import Data, open_samples
from fqtool.core.data.spec import SampleStream
from fqtool.core.graph.links import draws_random_numbers
from fqtool.core.graph.model import Graph
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.signatures import entries
from fqtool.core.runtime.program import Program, RuntimeRefusalError

Names = str | Sequence[str] | None
Shapes = Mapping[str, Sequence[int]] | Names

_MOST_SAMPLES: Final = 32


@dataclass(frozen=True)
class Conversion:
    """A converted model. `outputs` says how close each is to the source's, and is empty if nothing was compared."""

    model: bytes
    notes: tuple[Note, ...]
    outputs: tuple[OutputMatch, ...] = ()
    samples: int = 0


def convert(
    source: PathLike,
    output: PathLike | None = None,
    *,
    inputs: Names = None,
    outputs: Names = None,
    input_shape: Shapes = None,
    checkpoint: PathLike | None = None,
    custom_opdefs: PathLike | Sequence[PathLike] | None = None,
    allow_custom_ops: bool = False,
    data: Data | None = None,
    check: bool = True,
    min_sqnr: float | None = None,
    log: PathLike | None = None,
    on_progress: Progress = no_progress,
) -> Conversion:
    """Convert a SavedModel, a .keras or .h5 file, a GraphDef or a PyTorch .pt2, and check the result against it.

    The options are those of `fqtool convert`. `input_shape` maps names to shapes, and `custom_opdefs` names files.
    The model is written to `output`, if given, unless an InputError is raised; a failed check is one too.
    """
    files = as_list(custom_opdefs)
    request = _request(source, _names(inputs), _names(outputs), _shapes(input_shape), checkpoint, files)
    if min_sqnr is not None and not math.isfinite(min_sqnr):
        raise InputError(f"--min-sqnr is {min_sqnr}. Give a number of decibels, such as 40.")
    saved_model_files = [request.path / name for name in sources.SAVED_MODEL_FILES]
    _check_outputs(output, log, request.path, *saved_model_files, data, *files)
    require(request.kind.extra, f"converting a {request.kind.title}")

    with child_process(log) as child:
        on_progress("Loading", 0, None)
        declared = _declare(child, request.opdefs)
        with _explained(f"cannot load {source} as a {request.kind.title}", log):
            child.create(sources.load, request)
        on_progress("Converting", 0, None)
        with _explained(f"the converter failed on {source}", log):
            model, notes = child.call("convert")
        graph = replace(read_model(model), name=f"the model converted from {source}")
        if not allow_custom_ops:
            _refuse_custom_operators(graph, declared, source)
        on_progress("Checking", 0, None)
        matches, count, check_notes = _compare(graph, child, data) if check else ([], 0, [])
    notes += [*check_notes, *judge(graph, matches, min_sqnr)]
    if output is not None:
        write_file(output, model)
    return Conversion(model, tuple(notes), tuple(matches), count)


def _request(
    source: PathLike,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    shapes: dict[str, tuple[int, ...]],
    checkpoint: PathLike | None,
    opdef_files: Sequence[PathLike],
) -> sources.ConversionRequest:
    kind, path = sources.identify(source)
    given = {
        "--inputs": inputs,
        "--outputs": outputs,
        "--input-shape": shapes,
        "--checkpoint": checkpoint,
        "--custom-opdefs": opdef_files,
    }
    for flag, value in given.items():
        if value and flag not in kind.options:
            raise InputError(f"{flag} does not apply to {source}, which is a {kind.title}. Leave it out.")
    opdefs = opdefs_for(opdef_files) if "--custom-opdefs" in kind.options else ()
    prefix = str(checkpoint) if checkpoint else None
    return sources.ConversionRequest(kind, path, inputs, outputs, shapes, prefix, opdefs)


def _names(given: Names) -> tuple[str, ...]:
    parts = ",".join(as_list(given)).split(",")
    return tuple(dict.fromkeys(part.strip() for part in parts if part.strip()))


def _shapes(given: Shapes) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for each in as_items(given):
        if isinstance(each, str):
            name, _, extents = each.rpartition("=")
            sizes = re.split(r"\s*[,x]\s*", extents.strip("[]() ")) if extents.strip("[]() ") else []
        else:
            name, sizes = each[0], [str(size) for size in each[1]]
        if not name or not all(size.isdecimal() and len(size) < 10 and int(size) for size in sizes):
            raise InputError(f'--input-shape is "{each}". Give a name and positive sizes, such as image=1,224,224,3.')
        shapes[name] = tuple(map(int, sizes))
    return shapes


def _check_outputs(output: PathLike | None, log: PathLike | None, *inputs: object) -> None:
    for path in (output, log):
        if path is not None:
            check_output(path, *inputs)
    if output is not None and log is not None and Path(output).resolve() == Path(log).resolve():
        raise InputError(f"{log} is both the output and the log. Choose another path for one.")


@contextmanager
def _explained(what: str, log: PathLike | None) -> Iterator[None]:
    try:
        yield
    except FrameworkError as error:
        rest = f"The whole log is in {log}." if log else "`fqtool convert --log FILE` keeps the whole log."
        raise InputError(f"{what}: {error}.\n  {rest}") from None


def _declare(child: FrameworkProcess, opdefs: Sequence[str]) -> list[str]:
    """Register custom operators in the child, and return their names."""
    if not opdefs:
        return []
    try:
        child.create(register_here, opdefs)
    except FrameworkError as error:
        raise refusal(error) from None
    return list(child.call("names"))


def _custom_operators(graph: Graph) -> list[str]:
    return list(dict.fromkeys(op.label for op in graph.operators() if op.kind == "CUSTOM"))


def _refuse_custom_operators(graph: Graph, declared: Iterable[str], source: PathLike) -> None:
    if undeclared := [name for name in _custom_operators(graph) if name not in declared]:
        raise InputError(
            f"{source} has operators that are not built into TFLite: {listing(undeclared)}.\n"
            "  Replace them in the model, or keep them with `fqtool convert --allow-custom-ops` and supply kernels."
        )


def _compare(graph: Graph, child: FrameworkProcess, data: Data | None) -> tuple[list[OutputMatch], int, list[Note]]:
    """Compare the model with its source or, where that cannot be done, return a warning that says why."""
    if data is None:
        stream = SampleStream("random samples", None, random_samples(entries(graph)))
    else:
        stream = open_samples(data, entries(graph))
    samples = stream.samples if data is None else islice(stream.samples, _MOST_SAMPLES)
    custom = _custom_operators(graph)
    try:
        if draws_random_numbers(graph):
            obstacle = "it draws random numbers. If that is dropout, save the model for inference"
        else:
            matches, count = compare(Program(graph), partial(child.call, "run"), samples)
            if matches:
                return matches, count, list(stream.notes)
            obstacle = "the source gave no finite values. Give real samples with --data"
    except (FrameworkError, RuntimeRefusalError) as error:
        if custom:
            obstacle = f"there is no kernel here for the custom operators {listing(custom)}"
        elif isinstance(error, RuntimeRefusalError):
            raise _unusable(graph, error) from None
        elif data is None:
            obstacle = f"the source does not run on random samples ({error}). Give real ones with --data"
        else:
            raise InputError(f"the source does not run on the data: {error}. Check the samples.") from None
    return [], 0, [*stream.notes, Note(f"the model was not checked against its source: {obstacle}.", warning=True)]


def _unusable(graph: Graph, error: RuntimeRefusalError) -> InputError:
    is_dynamic = any(any(spec.dynamic[1:]) for entry in entries(graph) for spec in entry.inputs)
    first = "Fix the inputs' dynamic dimensions with --input-shape, or keep" if is_dynamic else "Keep"
    return InputError(
        f"the interpreter refuses {graph.name}: {error.reason.rstrip('.')}.\n"
        f"  {first} it with `fqtool convert --no-check` to inspect it."
    )
