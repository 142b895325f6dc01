"""The clock is replaced by one that the progress callback sets, so no test depends on how long anything takes."""

from types import SimpleNamespace

import pytest

from fqtool import BudgetError, InputError
from support.judging import quantized, said, without_record
from support.models import small_cnn
from support.oracle import worst_sqnr


@pytest.fixture
def run(monkeypatch):
    """Quantizes with a time limit that ends at a stage's count."""
    model, net = small_cnn()
    calib, clock = net.samples(48), SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr("fqtool.core.base.time_limit.time", clock)

    def limited(*end, **options):
        def on_progress(stage, done, total):
            clock.now += 100 * ((stage, done) == end)

        done = quantized(model, calib, time_limit=60, on_progress=on_progress, **options)
        return done, worst_sqnr(model, done.model, calib)

    return limited


def test_a_limit_that_is_not_reached_changes_nothing(run):
    (done, _), (model, net) = run(), small_cnn()
    assert (done.model, "--time-limit" in said(done)) == (quantized(model, net.samples(48)).model, False)


def test_time_that_ends_in_calibration_leaves_min_max(run):
    (done, _), (fast, _) = run("Calibrating", 3), run(effort="fast")
    assert (without_record(done.model), done.samples) == (without_record(fast.model), 48)
    assert [note.warning for note in done.notes if "not reproducible" in note.text] == [True]


def test_time_that_ends_between_layers_keeps_those_that_were_fitted(run):
    options = {"mode": "weight-only", "weight_bits": 4}
    (done, partly), (whole, _) = run("Fitting weights", 2, **options), run(**options)
    assert ("not reproducible" in said(done), done.model != whole.model) == (True, True)
    assert partly > run(effort="fast", **options)[1]


def test_a_budget_that_time_cuts_short_says_so(run):
    wanted = run()[1] + 6
    with pytest.raises(BudgetError, match="raise --time-limit"):
        run("Ranking layers", 1, min_sqnr=wanted)


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), "60"])
def test_a_limit_is_a_positive_number(seconds):
    with pytest.raises(InputError, match="--time-limit is"):
        quantized(small_cnn()[0], time_limit=seconds)
