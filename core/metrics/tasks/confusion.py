"""Counts of which class each model picked, and the figures for each class that follow from them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fqtool.core.base.errors import listing
from fqtool.core.graph.model import Array
from fqtool.core.metrics.tasks.task import Limit, Tally, allowed

Pairs = Counter[tuple[int, int]]
NO_CLASS = -1  # Stands for a label that does not apply.

# A class is lost if more than these shares of it change: outside near ties, or at all.
_CLEAR_CHANGES, _ANY_CHANGES = 0.1, 0.5
_STANDARD_ERRORS = 2.33  # More than elsewhere, since there may be many classes.
_FEWEST_CHANGES = 3
_LOSING_SAMPLES = 0.25  # The same for masks and detections, as a share of the samples that hold the class.


def pair_counts(first: Array, second: Array) -> Pairs:
    codes, counts = np.unique((first.astype(np.int64) << 32) + second + (1 << 31), return_counts=True)
    pairs = zip((codes >> 32).tolist(), ((codes & 0xFFFFFFFF) - (1 << 31)).tolist(), strict=True)
    return Counter(dict(zip(pairs, counts.tolist(), strict=True)))


def totals(pairs: Pairs, side: int = 0) -> Counter[int]:
    found = Counter[int]()
    for pair, count in pairs.items():
        found[pair[side]] += count
    return found


def recalls(pairs: Pairs) -> dict[int, float]:
    """For each class on the first side, the share of it that the second side has too."""
    return {number: pairs[number, number] / count for number, count in totals(pairs).items()}


def _is_beyond(changes: int, count: int, rate: float) -> bool:
    return changes >= _FEWEST_CHANGES and changes > allowed(count, rate, _STANDARD_ERRORS)


def presence_tally(classes: Iterable[tuple[int, int, bool]]) -> Tally:
    """For each class that a model finds in one sample: that model's side, the class, and whether the other loses it.

    Samples are counted, since the pixels or anchors of one object change together.
    """
    return {"presence": Counter(classes)}


def absent_classes(tally: Tally) -> list[int]:
    """Those that one model loses in many of the samples where the other finds them."""
    counts = tally["presence"]
    losses = ((number, n, n + counts[side, number, False]) for (side, number, is_lost), n in counts.items() if is_lost)
    return sorted({number for number, lost, count in losses if _is_beyond(lost, count, _LOSING_SAMPLES)})


def lost_classes_limit(names: Iterable[str]) -> Limit:
    return Limit("lost_classes", 0, False, f"the quantized model loses or invents the classes {listing(names, 4)}")


def _share_equal(pairs: Pairs) -> float:
    return sum(count for (first, second), count in pairs.items() if first == second) / pairs.total()


@dataclass(frozen=True)
class Confusion:
    pairs: Pairs  # The float model's class, and the quantized one's.
    clear: Pairs  # The changes among them that were no near ties.
    float_labels: Pairs  # The label, and the float model's class.
    labels: Pairs  # The label, and the quantized model's class.
    class_names: tuple[str, ...]
    has_scores: bool  # Without, near ties are not known, and every change is in `clear`.

    @property
    def decisions(self) -> int:
        return self.pairs.total()

    @property
    def agreement(self) -> float:
        return _share_equal(self.pairs)

    @property
    def worst_agreement(self) -> float:
        return min(recalls(self.pairs).values())

    def classes(self, in_float: bool = False) -> list[int]:
        """Those that the float model picks or, without `in_float`, that either model or the labels have."""
        others = () if in_float else (*totals(self.pairs, 1), *totals(self.labels))
        return sorted({*totals(self.pairs), *others})

    def name(self, number: int) -> str:
        return self.class_names[number] if 0 <= number < len(self.class_names) else str(number)

    def lost_classes(self, but: int | None = None) -> list[str]:
        """Those of which one model picks many that the other does not."""
        lost: set[int] = set()
        for side in (0, 1):
            clear = totals(self.clear, side) if self.has_scores else Counter()
            for number, count in totals(self.pairs, side).items():
                changes = count - self.pairs[number, number]
                if _is_beyond(clear[number], count, _CLEAR_CHANGES) or _is_beyond(changes, count, _ANY_CHANGES):
                    lost.add(number)
        return [self.name(number) for number in sorted(lost) if number != but]

    def label_metrics(self) -> dict[str, float]:
        if not self.labels:
            return {}
        ours, theirs = _share_equal(self.float_labels), _share_equal(self.labels)
        worst = min(recalls(self.labels).values())
        return {"accuracy": theirs, "float_accuracy": ours, "accuracy_drop": ours - theirs, "worst_recall": worst}
