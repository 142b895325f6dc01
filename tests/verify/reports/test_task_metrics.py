import csv
import json
from dataclasses import replace
from math import nan
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt

from fqtool.cli.render.project import show_table
from fqtool.cli.render.verify import show_summary
from fqtool.core.base.notes import Note
from fqtool.core.metrics.tasks.task import Drawing
from fqtool.verify.compare.results import ClassResult
from fqtool.verify.pipeline import verify_models
from fqtool.verify.reports import classes, project_content, tasks
from fqtool.verify.reports.project_content import Figure, ModelResult
from fqtool.verify.reports.report import ProjectReport

AWKWARD = "=<img src=x> | *a* [bold] @b\n\x1b"


def mine(original, quantized, labels):
    return 0.125


@pytest.fixture(scope="module")
def report(cnn):
    found = verify_models(*cnn.pair, cnn.data, labels=[0, 1] * 12, metric=mine)
    return replace(found, notes=(), findings=())


@pytest.fixture
def shown(tmp_path, capsys):
    def text(report, form):
        if form == "terminal":
            (show_table if isinstance(report, ProjectReport) else show_summary)(report)
            return capsys.readouterr().out
        report.save(path := tmp_path / f"report.{form}")
        return path.read_text("utf-8")

    return text


def with_output(report, **fields):
    return replace(report, outputs=(replace(report.outputs[0], **fields),))


def project_of(report, figures=()):
    return ProjectReport(True, (ModelResult("net", True, None, tuple(figures), report),), ())


@pytest.mark.parametrize("form", ["terminal", "md", "html"])
def test_the_task_comes_between_the_verdict_and_the_gates(report, shown, form):
    text = shown(report, form)
    order = ["PASSED", "Classification (scores)", "since it is a softmax", "top-1 agreement", "accuracy", "(float "]
    places = [text.index(each) for each in [*order, "mine", "0.125", "--task overrides", "Measured"]]
    assert places == sorted(places)


def test_programs_get_the_metrics(report, shown):
    report = with_output(report, metrics=report.outputs[0].metrics | {"undefined": nan})
    report = replace(report, gates=(replace(report.gates[0], passed=np.True_),))
    properties = {
        each.get("name"): each.get("value") for each in ElementTree.XML(shown(report, "xml")).iter("property")
    }
    row = next(csv.DictReader(shown(report, "csv").splitlines()))
    metrics = json.loads(shown(report, "json"))["outputs"][0]["metrics"]
    assert (properties["scores:mine"], row["metrics.mine"], row["task"]) == ("0.125", "0.125", "classification")
    assert (metrics["mine"], metrics["undefined"], row["metrics.undefined"]) == (0.125, None, "")


def test_a_declared_task_needs_no_hint(cnn):
    assert tasks.override_hint(verify_models(*cnn.pair, cnn.data, task="classification")) == ""


def test_a_detector_is_one_task_without_its_raw_figures(report, shown):
    boxes = replace(report.outputs[0], name="boxes", task="detection", metrics={}, sqnr_db=-77.7, confusion=())
    scores = replace(boxes, name="scores", metrics={"detections_kept": 0.5, "wrong_samples": 0})
    text = shown(replace(report, outputs=(boxes, scores)), "terminal")
    assert text.splitlines()[1:3] == ["  Detection (boxes, scores) since it is a softmax", "    detections kept 50.0%"]
    assert "77.7" not in text
    assert "Top-1 agreement" not in text


@pytest.mark.parametrize("form", ["terminal", "md", "html", "xml"])
def test_a_pass_with_warnings_says_so(report, shown, form):
    warned = replace(report, notes=(Note("Mind this.", warning=True), Note("By the way.")))
    assert "PASSED with" not in shown(report, form) + shown(project_of(report), form)
    for each in (warned, project_of(warned)):
        text = shown(each, form)
        assert text[text.index("PASSED") :].startswith("PASSED with 1 warning")


