"""Find the operators that cost the outputs most, by halving the graph, so that few runs are needed."""

import heapq
from dataclasses import dataclass

from fqtool.core.base.notes import Progress
from fqtool.verify.diagnosis.replay import Replay, noises

_MOST_CULPRITS = 4
_EXCUSE = 0.75
_MINOR = 0.15  # Of the worst operator's share. Less is not worth a finding.


@dataclass(frozen=True, order=True)
class Span:
    """The steps from `start` up to `stop`. The most to blame sorts first."""

    rank: float
    start: int
    stop: int

    @property
    def blame(self) -> float:
        """The noise that they cause at the outputs, over the signal."""
        return -self.rank


def culprits(replay: Replay, on_progress: Progress) -> list[Span]:
    """Single steps, the worst first."""
    if not replay.steps:
        return []
    pending, found, runs = [_span(replay, 0, len(replay.steps))], list[Span](), 0
    most_runs = 8 + 3 * len(replay.steps).bit_length()
    while pending and (not found or (pending[0].blame > _MINOR * min(found).blame and runs < most_runs)):
        span = heapq.heappop(pending)
        while span.stop - span.start > 1:
            middle, runs = (span.start + span.stop) // 2, runs + 1
            span, other = sorted((_span(replay, span.start, middle), _span(replay, middle, span.stop)))
            heapq.heappush(pending, other)
            on_progress("Tracing the damage", runs, None)
        found.append(span)
    found = sorted([*found, *(span for span in pending if span.stop - span.start == 1)])
    return [span for span in found if span.blame > _MINOR * found[0].blame][:_MOST_CULPRITS]


def _span(replay: Replay, start: int, stop: int) -> Span:
    clean, before, after = replay.at(0), replay.at(start), replay.at(stop)
    # A step that only stirs up values that were already ruined is less to blame than the one that ruined them.
    parts = zip(noises(before, after), noises(clean, before), strict=True)
    return Span(-max(effect * (1 - _EXCUSE * min(ruin, 1)) for effect, ruin in parts), start, stop)
