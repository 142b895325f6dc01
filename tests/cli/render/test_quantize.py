from pathlib import Path

from fqtool.cli.render.quantize import show_quantized, show_trials
from fqtool.core.algorithms.budget.criteria import Trial
from fqtool.core.pipeline import Quantized


def trial(**verdict):
    fields = {"to_int16": 0, "to_float": 0, "size": 100, "samples": 11, "sqnr_db": 38.0}
    return Trial(**fields, agreement=None, accuracy_drop=None, met=True, **verdict)


def test_a_trial_that_was_passed_over_is_explained(capsys):
    show_trials([trial(safely=False), trial(safely=True, chosen=True)])
    assert "three standard errors" in capsys.readouterr().out
    show_trials([trial(safely=True, chosen=True)])
    assert "narrowly" not in capsys.readouterr().out


def test_one_sample_is_singular(capsys):
    done = Quantized(b"x", 4, 1, {"int8": 1}, (), {}, (), (), "")
    show_quantized(done, Path("int8.tflite"))
    assert "calibrated on 1 sample\n" in capsys.readouterr().out
