import numpy as np
import pytest
from hypothesis import given, strategies as st

from fqtool.core.metrics.error import Error
from fqtool.core.metrics.score import Score, is_surely_worse, joined


def losses(**noises):
    return {name: [Error(1, 1.0, float(noise), 0, 0) for noise in each] for name, each in noises.items()}


def test_a_score_has_the_worst_part_and_a_mean_in_which_no_part_leads_by_over_30_db():
    score = Score.of(losses(a=[0.1, 0.1], b=[0.01, 0.01], c=[1e-9, 0]))
    assert (score.worst, score.mean) == pytest.approx((10, (10 + 20 + 40) / 3))


@given(st.lists(st.floats(1e-6, 1), min_size=2, max_size=20), st.data())
def test_losses_join_in_any_grouping(noises, data):
    cut = data.draw(st.integers(0, len(noises)))
    whole = joined(losses(a=noises[cut:]), losses(a=noises[:cut]))
    assert Score.of(whole).worst == pytest.approx(-10 * np.log10(np.mean(noises)))


def test_only_a_consistent_loss_is_surely_worse():
    usual = np.random.default_rng(0).uniform(0.01, 0.02, 20)
    one_bad = np.append(usual[1:], 1.0), np.append(usual[1:], usual[0])
    assert is_surely_worse(losses(a=usual * 1.5), losses(a=usual))
    assert not is_surely_worse(losses(a=usual), losses(a=usual * 1.5))
    assert not is_surely_worse(*(losses(a=each) for each in one_bad))