def test_many_gates_leave_the_terminal_only_if_they_held(report, shown):
    held = next(gate for gate in report.gates if gate.metric)
    text = shown(replace(report, gates=(*[held] * 11, replace(held, title="Broken", passed=False))), "terminal")
    assert (held.title in text, "Broken" in text, "the 11 gates not shown" in text) == (False, True, True)


def with_classes(report, count, name="c{}"):
    """Each class is picked 9 times. The last changes to the first 4 times, and the first to the last once."""
    last = count - 1
    kept = [8, *[9] * (count - 2), 5]
    results = (ClassResult(n, name.format(n), 9, kept[n] / 9, 9, 1.0, kept[n] / 9) for n in range(count))
    confusion = (*((n, n, kept[n]) for n in range(count)), (0, last, 1), (last, 0, 4))
    return with_output(report, classes=tuple(results), confusion=confusion)


def test_few_classes_get_a_matrix_and_many_a_list(report):
    matrix, _ = classes.tables(with_classes(report, 2).outputs[0])
    assert matrix.rows == [("c0", "8", "1"), ("c1", "4", "5")]
    changes, recalls = classes.tables(with_classes(report, 1000).outputs[0])
    assert changes.rows == [("c999", "c0", "4 of 9"), ("c0", "c999", "1 of 9")]
    assert (len(recalls.rows), recalls.rows[0]) == (1000, ["c999", "9", "55.6%", "9", "100.0%", "55.6%"])


def test_names_of_outputs_classes_and_metrics_stay_text(report, shown):
    report = with_output(with_classes(report, 2, AWKWARD), name=AWKWARD, metrics={AWKWARD: 1.0})
    report = replace(report, worst_samples=tuple(replace(each, output=AWKWARD) for each in report.worst_samples))
    text = {form: shown(report, form) for form in ("terminal", "md", "html", "xml", "csv")}
    assert "\x1b" not in "".join(text.values())
    page = MarkdownIt().enable("table").render(text["md"])
    assert not any(markup in page + text["html"] for markup in ("<img", "<em>"))
    assert "@b" not in text["md"]
    assert "[bold] @b\\n" in text["terminal"]
    assert ElementTree.XML(text["xml"]).find(".//img") is None
    assert not any(cell.startswith("=") for row in csv.reader(text["csv"].splitlines()) for cell in row)


def test_worst_samples_are_drawn_in_order_with_their_figures(report, shown):
    drawings = [Drawing("points", [[0, 1]], [[nan, 1]]), None, Drawing("mask", [[0, 1]], [[1, 1]])]
    worst = [
        replace(report.worst_samples[0], index=9 - n, task_sqnr_db=n + 0.5, metrics={"mask_iou": 0.25}, drawing=each)
        for n, each in enumerate(drawings)
    ]
    report = replace(report, worst_samples=tuple(worst))
    page = shown(report, "html").partition('id="samples"')[2].partition("</section>")[0]
    assert page.index("Sample 9") < page.index("0.5 dB") < page.index("Sample 8") < page.index("Sample 7")
    assert (page.count("<svg"), page.count("mask IoU 0.25")) == (5, 3)
    assert "by task SQNR: 9 (0.5 dB), 8 (1.5 dB), 7 (2.5 dB)" in shown(report, "terminal")


def test_the_project_table_has_the_main_figures(report):
    def rows(*figures):
        return [row[2:] for row in project_content.rows(project_of(report, figures).models[0])]

    sqnr = Figure("sqnr_db", "scores", 30, 28)
    others = Figure("agreement", "scores", 1, 0.9), Figure("lost_classes", "scores", 0, 0), Figure("bytes", None, 9, 9)
    assert rows(sqnr, *others) == [
        ("top-1 agreement of scores", "100.0%", "90.0%", "-10.0%"),
        ("size", "9 B", "9 B", ""),
    ]
    assert rows(sqnr) == [("SQNR of scores", "30.0 dB", "28.0 dB", "-2.0 dB")]
