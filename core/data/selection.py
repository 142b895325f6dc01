"""Count the samples of each part without reading them, and choose which to use."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice, repeat
from typing import NamedTuple, TypeVar

from fqtool.core.data.fitting.names import assign
from fqtool.core.data.fitting.shapes import Cut, batch_size, cut_together, is_part
from fqtool.core.data.parts import DataPart
from fqtool.core.data.stacks import Bundle, Request, Stack

T = TypeVar("T")


class Feed(NamedTuple):
    """What one bundle gives to one entry."""

    entry: int
    stacks: list[Stack]
    cuts: list[Cut]


class Selection(NamedTuple):
    taken: list[Counter[int]]  # For each part, how many of its first samples each entry gets.
    calls: int  # Fewer than the samples where the batch is fixed above 1.
    batches: set[int]  # The sizes of the samples that are batches themselves.


def feeds(bundle: Bundle, request: Request) -> list[Feed]:
    found = []
    for index, stacks in assign(bundle, request).items():
        shapes, inputs = [stack.shape for stack in stacks], request.entries[index].inputs
        if any(shape[:1] != (0,) for shape in shapes):
            found.append(Feed(index, stacks, cut_together(bundle.origin, shapes, inputs, bundle.one_call)))
    return found


def select(parts: Sequence[DataPart], request: Request, most: int | None) -> Selection:
    """All samples, or the first `most` for each entry, drawn round-robin from the subfolders to cover every class."""
    per_call: dict[tuple[int, int], int] = {}
    batches: set[int] = set()

    @cache
    def held(at: int) -> Counter[int]:
        if (entry := parts[at].image_for) is not None:
            spec = request.entries[entry].inputs[0]
            per_call[at, entry] = batch_size(spec) if len(spec.shape) == 4 else 1
            return Counter([entry])
        counts: Counter[int] = Counter()
        for bundle in parts[at].read():
            for feed in feeds(bundle, request):
                spec, cut = request.entries[feed.entry].inputs[0], feed.cuts[0]
                counts[feed.entry] += cut.pieces
                batches.update(length for length in cut.shape[:1] if length > 1)
                per_call[at, feed.entry] = batch_size(spec) if is_part(cut.shape, spec) else 1
        return counts

    if most is None:
        taken = [held(at) for at in range(len(parts))]
    else:
        taken = [Counter() for _ in parts]
        for entry in range(len(request.entries)):
            for at, count in spread(parts, lambda at: held(at)[entry], most).items():  # noqa: B023
                taken[at][entry] = count
    rows: Counter[tuple[int, int]] = Counter()
    for at, counts in enumerate(taken):
        for entry, count in counts.items():
            rows[entry, per_call[at, entry]] += count
    return Selection(taken, sum(count // size for (_, size), count in rows.items()), batches)


def spread(parts: Sequence[DataPart], held: Callable[[int], int], most: int) -> Counter[int]:
    """How many samples to take from each part. `held` is asked about no more parts than are needed."""
    groups: dict[str, list[int]] = {}
    for at, part in enumerate(parts):
        groups.setdefault(part.group, []).append(at)
    owners = ((owner for at in group for owner in repeat(at, held(at))) for group in groups.values())
    return Counter(islice(round_robin(owners), most))


def round_robin(iterables: Iterable[Iterable[T]]) -> Iterator[T]:
    """Yield one item from each iterable in rotation, until all are exhausted."""
    live = deque(map(iter, iterables))
    while live:
        for item in (source := live.popleft()):
            live.append(source)
            yield item
            break
