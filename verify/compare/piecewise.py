"""Compare the tensors of large models a few operators at a time, so that memory does not grow with the model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from fqtool.core.data.spec import Sample
from fqtool.core.graph.model import Tensor
from fqtool.core.graph.pages import release_heap
from fqtool.core.runtime.pieces import PiecewiseRun, batch_size, pieces
from fqtool.core.runtime.program import Runner
from fqtool.core.runtime.workers import ordered_map
from fqtool.verify.compare.paired_run import PairedRunner, SubgraphRun
from fqtool.verify.compare.pairs import TensorPair
from fqtool.verify.compare.rewiring import IsolatedLayers

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class _Piece:
    pairs: list[TensorPair]  # Those that it computes,
    earlier: list[TensorPair]  # and those from before it that their operators read.
    isolated: IsolatedLayers | None
    reference: list[Tensor]
    quantized: list[Tensor]


def piecewise_runs(
    paired: PairedRunner,
    samples: Sequence[Sample],
    take: Callable[[int, SubgraphRun], _Result],
    *,
    workers: int = 1,
    with_isolated: bool = True,
    on_piece: Callable[[int, int], None] = lambda done, total: None,
) -> Iterator[_Result]:
    """`take(sample number, run)` for each piece and each sample. Any one pair gets its samples in order."""
    size, batches = batch_size(paired.pairing.reference.graph), []
    for entry in dict.fromkeys(sample.entry for sample in samples):
        own = [number for number, sample in enumerate(samples) if sample.entry == entry]
        plan = list(_plan(paired, entry, with_isolated))
        batches += [(plan, {n: samples[n] for n in own[start : start + size]}) for start in range(0, len(own), size)]
    done, total = 0, sum(len(plan) for plan, _ in batches)
    for plan, batch in batches:
        runs = _Runs(paired, plan, batch)
        for piece in plan:
            yield from runs.compare(piece, take, workers)
            release_heap()
            on_piece(done := done + 1, total)


def _plan(paired: PairedRunner, entry: int, with_isolated: bool) -> Iterator[_Piece]:
    pairing = paired.pairing
    number = pairing.calls[entry].reference_subgraph
    for tensors in map(set, pieces(pairing.reference.graph.subgraphs[number])):
        pairs = [pair for pair in pairing.by_subgraph[number] if pair.reference in tensors]
        isolated = paired.isolated_layers({number: pairs}) if with_isolated else None
        read = [*(isolated.feeds if isolated else ()), *(pair.parent for pair in pairs if pair.parent)]
        earlier = [pair for pair in dict.fromkeys(read) if pair.reference not in tensors]
        reference = [*(pair.reference for pair in (*pairs, *earlier)), *(t for t in paired.read if t in tensors)]
        quantized = [pair.tensor for pair in (*pairs, *earlier)]
        yield _Piece(pairs, earlier, isolated, list(dict.fromkeys(reference)), quantized)


class _Runs:
    """One batch of samples on its way through both models."""

    def __init__(self, paired: PairedRunner, plan: list[_Piece], batch: dict[int, Sample]) -> None:
        self._paired, self._numbers, pairing = paired, list(batch), paired.pairing
        call = pairing.calls[batch[self._numbers[0]].entry]
        self._subgraph = call.reference_subgraph
        inputs, watched = [each.values for each in batch.values()], [t for each in plan for t in each.reference]
        self._reference = PiecewiseRun(pairing.reference.graph, self._subgraph, inputs, paired.host, watched)
        inputs, watched = [call.translate(s).values for s in batch.values()], [t for p in plan for t in p.quantized]
        self._quantized = PiecewiseRun(pairing.quantized.graph, call.subgraph, inputs, paired.runtime, watched)

    def compare(self, piece: _Piece, take: Callable[[int, SubgraphRun], _Result], workers: int) -> Iterator[_Result]:
        reference, quantized = self._reference.next(piece.reference), self._quantized.next(piece.quantized)
        isolated = piece.isolated.program() if piece.isolated else None

        def start() -> list[Runner | None]:
            return [reference.start(), quantized.start(), self._paired.start_isolated(isolated)]

        def work(runners: list[Runner | None], place: int) -> _Result:
            seen, stored = reference.run(runners[0], place), quantized.run(runners[1], place)
            layers = (piece.isolated, runners[2]) if piece.isolated and runners[2] else None
            run = self._paired.compare(self._subgraph, piece.pairs, seen, stored, layers, piece.earlier)
            return take(self._numbers[place], run)

        return ordered_map(start, work, range(len(self._numbers)), workers)
