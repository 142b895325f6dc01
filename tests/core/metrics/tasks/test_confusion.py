from collections import Counter

import numpy as np
import pytest

from fqtool.core.metrics.tasks.confusion import Confusion, pair_counts, recalls


def confusion(pairs, clear=None, has_scores=True):
    return Confusion(Counter(pairs), Counter(clear), Counter(), Counter(), ("cat", "dog"), has_scores)


def test_pairs_are_counted_for_negative_and_large_classes():
    first, second = np.array([-1, -1, 0, 2**31 - 1]), np.array([5, 5, -7, -(2**31)])
    assert pair_counts(first, second) == Counter(zip(first.tolist(), second.tolist(), strict=True))


def test_recall_is_the_share_of_a_class_that_is_kept():
    assert recalls(Counter({(0, 0): 3, (0, 1): 1, (2, 1): 2})) == {0: 0.75, 2: 0}


@pytest.mark.parametrize(
    ("kept", "changed", "clear", "lost"),
    [(0, 2, 2, []), (0, 3, 3, ["dog"]), (80, 20, 0, []), (80, 20, 20, ["dog"]), (10, 90, 0, ["dog"])],
)
def test_a_class_is_lost_if_it_changes_beyond_chance(kept, changed, clear, lost):
    found = confusion({(0, 0): 1000, (1, 1): kept, (1, 0): changed}, {(1, 0): clear})
    assert found.lost_classes() == lost


def test_an_invented_class_is_reported_by_number_if_it_has_no_name():
    assert confusion({(0, 0): 1000, (0, 2): 10}, {(0, 2): 10}).lost_classes() == ["2"]
