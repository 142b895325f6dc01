"""`sparsify`: store a model's pruned weights in the runtime's sparse formats."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import chain, islice
from numbers import Real

import numpy as np

from fqtool.core.base.choices import TargetName
from fqtool.core.base.errors import InputError, listing
from fqtool.core.base.files import PathLike, check_output, write_file
from fqtool.core.base.notes import Note, Progress, no_progress, with_progress
from fqtool.core.base.options import takes_options
from fqtool.core.data.options import DataOptions
from fqtool.core.data.sources import Data, open_samples
from fqtool.core.data.spec import Sample
from fqtool.core.graph.model import Graph
from fqtool.core.graph.reader import Model, read_model
from fqtool.core.graph.signatures import entries
from fqtool.core.graph.sparse import densify
from fqtool.core.graph.vela import refuse_compiled
from fqtool.core.graph.writer import serialize
from fqtool.core.operators.targets import TARGETS
from fqtool.core.passes.densify import expand
from fqtool.core.runtime.custom import load_libraries
from fqtool.core.runtime.program import Runtime, RuntimeRefusalError
from fqtool.core.sparsity.checks import DenseReference, OutputCost, measure, random_samples
from fqtool.core.sparsity.forms import Allowed, Route, SparseForm, choose
from fqtool.core.sparsity.rewrite import stored_sparse
from fqtool.core.sparsity.weights import WeightTensor, find_weights, prune_weights

_CONSERVATIVE = Allowed(integer_kernel=False, widening=False)
_TRIAL_SAMPLES = 2


@dataclass(frozen=True)
class StoredWeights:
    """How one weight tensor is stored."""

    name: str
    op: str
    zeros: float  # The fraction of its values that are zero.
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


@dataclass(frozen=True)
class SparsifyOptions(DataOptions):
    model: Model
    output: PathLike | None = None
    _: KW_ONLY
    prune: float | None = None
    data: Data | None = None
    target: str = "litert"
    custom_op_library: Iterable[PathLike] | PathLike = ()
    on_progress: Progress = no_progress


@takes_options(SparsifyOptions)
def sparsify(options: SparsifyOptions) -> Sparsified:
    """Store the weights that are mostly zero in sparse form, which changes none of their values.

    `prune` first makes that fraction of each layer's weights zero. With `data`, the result says what that cost.
    """
    allowed, prune, data = _allowed_on(TargetName.parse(options.target, "--target")), options.prune, options.data
    if prune is not None and not (isinstance(prune, Real) and 0 <= prune < 1):
        raise InputError(f"--prune is {prune!r}. Give a fraction from 0 to below 1, such as 0.8 for 80%.")
    if options.output is not None:
        check_output(options.output, options.model, data, options.custom_op_library)
    source, runtime = read_model(options.model), Runtime(registerers=load_libraries(options.custom_op_library))
    refuse_compiled(source, "Give the model from before Vela.")
    stream = None if data is None else open_samples(data, entries(source), options=options, metadata=source.metadata)
    trial = [*islice(stream.samples, _TRIAL_SAMPLES)] if stream else random_samples(source)

    dense = source.copy()
    expand(dense)
    weights = find_weights(dense)
    if prune:
        for each in weights:
            prune_weights(each, prune)
    elif not any(tensor.sparsity for tensor in source.tensors()):
        dense.source = source.source  # Nothing has changed, so the trial needs no copy of it in memory.
    result, decisions, notes = _stored(dense, weights, allowed, trial, runtime, options.on_progress)
    costs: tuple[OutputCost, ...] = ()
    if stream:
        samples = with_progress(chain(trial, stream.samples), "Comparing", stream.count, options.on_progress)
        costs, notes = measure(source, result, samples, runtime), [*stream.notes, *notes]
    notes += _notes(weights, decisions, pruned=bool(prune), measured=bool(stream))
    assert isinstance(result.source, bytes)
    if options.output is not None:
        write_file(options.output, result.source)
    return Sparsified(result.source, source.source_bytes, tuple(map(_row, weights, decisions)), costs, tuple(notes))


def _allowed_on(name: TargetName) -> Allowed:
    refused = TARGETS[name].refused_modes
    if "sparse" in refused:
        raise InputError(f"--target {name} cannot take a sparse model: {refused['sparse']}. Ship the dense one.")
    return Allowed(per_channel_kernel="sparse-per-channel" not in refused)


def _stored(
    dense: Graph,
    weights: Sequence[WeightTensor],
    allowed: Allowed,
    trial: Sequence[Sample],
    runtime: Runtime,
    on_progress: Progress,
) -> tuple[Graph, list[SparseForm | str], list[Note]]:
    """The serialized sparse graph. Falls back to more conservative forms if the interpreter miscomputes the best."""
    reference = None
    for attempt in (allowed, _CONSERVATIVE):
        tracked = with_progress(weights, "Choosing blocks", len(weights), on_progress)
        decisions = [choose(each, attempt) for each in tracked]
        pairs = zip(weights, decisions, strict=True)
        forms = {each.tensor.key: form for each, form in pairs if isinstance(form, SparseForm)}
        result = stored_sparse(dense, forms)
        result.source = serialize(result)
        if not forms:
            return result, decisions, []
        if not trial:
            text = "the result was not tried on the interpreter, since the model has a loop. Give --data."
            return result, decisions, [Note(text)]
        try:
            reference = reference or DenseReference(dense, trial, runtime)
        except RuntimeRefusalError as error:
            return result, decisions, [Note(f"the result was not tried, since {error}")]
        if reference.matches(result):
            return result, decisions, []
    raise InputError(f"the interpreter computes something else once {dense.name} is sparse. Ship the dense model.")


def _row(weights: WeightTensor, decision: SparseForm | str) -> StoredWeights:
    tensor = weights.tensor
    values = densify(tensor)
    assert tensor.data is not None
    facts = (tensor.name, weights.layers[0].kind, float(np.mean(values == 0)), tensor.data.nbytes)
    if isinstance(decision, str):
        return StoredWeights(*facts, tensor.data.nbytes, reason=decision)
    return StoredWeights(*facts, decision.size, decision.layout.block, densify=decision.route is not Route.KERNEL)


def _notes(
    weights: Sequence[WeightTensor], decisions: Sequence[SparseForm | str], *, pruned: bool, measured: bool
) -> Iterator[Note]:
    pairs = zip(weights, decisions, strict=True)
    stored = [(each.tensor, form.route) for each, form in pairs if isinstance(form, SparseForm)]
    if not stored:
        reasons = Counter(map(str, decisions))
        reason = reasons.most_common(1)[0][0] if reasons else "the model has no layer with weights"
        advice = " Prune it while training, or with --prune." if "larger" in reason and not pruned else ""
        yield Note(f"no tensor was made sparse: {reason}.{advice}", warning=True)
    if pruned and not measured:
        yield Note("pruning changes the model's results, and without --data the cost was not measured.", warning=True)
    if reshaped := [tensor.name for tensor, route in stored if route is Route.DENSIFY_RESHAPE]:
        yield Note(f"XNNPACK cannot run the layers of {listing(reshaped, 3)} in sparse form, so they may be slower.")
    if any(route is Route.KERNEL and t.quantization and t.quantization.scale.size > 1 for t, route in stored):
        yield Note("tflite-runtime will not load sparse per-channel weights. For it, use --target tflite-runtime.")
