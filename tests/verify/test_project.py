import csv
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

from fqtool import InputError, verify_project
from fqtool.verify import pipeline
from support.damage import coarsened
from support.paths import ROOT

FORMS = ("json", "html", "md", "csv", "xml")
SETTINGS = """
original = "model.tflite"
data = "eval.npz"
min-sqnr = 12
tensor-min-sqnr = { stem = 11 }

[models.first]
quantized = "first.tflite"
baseline = "first.json"

[models.second]
quantized = "second.tflite"
baseline = "second.json"
min-sqnr = 14
tensor-min-sqnr = { sum = 13 }
"""


@pytest.fixture(autouse=True)
def config(cnn, tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    for name, content in (("model", cnn.model), ("first", cnn.quantized), ("second", cnn.quantized)):
        (tmp_path / f"{name}.tflite").write_bytes(content)
    np.savez(tmp_path / "eval.npz", **cnn.data)
    (tmp_path / "fqtool.toml").write_text(SETTINGS)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "fqtool.toml"


def limits(model):
    return {gate.tensor: gate.limit for gate in model.report.gates if not gate.metric}


def baselines(config):
    return {path.name: path.read_bytes() for path in config.parent.glob("*.json")}


def test_sections_inherit_the_top_level_and_flags_win(config):
    first, second = verify_project(config, update_baseline=True).models
    assert (limits(first), limits(second)) == ({"scores": 12, "stem": 11}, {"scores": 14, "stem": 11, "sum": 13})
    second = verify_project(config, update_baseline=True, min_sqnr=15, tensor_min_sqnr={"sum": 5}).models[1]
    assert limits(second) == {"scores": 15, "stem": 11, "sum": 5}


def test_the_table_has_the_baseline_beside_now(cnn, config, fqtool, monkeypatch):
    summarize, metrics = pipeline.summarize, {"mask_iou": 0.75, "unmeasured": None, "undefined": float("nan")}

    def with_metrics(*arguments):
        results = summarize(*arguments)
        return replace(results, outputs=tuple(replace(each, metrics=dict(metrics)) for each in results.outputs))

    monkeypatch.setattr(pipeline, "summarize", with_metrics)
    assert fqtool("verify", "--update-baseline").returncode == 0
    config.with_name("second.tflite").write_bytes(coarsened(cnn.quantized, "project/weights", by=8))
    metrics["mask_iou"] = 0.5
    table = verify_project(config)
    assert (bool(table), table.models[1].passed) == (False, False)
    figures = {each.metric: (each.baseline, each.now) for each in table.models[1].figures}
    assert list(figures) == [*metrics, "sqnr_db", "bytes"]
    assert (figures["mask_iou"], figures["undefined"]) == ((0.75, 0.5), (None, None))
    assert figures["bytes"] == (len(cnn.quantized), config.with_name("second.tflite").stat().st_size)
    done = fqtool("verify")
    assert (done.returncode, done.stdout.split()[0]) == (1, "FAILED")
    assert "0.75 0.5 -0.25" in " ".join(done.stdout.split())
    assert "second failed: Drift" in fqtool("verify", "--quiet").stderr


def test_an_error_hides_no_other_model_and_names_stay_text(config, fqtool):
    name = "=<b>[bold]|*x*\x1b"
    config.write_text(f'{SETTINGS}\n[models.{json.dumps(name)}]\nquantized = "absent.tflite"'.replace("baseline", "#"))
    done = fqtool("verify", *(f"--report=table.{form}" for form in FORMS))
    assert (done.returncode, "absent.tflite does not exist" in done.stderr) == (2, True)
    assert "2 of 3 models passed, 1 could not be verified" in done.stdout
    shown = name.replace("\x1b", "\\x1b")
    assert shown in done.stdout
    text = {form: config.with_name(f"table.{form}").read_text("utf-8") for form in FORMS}
    assert "\x1b" not in done.stdout + done.stderr + "".join(text.values())
    assert fqtool("verify", "--json").stdout == text["json"]
    models = json.loads(text["json"])["models"]
    assert [(each["name"], each["passed"]) for each in models] == [("first", True), ("second", True), (name, False)]
    assert "=&lt;b&gt;[bold]" in text["html"]
    assert r"| =\<b\>\[bold\]\|\*x\*" in text["md"]
    verdicts = {row["model"]: row["verdict"] for row in csv.DictReader(text["csv"].splitlines())}
    assert verdicts == {"first": "PASSED", "second": "PASSED", f"'{shown}": "ERROR"}
    root = ElementTree.fromstring(text["xml"])
    assert [(suite.get("name"), suite.get("errors")) for suite in root] == [
        ("first", "0"),
        ("second", "0"),
        (shown, "1"),
    ]


@pytest.mark.parametrize(("line", "code"), [("atol = 0", 1), ('labels = "absent.npy"', 2)])
def test_no_baseline_changes_unless_every_model_passes(config, fqtool, line, code):
    verify_project(config, update_baseline=True, max_samples=8)
    before = baselines(config)
    config.write_text(SETTINGS + line)
    done = fqtool("verify", "--update-baseline")
    assert (done.returncode, "No baseline was written" in done.stderr) == (code, True)
    assert baselines(config) == before


def test_a_section_may_have_its_own_report(config):
    config.write_text(f'report = "table.md"\n{SETTINGS}report = "second.md"')
    verify_project(config, update_baseline=True)
    assert "2 of 2 models passed" in config.with_name("table.md").read_text()
    assert "second.tflite against" in config.with_name("second.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("min-sqnr = 20", "lists no models"),
        (SETTINGS.replace("second.json", "first.json"), 'both the baseline of "first" and the baseline of "second"'),
        ('report = "first.json"' + SETTINGS, "both the table and the baseline"),
    ],
)
def test_a_project_that_cannot_be_planned_is_refused(config, text, message):
    config.write_text(text)
    with pytest.raises(InputError, match=message):
        verify_project(config, update_baseline=True)
    assert baselines(config) == {}


def test_without_settings_the_command_asks_for_models(fqtool):
    done = fqtool("verify", "--no-config")
    assert (done.returncode, "no models to verify" in done.stderr) == (2, True)


@pytest.mark.skipif(sys.platform == "win32" or not shutil.which("make"), reason="needs make")
def test_make_gate_takes_the_sections_unless_a_model_is_described(config):
    def recipe(*variables):
        command = ["make", "-nf", ROOT / "Makefile", "gate", f"VENV={sys.prefix}", "-o", f"{sys.prefix}/.installed"]
        return subprocess.run(
            [*command, *variables], env={"PATH": os.environ["PATH"]}, capture_output=True, text=True, check=True
        ).stdout

    assert recipe().split()[-2:] == [f"{sys.prefix}/bin/fqtool", "verify"]
    assert "fqtool quantize" in recipe("MODEL=model.tflite")
    assert "fqtool quantize" in recipe("DATA=eval.npz")
    config.write_text("min-sqnr = 20")
    assert "fqtool quantize" in recipe()
