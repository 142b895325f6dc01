"""Find the layers that cause the most output error, by bisecting the graph so that few runs are needed."""

import heapq
from dataclasses import dataclass

from fqtool.core.base.notes import Progress
from fqtool.verify.diagnosis.replay import Replay, noises

_MOST_LAYERS = 4
_INHERITED_DISCOUNT = 0.75
_MINOR = 0.15  # Of the worst operator's share. Less is not worth a finding.


@dataclass(frozen=True, order=True)
class Segment:
    """The layers from `start` up to `stop`. The noisiest segment sorts first."""

    rank: float
    start: int
    stop: int

    @property
    def noise(self) -> float:
        """The noise that they cause at the outputs, over the signal."""
        return -self.rank


def worst_layers(replay: Replay, on_progress: Progress) -> list[Segment]:
    """Segments of one layer, the worst first."""
    if not replay.pairs:
        return []
    pending, found, runs = [_segment(replay, 0, len(replay.pairs))], list[Segment](), 0
    most_runs = 8 + (1 if replay.is_costly else 3) * len(replay.pairs).bit_length()
    while pending and (not found or (pending[0].noise > _MINOR * min(found).noise and runs < most_runs)):
        segment = heapq.heappop(pending)
        while segment.stop - segment.start > 1:
            middle, runs = (segment.start + segment.stop) // 2, runs + 1
            segment, other = sorted((_segment(replay, segment.start, middle), _segment(replay, middle, segment.stop)))
            heapq.heappush(pending, other)
            on_progress("Tracing the error", runs, None)
        found.append(segment)
    found = sorted([*found, *(segment for segment in pending if segment.stop - segment.start == 1)])
    return [segment for segment in found if segment.noise > _MINOR * found[0].noise][:_MOST_LAYERS]


def _segment(replay: Replay, start: int, stop: int) -> Segment:
    clean, before, after = replay.at(0), replay.at(start), replay.at(stop)
    # A segment's noise counts less where its inputs were already wrong, so that the first fault ranks highest.
    parts = zip(noises(before, after), noises(clean, before), strict=True)
    noise = max(effect * (1 - _INHERITED_DISCOUNT * min(inherited, 1)) for effect, inherited in parts)
    return Segment(-noise, start, stop)
