"""Run both models on one sample, and measure each pair of tensors."""

import math
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import islice

import numpy as np

from fqtool.core.base.choices import Kernels
from fqtool.core.base.notes import Note
from fqtool.core.data.spec import Sample
from fqtool.core.graph.model import Array, Tensor
from fqtool.core.graph.values import to_real, to_stored
from fqtool.core.kernels.reductions import stored_errors
from fqtool.core.metrics.error import Error
from fqtool.core.metrics.tasks.examples import inner_scores
from fqtool.core.runtime.pieces import TensorValues, can_run_in_pieces, needs_pieces
from fqtool.core.runtime.probe import Probe, watch
from fqtool.core.runtime.program import Program, Runner, Runtime, RuntimeRefusalError
from fqtool.verify.compare.pairs import Pairing, TensorPair
from fqtool.verify.compare.rewiring import DequantizedValues, IsolatedLayers
from fqtool.verify.compare.statistics import MergeableHistogram, TensorErrors

_SOME_VALUES = 1 << 13  # About how many of a large tensor go into its histogram, from each sample.


@dataclass(frozen=True)
class Runners:
    """The interpreters of one thread."""

    reference: Runner
    quantized: Runner | None  # None where only the outputs are compared.
    unmodified: Runner
    isolated: Runner | None


@dataclass(frozen=True)
class SubgraphRun:
    """A subgraph or a piece, run in both models. The next overwrites the arrays. All but `seen` are in source units."""

    seen: TensorValues  # The reference's tensors.
    pairs: list[TensorPair]  # Those that it measured.
    expected: dict[TensorPair, Array]
    actual: DequantizedValues
    local: dict[TensorPair, Array]  # What its operator should have made of the inputs that it got.


class PairedRunner:
    """For models that are compared `in_pieces`, its own runners give only the outputs."""

    def __init__(self, pairing: Pairing, runtime: Runtime, first: Sample, unrounded_inputs: bool) -> None:
        self.pairing, self.runtime, self._unrounded_inputs = pairing, runtime, unrounded_inputs
        reference, quantized = pairing.reference.graph, pairing.quantized.graph
        # A float reference runs on the default kernels. Two quantized models run on the same ones.
        is_float = not any(tensor.quantization and tensor.data is not None for tensor in reference.tensors())
        on_host = is_float or runtime.kernels is Kernels.MICRO
        self.host = Runtime(registerers=runtime.registerers) if on_host else runtime
        outputs = [output.reference for call in pairing.calls for output in call.outputs]
        self.read = [*outputs, *inner_scores(pairing.reference)]
        self.in_pieces = (
            runtime.kernels is not Kernels.MICRO and needs_pieces(reference) and can_run_in_pieces(quantized)
        )
        self.unmodified = Program(quantized, runtime)  # Probing could change how the runtime fuses operators.
        self._most_passes = 1 if runtime.kernels is Kernels.MICRO else None
        self._subgraph_of = {pair.reference: pair.subgraph for pair in pairing.pairs}
        self._quantized_subgraph_of = {pair.tensor: pair.subgraph for pair in pairing.pairs}
        self.shapes = self._shapes(first)
        self.notes: list[Note] = []
        self._watch([] if self.in_pieces else pairing.pairs)

    def _watch(self, pairs: list[TensorPair]) -> None:
        reference, quantized = self.pairing.reference.graph, self.pairing.quantized.graph
        self._reference = Probe(reference, [*self.read, *(pair.reference for pair in pairs)], self.host)
        self._quantized = Probe(quantized, (pair.tensor for pair in pairs), self.runtime) if pairs else None
        self._isolated = self.isolated_layers(self.pairing.by_subgraph if pairs else {})
        self._isolated_program = self._isolated.program()

    def whole(self) -> "PairedRunner":
        """One whose runners give every tensor, whatever memory that takes."""
        other = copy(self)
        other._watch(self.pairing.pairs)
        return other

    def _shapes(self, sample: Sample) -> dict[Tensor, tuple[int, ...]]:
        graph, watched = self.pairing.reference.graph, [pair.reference for pair in self.pairing.pairs]
        if not watched or not any(
            -1 in (tensor.shape_signature or ()) for tensor in self.pairing.reference.links.inputs
        ):
            return {}
        ((_, passes),) = watch(graph, watched, [sample], self.host, lambda seen: {t: x.shape for t, x in seen.items()})
        return {tensor: shape for each in passes for tensor, shape in each.items()}

    @property
    def most_workers(self) -> int:
        """That memory allows, and that the models' state does."""
        return min(self._reference.program.workers, self.unmodified.workers)

    def isolated_layers(self, pairs: Mapping[int, list[TensorPair]]) -> IsolatedLayers:
        return IsolatedLayers(self.pairing, pairs, self.host, self.shapes, self._unrounded_inputs)

    def start(self, with_isolated: bool = True) -> Runners:
        reference, unmodified = self._reference.program.start(), self.unmodified.start()
        isolated = self.start_isolated(self._isolated_program) if with_isolated else None
        return Runners(reference, self._quantized.program.start() if self._quantized else None, unmodified, isolated)

    def start_isolated(self, program: Program | None) -> Runner | None:
        try:
            return program.start() if program else None
        except RuntimeRefusalError as error:
            self._without_isolated(error)
            return None

    def expected(self, run: SubgraphRun) -> dict[str, Array]:
        """The reference's outputs and their inner scores, by key, to keep."""
        return {tensor.key: to_real(tensor, run.seen[tensor]).copy() for tensor in self.read if tensor in run.seen}

    def outputs(self, unmodified: Runner, sample: Sample) -> dict[str, Array]:
        """What the quantized file itself gives, in real units, by the keys of the reference's outputs."""
        call = self.pairing.calls[sample.entry]
        values = unmodified.run(call.translate(sample))
        return {output.reference.key: values[output.position] for output in call.outputs}

    def passes(self, runners: Runners, sample: Sample) -> Iterator[SubgraphRun]:
        """The sample's own subgraph, then those of its loops and branches for as long as both models agree on them."""
        call = self.pairing.calls[sample.entry]
        references = self._reference.watch(runners.reference, sample)
        if runners.quantized is None or self._quantized is None:
            yield SubgraphRun(next(references), [], {}, DequantizedValues({}), {})
            return
        candidates = self._quantized.watch(runners.quantized, call.translate(sample))
        for count, (seen, stored) in enumerate(islice(zip(references, candidates, strict=False), self._most_passes)):
            numbers = {self._subgraph_of.get(tensor) for tensor in islice(seen, 1)}
            if count and numbers != {self._quantized_subgraph_of[tensor] for tensor in islice(stored, 1)}:
                return
            number = next(iter(numbers), None) if count else call.reference_subgraph
            if number is not None:
                layers = (self._isolated, runners.isolated) if runners.isolated else None
                yield self.compare(number, self.pairing.by_subgraph[number], seen, stored, layers)

    def compare(
        self,
        number: int,
        pairs: Sequence[TensorPair],
        seen: TensorValues,
        stored: TensorValues,
        layers: tuple[IsolatedLayers, Runner] | None,
        earlier: Sequence[TensorPair] = (),
    ) -> SubgraphRun:
        """Pair what both models computed in a subgraph. The `earlier` pairs are only read."""
        expected, shaped, local = {}, {}, {}
        for pair in (*earlier, *pairs):
            if pair.tensor in stored and stored[pair.tensor].size == seen[pair.reference].size:
                expected[pair] = pair.expected(seen[pair.reference])
                shaped[pair] = stored[pair.tensor].reshape(expected[pair].shape)
        actual = DequantizedValues(shaped)
        try:
            local = layers[0].run(layers[1], number, actual) if layers else {}
        except RuntimeRefusalError as error:
            self._without_isolated(error)
        for pair in actual:
            if pair.is_input and not pair.parent:
                local[pair] = expected[pair]
            elif pair.parent and pair.parent in actual:
                converted = to_stored(pair.reference, pair.for_reference(actual[pair.parent]))
                local[pair] = pair.expected(converted)
        local = {pair: values for pair, values in local.items() if pair in shaped and values.size == shaped[pair].size}
        return SubgraphRun(seen, [pair for pair in pairs if pair in shaped], expected, actual, local)

    def _without_isolated(self, error: RuntimeRefusalError) -> None:
        note = Note(f"The per-layer errors are missing, as the layers do not run one by one: {error.reason}", True)
        if note not in self.notes:
            self.notes.append(note)


