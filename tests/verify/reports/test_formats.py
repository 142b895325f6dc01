import csv
import json
import os
import re
import subprocess
from dataclasses import replace
from html import unescape
from xml.etree import ElementTree

import pytest

from fqtool.verify.pipeline import verify_models
from support import damage
from support.paths import ROOT

AWKWARD = '=</script><img src=x onerror="document.title=1"> | *a* @b {{ 7 * 7 }}\n\x1b'


@pytest.fixture(scope="module")
def failed():
    """A failing report whose culprit and output have names that mean something in every form."""
    trap = damage.boxes_and_scores(0)

    def rename(tensors):
        tensors["scores"].name, tensors["joined"].name = AWKWARD, AWKWARD + "!"

    model = damage.edited(trap.model, rename)
    return verify_models(model, damage.plain_int8(model, trap.calib), trap.data, tolerance=255)


def written(report, path):
    report.save(path)
    return path.read_text("utf-8")


def closed(schema):
    """Forbids keys that the schema does not describe, so that it cannot fall behind."""
    if not isinstance(schema, dict):
        return schema
    extra = {"additionalProperties": False} if "required" in schema else {}
    return {key: closed(value) for key, value in schema.items()} | extra


def test_json_follows_the_published_schema(failed, cnn, tmp_path):
    jsonschema = pytest.importorskip("jsonschema")
    schema = closed(json.loads((ROOT / "docs" / "report.schema.json").read_text()))
    captured = {"scores": cnn.data["image"][:, 0, 0, :5, 0]}
    full = verify_models(*cnn.pair, cnn.data, labels=[0] * 24, output_range="scores=:0.5", device_outputs=captured)
    for report in (failed, full):
        fields = json.loads(written(report, tmp_path / "report.json"))
        jsonschema.validate(fields, schema)
        assert fields == report.to_dict()


def test_csv_has_a_row_for_everything_and_no_formulas(failed, tmp_path):
    rows = list(csv.DictReader(written(failed, tmp_path / "report.CSV").splitlines()))
    assert [row["kind"] for row in rows] == ["output", "slice", "slice", *["tensor"] * len(failed.tensors)]
    assert [float(row["sqnr_db"]) for row in rows[3:]] == [tensor.sqnr_db for tensor in failed.tensors]
    assert rows[0]["name"].startswith("'=</script>")


def test_junit_has_a_case_for_each_gate(failed, tmp_path):
    (suite,) = ElementTree.fromstring(written(failed, tmp_path / "report.xml").encode())
    cases = suite.findall("testcase")
    assert [case.find("failure") is None for case in cases] == [gate.passed for gate in failed.gates]
    assert (suite.get("tests"), suite.get("failures"), cases[-1].get("name")) == ("7", "3", "Per-layer errors")
    assert "shared-scale" in suite.find("testcase/failure").text


def test_markdown_leads_with_the_failure_and_keeps_names_as_text(failed, tmp_path):
    from markdown_it import MarkdownIt

    text = written(failed, tmp_path / "report.md")
    page = MarkdownIt().enable("table").render(text)
    assert text.startswith("## fqtool verify: FAILED")
    assert re.findall("<td>(ok|FAIL)</td>", page) == ["FAIL"] * 3 + ["ok"] * 4
    assert "<img" not in page
    assert "<em>" not in page
    assert "<code>--keep-float" in page


def in_chromium(report, tmp_path, steps):
    """What `steps`, the body of a function, returns when it runs in the report's page."""
    probe = f"""<script>
      const names = () => [...document.querySelectorAll("#tensors td.name")].map((cell) => cell.textContent);
      const press = (title) => [...document.querySelectorAll("th button")].find((b) => b.textContent === title).click();
      const type = (text) => {{ search.value = text; search.dispatchEvent(new Event("input")); }};
      document.body.appendChild(document.createElement("output")).textContent = JSON.stringify((() => {{ {steps} }})());
    </script></body>"""
    page = tmp_path / "report.html"
    page.write_text(written(report, page).replace("</body>", probe), "utf-8")
    command = ["chromium", "--headless", f"--user-data-dir={tmp_path}/profile", "--dump-dom", "--no-first-run"]
    command += ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")  # Chromium refuses to start its sandbox as root.
    dom = subprocess.run([*command, page.as_uri()], capture_output=True, check=True, timeout=120).stdout.decode()
    return json.loads(unescape(re.search("<output>(.*)</output>", dom)[1]))


def test_html_needs_no_network_and_no_script_for_the_verdict(failed, tmp_path):
    page = written(failed, tmp_path / "report.html")
    assert not re.search(r"https?://|<link|<img|@import|url\(", page)
    assert page.index("FAILED</h1>") < page.index("shared-scale") < page.index("<script")
    assert page.count("</script>") == 2


@pytest.mark.chromium
def test_html_sorts_searches_and_draws(failed, tmp_path):
    steps = """
      const seen = {first: names(), chosen: document.getElementById("chosen").textContent};
      seen.images = document.images.length;
      seen.drawn = ["#plot .cumulative", "#plot .per-layer", "#plot .finding", "#histogram .range",
                    "#histogram .values"]
        .map((selector) => document.querySelector(selector).getBBox().width > 0);
      seen.sparklines = document.querySelectorAll("#tensors .range").length;
      press("Per-layer dB"); seen.worst = names()[0];
      press("Per-layer dB"); seen.best = names()[0];
      type("logistic INT8"); seen.found = names().length;
      type("boxes"); document.querySelector("#tensors td").click();
      return {...seen, clicked: document.getElementById("chosen").textContent};
    """
    seen, by_error = in_chromium(failed, tmp_path, steps), sorted(failed.tensors, key=lambda each: each.local_sqnr_db)
    assert seen["first"] == [tensor.name for tensor in failed.tensors]
    assert seen["chosen"] == seen["worst"] == by_error[0].name == f"{AWKWARD}/int8"
    assert {tensor.name: tensor.local_sqnr_db for tensor in failed.tensors}[seen["best"]] == 200
    assert (seen["images"], seen["drawn"], seen["sparklines"]) == (0, [True] * 5, len(failed.tensors))
    assert seen["found"] == 2
    assert seen["clicked"].startswith("boxes")


@pytest.mark.chromium
def test_html_builds_only_the_rows_in_reach_of_thousands(failed, tmp_path):
    many = tuple(replace(failed.tensors[n % 5], name=f"layer{n}") for n in range(2000))
    steps = """
      const seen = [document.querySelectorAll("*").length, names().length];
      scroller.scrollTop = 1e6; scroller.dispatchEvent(new Event("scroll")); seen.push(names().length);
      type("layer1999"); return [...seen, names()];
    """
    nodes, *rest = in_chromium(replace(failed, tensors=many), tmp_path, steps)
    assert nodes < 2000
    assert rest == [100, 200, ["layer1999"]]
