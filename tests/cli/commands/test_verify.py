import json

import numpy as np
import pytest

from support import damage
from support.models import small_cnn

PAIR = ("verify", "model.tflite", "int8.tflite")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    model, net = small_cnn()
    (tmp_path / ".git").mkdir()
    (tmp_path / "model.tflite").write_bytes(model)
    (tmp_path / "int8.tflite").write_bytes(damage.plain_int8(model, net.samples(64)))
    np.savez(tmp_path / "eval.npz", **net.samples(12))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def limits(done):
    gates = json.loads(done.stdout)["gates"]
    return {(gate["kind"], gate["tensor"]): gate["limit"] for gate in gates if not gate["metric"]}


def test_a_sound_model_passes_and_every_report_is_written(fqtool, project):
    forms = [f"out/report.{suffix}" for suffix in ("json", "html", "md", "csv", "xml")]
    done = fqtool(*PAIR, "--data", "eval.npz", *(part for form in forms for part in ("--report", form)))
    assert (done.returncode, done.stdout.split()[0]) == (0, "PASSED")
    assert "Matched 8 of 8 tensors" in done.stdout
    assert all((project / form).stat().st_size for form in forms)


def test_a_failure_gives_the_figure_the_limit_the_cause_and_the_advice(fqtool, project):
    trap = damage.hot_channel(0)
    (project / "model.tflite").write_bytes(trap.model)
    (project / "int8.tflite").write_bytes(trap.broken)
    np.savez(project / "eval.npz", **trap.data)
    done = fqtool(*PAIR, "--data", "eval.npz")
    assert (done.returncode, done.stdout.split()[0]) == (1, "FAILED")
    for words in ("10.0 dB", "would pass with --min-sqnr", "hidden (FULLY_CONNECTED): uneven-channels", "--keep-float"):
        assert words in done.stdout
    quiet = fqtool(*PAIR, "--data", "eval.npz", "--quiet")
    assert (quiet.returncode, quiet.stdout) == (1, "")
    assert "SQNR of out failed" in quiet.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ("verify", "model.tflite", "absent.tflite", "--data", "eval.npz"),
        ("verify", "model.tflite", "eval.npz", "--data", "eval.npz"),
        ("verify", "model.tflite", "--data", "eval.npz"),
        (*PAIR,),
        (*PAIR, "--data", "model.tflite"),
        (*PAIR, "--data", "eval.npz", "--config", "absent.toml"),
        (*PAIR, "--data", "eval.npz", "--baseline", "report.json"),
    ],
)
def test_bad_input_exits_2_and_spares_the_old_report(fqtool, project, arguments):
    (project / "report.json").write_text("old")
    done = fqtool(*arguments, "--report", "report.json")
    assert (done.returncode, "Traceback" in done.stderr, (project / "report.json").read_text()) == (2, False, "old")


@pytest.mark.parametrize(("name", "table"), [("pyproject.toml", "[tool.fqtool]"), ("fqtool.toml", "")])
def test_settings_are_found_from_a_subfolder_and_flags_win(fqtool, project, monkeypatch, name, table):
    (project / name).write_text(f"""{table}
        data = "eval.npz"
        min-sqnr = 90
        min_agreement = 0.5
        report = ["report.md"]
        tensor-min-sqnr = {{ stem = 12, sum = 13 }}
        output-range = {{ scores = [0, 0.9] }}
    """)
    (project / "inner").mkdir()
    monkeypatch.chdir(project / "inner")
    command = ("verify", "../model.tflite", "../int8.tflite", "--json")
    done = fqtool(*command)
    assert (done.returncode, name in done.stderr, (project / "report.md").exists()) == (1, True, True)
    assert json.loads(done.stdout)["outputs"][0]["output_range"] == [0, 0.9]
    assert limits(fqtool(*command, "--min_sqnr", "15", "--tensor-min-sqnr", "sum=14")) == {
        ("min-sqnr", "scores"): 15,
        ("min-agreement", "scores"): 0.5,
        ("tensor-min-sqnr", "stem"): 12,
        ("tensor-min-sqnr", "sum"): 14,
    }
    assert limits(fqtool(*command, "--no-config", "--data", "../eval.npz")) == {}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("min-snr = 3", 'Did you mean "min-sqnr"'),
        ('min-sqnr = "high"', "Expected `float`"),
        ("output-range = { scores = 1 }", "Expected `array`"),
        ("min-sqnr = nan", 'fqtool.toml: "min-sqnr" is not a finite'),
        ("version = 2", "Upgrade"),
        ("min-sqnr =", "fqtool.toml"),
    ],
)
def test_mistakes_in_the_settings_are_named(fqtool, project, text, message):
    (project / "fqtool.toml").write_text(text)
    done = fqtool(*PAIR, "--data", "eval.npz")
    assert (done.returncode, message in done.stderr) == (2, True)


def test_a_pyproject_without_our_table_is_left_alone(fqtool, project):
    (project / "pyproject.toml").write_text('[project]\ndependencies = ["fqtool"]')
    assert fqtool(*PAIR, "--data", "eval.npz").returncode == 0