def errors_of(pair: TensorPair, run: SubgraphRun, with_histogram: bool) -> TensorErrors:
    expected = run.expected[pair]
    histogram = MergeableHistogram.of(sampled_rows(pair, expected)) if with_histogram else None
    if pair not in run.local:
        return TensorErrors(Error.between(pair.clip(expected), pair.clip(run.actual[pair])), histogram=histogram)
    local = run.local[pair].reshape(expected.shape)
    cumulative, per_layer, max_lsb = _errors(pair, run, local)
    if math.isinf(per_layer.noise):
        # The float operator has no answer for an input that was rounded to zero, so the reference's has to do.
        cumulative, per_layer, max_lsb = _errors(pair, run, np.where(np.isfinite(pair.clip(local)), local, expected))
    return TensorErrors(cumulative, per_layer, max_lsb, histogram)


def _errors(pair: TensorPair, run: SubgraphRun, local: Array) -> tuple[Error, Error, float | None]:
    """The cumulative error, the per-layer error, and NumericVerify's figure in LSB without intended saturation."""
    if pair.storage:
        cumulative, per_layer, max_lsb = stored_errors(run.actual.stored[pair], pair.storage, run.expected[pair], local)
        return Error(*cumulative), Error(*per_layer), max_lsb
    actual = pair.clip(run.actual[pair])
    return Error.between(pair.clip(run.expected[pair]), actual), Error.between(pair.clip(local), actual), None


def sampled_rows(pair: TensorPair, values: Array) -> Array:
    """Evenly spread rows, in the quantized tensor's units."""
    rows = values.reshape(-1, values.shape[-1]) if values.size and values.ndim else values.reshape(-1, 1)
    rows = rows[:: rows.size // _SOME_VALUES | 1]
    return np.array(pair.adjustment.rescale(rows))
