"""`sparsify`: store a model's pruned weights in the runtime's sparse formats."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fqtool.core.base.choices import TargetName
from fqtool.core.base.errors import InputError, listing
from fqtool.core.base.files import PathLike, check_output, write_file
from fqtool.core.base.notes import Note, Progress, no_progress
from fqtool.core.data.options import DataKeywords, DataOptions
from fqtool.core.data.sources import Data, open_samples
from fqtool.core.data.spec import Sample, SampleStream
from fqtool.core.graph.model import Graph
from fqtool.core.graph.reader import Model, read_model
from fqtool.core.graph.signatures import entries
from fqtool.core.graph.sparse import densify
from fqtool.core.graph.writer import serialize
from fqtool.core.operators.targets import TARGETS
from fqtool.core.passes.densify import expand
from fqtool.core.runtime.custom import load_libraries
from fqtool.core.runtime.program import Runtime, RuntimeRefusalError
from fqtool.core.sparsity.checks import Expectation, OutputCost, made_up_samples, measure
from fqtool.core.sparsity.forms import Allowed, Form, Route, choose
from fqtool.core.sparsity.rewrite import stored_sparse
from fqtool.core.sparsity.weights import Weights, find_weights, prune_weights

if TYPE_CHECKING:
    from typing_extensions import Unpack

_CAUTIOUS = Allowed(integer_kernel=False, widening=False)
_TRIAL_SAMPLES = 2


@dataclass(frozen=True)
class StoredWeights:
    """What became of one tensor of weights."""

    name: str
    op: str
    zeros: float  # Their share of its values.
    dense_bytes: int
    stored_bytes: int  # For a sparse tensor, with its indices and operators, to within a few bytes.
    block: tuple[int, ...] | None = None  # None if it stays dense,
    reason: str = ""  # for this reason.
    densify: bool = False  # Whether a DENSIFY expands it, as its operator has no kernel for it.


@dataclass(frozen=True)
class Sparsified:
    """The result of `sparsify`."""

    model: bytes = field(repr=False)
    source_bytes: int
    weights: tuple[StoredWeights, ...]
    outputs: tuple[OutputCost, ...]  # Empty without data.
    notes: tuple[Note, ...]


def sparsify(
    model: Model,
    output: PathLike | None = None,
    *,
    prune: float | None = None,
    data: Data | None = None,
    target: str = "litert",
    custom_op_library: Iterable[PathLike] | PathLike = (),
    on_progress: Progress = no_progress,
    **data_options: "Unpack[DataKeywords]",
) -> Sparsified:
    """Store the weights that are mostly zero in sparse form, which changes none of their values.

    `prune` first makes that fraction of each layer's weights zero. With `data`, the result says what that cost.
    """
    allowed, options = _allowed_on(TargetName.parse(target, "--target")), DataOptions(**data_options)
    if prune is not None and not (isinstance(prune, Real) and 0 <= prune < 1):
        raise InputError(f"--prune is {prune!r}. Give a fraction from 0 to below 1, such as 0.8 for 80%.")
    if output is not None:
        check_output(output, model, data, custom_op_library)
    source, notes = read_model(model), list[Note]()
    runtime = Runtime(registerers=load_libraries(custom_op_library))
    stream = None
    if data is not None:
        stream = open_samples(data, entries(source), options=options, metadata=source.metadata, notes=notes)
    trial = [*islice(stream.samples, _TRIAL_SAMPLES)] if stream else made_up_samples(source)

    dense = source.copy()
    expand(dense)
    weights = find_weights(dense)
    if prune:
        for each in weights:
            prune_weights(each, prune)
    elif not any(tensor.sparsity for tensor in source.tensors()):
        dense.source = source.source  # Nothing has changed, so the trial needs no copy of it in memory.
    result, choices = _stored(dense, weights, allowed, trial, runtime, notes, on_progress)
    costs = measure(source, result, _counted(trial, stream, on_progress), runtime) if stream else ()

    assert isinstance(result.source, bytes)
    assert source.source is not None
    size = source.source.stat().st_size if isinstance(source.source, Path) else len(source.source)
    rows = tuple(map(_row, weights, choices))
    notes += _remarks(weights, choices, pruned=bool(prune), measured=bool(stream))
    if output is not None:
        write_file(output, result.source)
    return Sparsified(result.source, size, rows, costs, tuple(notes))


def _allowed_on(name: TargetName) -> Allowed:
    refused = TARGETS[name].refused_modes
    if "sparse" in refused:
        raise InputError(f"--target {name} cannot take a sparse model: {refused['sparse']}. Ship the dense one.")
    return Allowed(per_channel_kernel="sparse-per-channel" not in refused)


def _stored(
    dense: Graph,
    weights: Sequence[Weights],
    allowed: Allowed,
    trial: Sequence[Sample],
    runtime: Runtime,
    notes: list[Note],
    on_progress: Progress,
) -> tuple[Graph, list[Form | str]]:
    """The sparse graph with its content, in plainer forms if the interpreter gets the best ones wrong."""
    expectation = None
    for attempt in (allowed, _CAUTIOUS):
        choices = []
        for each in weights:
            choices.append(choose(each, attempt))
            on_progress("Choosing blocks", len(choices), len(weights))
        forms = {each.tensor.key: form for each, form in zip(weights, choices, strict=True) if isinstance(form, Form)}
        result = stored_sparse(dense, forms)
        result.source = serialize(result)
        expectation = expectation or (_expectation(dense, trial, runtime, notes) if forms else None)
        if expectation is None or expectation.is_met_by(result):
            return result, choices
    raise InputError(f"the interpreter computes something else once {dense.name} is sparse. Ship the dense model.")


def _expectation(dense: Graph, trial: Sequence[Sample], runtime: Runtime, notes: list[Note]) -> Expectation | None:
    try:
        if trial:
            return Expectation(dense, trial, runtime)
        notes.append(Note("the result was not tried on the interpreter, since the model has a loop. Give --data."))
    except RuntimeRefusalError as error:
        notes.append(Note(f"the result was not tried, since {error}"))
    return None


def _counted(first: Sequence[Sample], stream: SampleStream, on_progress: Progress) -> Iterator[Sample]:
    for done, sample in enumerate(chain(first, stream.samples), 1):
        yield sample
        on_progress("Comparing", done, stream.count)


def _row(weights: Weights, choice: Form | str) -> StoredWeights:
    tensor = weights.tensor
    values = densify(tensor)
    assert tensor.data is not None
    facts = (tensor.name, weights.layers[0].kind, float(np.mean(values == 0)), tensor.data.nbytes)
    if isinstance(choice, str):
        return StoredWeights(*facts, tensor.data.nbytes, reason=choice)
    return StoredWeights(*facts, choice.size, choice.layout.block, densify=choice.route is not Route.KERNEL)


def _remarks(
    weights: Sequence[Weights], choices: Sequence[Form | str], *, pruned: bool, measured: bool
) -> Iterator[Note]:
    stored = [(each.tensor, form.route) for each, form in zip(weights, choices, strict=True) if isinstance(form, Form)]
    if not stored:
        reason = Counter(map(str, choices)).most_common(1)[0][0] if choices else "the model has no layer with weights"
        advice = " Prune it while training, or with --prune." if "larger" in reason and not pruned else ""
        yield Note(f"no tensor was made sparse: {reason}.{advice}", warning=True)
    if pruned and not measured:
        yield Note("pruning changes the model's results, and without --data the cost was not measured.", warning=True)
    if hidden := [tensor.name for tensor, route in stored if route is Route.DENSIFY_RESHAPE]:
        yield Note(f"XNNPACK cannot run the layers of {listing(hidden, 3)} in sparse form, so they may be slower.")
    if any(route is Route.KERNEL and t.quantization and t.quantization.scale.size > 1 for t, route in stored):
        yield Note("tflite-runtime will not load sparse per-channel weights. For it, use --target tflite-runtime.")
