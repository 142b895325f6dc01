"""The entry point for data: any supported form becomes a stream of validated samples."""

import os
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fqtool.core.base.errors import InputError
from fqtool.core.base.files import PathLike
from fqtool.core.data.fitting.normalise import normaliser
from fqtool.core.data.fitting.quality import SCARCE_BELOW, QualityCheck
from fqtool.core.data.fitting.sample_rates import SampleRateCheck
from fqtool.core.data.fitting.shapes import batch_size, is_part
from fqtool.core.data.fitting.values import convert
from fqtool.core.data.options import DataOptions
from fqtool.core.data.parts import DataPart, find_parts
from fqtool.core.data.selection import Feed, feeds, round_robin, select
from fqtool.core.data.spec import Sample, SampleStream
from fqtool.core.data.stacks import Bundle, Request
from fqtool.core.graph.signatures import EntryPoint

Data = PathLike | NDArray[Any] | Mapping[str, Any] | Iterable[Any] | Callable[[], Any]

_MOST_SKIPPED = 10_000  # Items of a generator, which may be endless, to pass over while some entry still lacks samples.
_IMAGE_THREADS = min(4, os.cpu_count() or 1)


def open_samples(
    data: Data,
    entries: Sequence[EntryPoint],
    *,
    options: DataOptions = DataOptions(),
    metadata: Mapping[str, bytes] = {},
    fewest: int = SCARCE_BELOW,
) -> SampleStream:
    """Samples for a model with these entry points. Fewer than `fewest` get a warning.

    Names and shapes in files and arrays are checked at once; values, images and generators as they are read.
    """
    request = Request(entries, options, labels=getattr(options, "labels", None))  # Only some commands take labels.
    name, parts = find_parts(data, request)
    if (options.columns or options.ignore_columns) and not any(part.is_table for part in parts):
        request.note(f"--columns and --ignore-columns had no effect: {name} is not a table.", warning=True)
    reader = _SampleReader(name, request, metadata, fewest)
    if parts[0].once:
        return SampleStream(name, None, reader.finished(reader.from_generator(parts[0])), request.notes)
    taken, calls, _ = select(parts, request, options.max_samples)
    if not any(taken):
        raise _no_samples(name)
    return SampleStream(name, calls, reader.finished(reader.from_parts(parts, taken)), request.notes)


