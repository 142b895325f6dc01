"""The gate of --max-slowdown. The clock is simulated, so no test depends on the machine's speed."""

import itertools
import random

import pytest

from fqtool import InputError, verify_models
from fqtool.core.runtime import timing
from fqtool.core.runtime.program import Runner


@pytest.fixture
def turns(monkeypatch):
    """A quantized model takes 30 ms and a float one 10 ms, but ten times that in most moments."""
    now, order, real = [0.0], [], Runner.repeat
    load = random.Random(0)

    def repeat(runner, sample):
        real(runner, sample)
        order.append(any(tensor.quantization for tensor in runner._graph.tensors()))
        now[0] += (0.03 if order[-1] else 0.01) * load.choice([1, 10, 10])

    monkeypatch.setattr(Runner, "repeat", repeat)
    monkeypatch.setattr(timing, "perf_counter", lambda: now[0])
    return order


@pytest.mark.parametrize(("limit", "passed"), [(3.1, True), (2.9, False)])
def test_the_best_times_of_models_that_take_turns_are_judged(cnn, turns, limit, passed):
    report = verify_models(*cnn.pair, cnn.data, max_slowdown=limit)
    (gate,) = (each for each in report.gates if each.kind == "max-slowdown")
    assert (gate.measured, gate.passed, report.passed) == (3.0, passed, passed)
    assert ("30 ms against 10 ms; would pass with --max-slowdown 3" in gate.detail) != passed
    assert len(list(itertools.groupby(turns))) >= 6


def test_nothing_is_timed_unless_it_is_asked_for(cnn, turns):
    verify_models(*cnn.pair, cnn.data)
    assert turns == []


def test_the_settings_file_takes_it(cnn, turns, tmp_path):
    (tmp_path / "fqtool.toml").write_text("max-slowdown = 2\n")
    assert not verify_models(*cnn.pair, cnn.data, config=tmp_path / "fqtool.toml").passed


@pytest.mark.parametrize("limit", [-1, float("nan"), "fast"])
def test_a_bad_limit_is_refused(cnn, limit):
    with pytest.raises(InputError, match="--max-slowdown"):
        verify_models(*cnn.pair, cnn.data, max_slowdown=limit)