class _SampleReader:
    def __init__(self, name: str, request: Request, metadata: Mapping[str, bytes], fewest: int) -> None:
        self._name, self._request, self._metadata, self._fewest = name, request, metadata, fewest
        self._saw_scalable = False
        self._pixel_types: defaultdict[tuple[int, int], set[np.dtype[Any]]] = defaultdict(set)  # For each input.
        self._sample_rates = SampleRateCheck(metadata)

    def from_parts(self, parts: Sequence[DataPart], taken: Sequence[Counter[int]]) -> Iterator[Sample]:
        used = [(part, quota) for part, quota in zip(parts, taken, strict=True) if quota]
        prefetched = _prefetch(part for part, _ in used) if used[0][0].image_for is not None else None
        for part, quota in used:
            for bundle in next(prefetched) if prefetched else part.read():
                yield from self._from_bundle(bundle, quota)
                if not +quota:
                    break

    def from_generator(self, part: DataPart) -> Iterator[Sample]:
        most = self._request.options.max_samples or 1 << 62
        quota = Counter({index: most for index, entry in enumerate(self._request.entries) if entry.inputs})
        skipped = 0
        for bundle in part.read():
            before = quota.total()
            yield from self._from_bundle(bundle, quota)
            skipped = skipped + 1 if quota.total() == before else 0
            if skipped == _MOST_SKIPPED:
                self._request.note(f"Stopped reading {self._name} after {skipped} items of which none was needed.")
            if not +quota or skipped == _MOST_SKIPPED:
                return

    def finished(self, samples: Iterator[Sample]) -> Iterator[Sample]:
        """Fill fixed batches, and add warnings about the data at the end."""
        request, options = self._request, self._request.options
        checks = [QualityCheck(entry) for entry in request.entries]
        waiting: list[list[Sample]] = [[] for _ in request.entries]
        any_call = False
        for sample in samples:
            spec, rows = request.entries[sample.entry].inputs[0], waiting[sample.entry]
            if is_part(sample.values[0].shape, spec):
                rows.append(sample)
                if len(rows) < batch_size(spec):
                    continue
                sample = self._joined(rows)
                rows.clear()
            checks[sample.entry].see(sample.values)
            any_call = True
            yield sample
        for entry, rows in zip(request.entries, waiting, strict=True):
            if rows:
                lack = f'a batch of {batch_size(entry.inputs[0])}, which input "{entry.inputs[0].name}" takes'
                if not any_call:
                    raise InputError(f"the {len(rows)} samples of {self._name} do not fill {lack}. Give more.")
                request.note(f"Left out the last {len(rows)} samples of {self._name}: they do not fill {lack}.")
        if not any_call:
            raise _no_samples(self._name)
        for text in (text for check in checks for text in check.warnings(self._name, self._fewest)):
            request.note(text, warning=True)
        if any(len(types) > 1 for types in self._pixel_types.values()):
            text = f"{self._name} mixes 8-bit and deeper images, which one --scale cannot suit. Save them in one depth."
            request.note(text, warning=True)
        if options.resize and not self._pixel_types:
            request.note(f"--resize had no effect: {self._name} holds no image files.", warning=True)
        if (options.normalises or options.bgr) and not self._saw_scalable:
            request.note("--scale, --mean, --std and --bgr had no effect: no input takes real numbers.", warning=True)

    def _from_bundle(self, bundle: Bundle, quota: Counter[int]) -> Iterator[Sample]:
        """As many samples as each entry's quota allows, which they use up."""
        streams = []
        for feed in feeds(bundle, self._request):
            if count := min(feed.cuts[0].pieces, quota[feed.entry]):
                quota[feed.entry] -= count
                streams.append(islice(self._from_feed(feed, bundle.origin), count))
        return round_robin(streams)

    def _from_feed(self, feed: Feed, origin: str) -> Iterator[Sample]:
        inputs, count = self._request.entries[feed.entry].inputs, feed.cuts[0].pieces
        stacks, request = feed.stacks, self._request
        transforms = [normaliser(stack, feed.entry, at, request, self._metadata) for at, stack in enumerate(stacks)]
        self._saw_scalable |= any(transforms)
        for at, stack in enumerate(stacks):
            if stack.pixels:
                self._pixel_types[feed.entry, at].add(stack.dtype)
            if stack.sample_rate:
                self._sample_rates.see(stack.sample_rate, origin, feed.entry, at)
        for row, pieces in enumerate(zip(*(stack.split(count) for stack in stacks), strict=True)):
            where = f"sample {row} of {origin}" if count > 1 else origin
            values = []
            for piece, cut, transform, spec in zip(pieces, feed.cuts, transforms, inputs, strict=True):
                shaped = piece.reshape(cut.shape)
                values.append(convert(transform(shaped) if transform else shaped, spec, where))
            yield Sample(feed.entry, tuple(values))

    def _joined(self, rows: Sequence[Sample]) -> Sample:
        columns = list(zip(*(row.values for row in rows), strict=True))
        if any(len({value.shape for value in column}) > 1 for column in columns):
            advice = "Pad them to one length."
            raise InputError(f"samples of different lengths in {self._name} cannot share a batch. {advice}")
        return Sample(rows[0].entry, tuple(map(np.concatenate, columns)))


def _prefetch(parts: Iterable[DataPart]) -> Iterator[list[Bundle]]:
    """Decode a few images at a time, in order. A photo takes longer to decode than a small model takes to run."""
    from concurrent.futures import Future, ThreadPoolExecutor

    with ThreadPoolExecutor(_IMAGE_THREADS) as pool:
        pending: deque[Future[list[Bundle]]] = deque()
        for part in parts:
            pending.append(pool.submit(list, part.read()))
            if len(pending) > _IMAGE_THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _no_samples(name: str) -> InputError:
    return InputError(f"{name} holds no samples. Give at least one; an iterator that was read before is empty.")
