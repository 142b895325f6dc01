import json

import pytest

from fqtool import quantize
from support.models import Net, small_cnn


@pytest.fixture
def model(tmp_path):
    source, net = small_cnn()
    quantize(source, tmp_path / "int8.tflite", calib=net.samples(8), fully_quantize=True, target="micro")
    return tmp_path / "int8.tflite"


def test_summary_has_every_section(fqtool, model):
    done = fqtool("inspect", model)
    assert done.returncode == 0
    for words in ("image", "[1, 8, 8, 3]", "0.00390625", "serving_default", "CONV_2D", "int8 constants", "per channel"):
        assert words in done.stdout
    assert "pooled" not in done.stdout
    assert "pooled" in fqtool("inspect", model, "--tensors").stdout


def test_json(fqtool, model):
    found = json.loads(fqtool("inspect", model, "--json", "--target", "micro").stdout)
    assert (found["schema"], found["file_bytes"]) == (1, model.stat().st_size)
    assert (found["outputs"][0]["scale"], found["outputs"][0]["zero_point"]) == (1 / 256, -128)
    assert found["target"].items() >= {"name": "micro", "runs": True, "obstacles": [], "cautions": []}.items()
    assert found["macs"] == 8 * 8 * 16 * (27 + 9 + 16) + 16 * 5
    assert 3 * 8 * 8 * 16 < found["target"]["arena_bytes"] <= found["target"]["arena_needed_bytes"]


def test_memory_limits_fail_the_command(fqtool, model):
    arena = json.loads(fqtool("inspect", model, "--json", "--target", "micro").stdout)["target"]["arena_bytes"]
    for flag, size in (("--max-ram", arena), ("--max-flash", model.stat().st_size)):
        fits, exceeds = (fqtool("inspect", model, flag, limit) for limit in (size, size - 1))
        assert (fits.returncode, exceeds.returncode) == (0, 1)
        assert f"{size:,} bytes, and {flag} is {size - 1:,}" in exceeds.stdout


@pytest.mark.parametrize("size", ["262144", "262,144", "262_144", "0x40000", "256K", "256 kB", "256KiB", "0.25M"])
def test_sizes_as_people_write_them(fqtool, model, size):
    (limit,) = json.loads(fqtool("inspect", model, "--max-flash", size, "--json").stdout)["limits"]
    assert (limit["kind"], limit["limit"], limit["passed"]) == ("max-flash", 262144, True)


@pytest.mark.parametrize("size", ["", "-1", "lots", "1,5M", "1e9", "256.000", "2.5"])
def test_what_is_no_size(fqtool, model, size):
    done = fqtool("inspect", model, f"--max-ram={size}")
    assert (done.returncode, "--max-ram" in done.stderr) == (2, True)


def test_obstacle_comes_first_and_fails_the_command(fqtool, tmp_path):
    net = Net()
    (tmp_path / "gelu.tflite").write_bytes(net.model(net.op("GELU", [net.input("x", 1, 4)], name="smooth")))
    done = fqtool("inspect", tmp_path / "gelu.tflite", "--target", "MICRO")
    assert done.returncode == 1
    assert done.stdout.startswith("FAILED")
    assert 'GELU "smooth": micro does not have this operator' in done.stdout
    assert fqtool("inspect", tmp_path / "gelu.tflite", "--target", "litert").stdout.startswith("OK")


def test_names_stay_text(fqtool, tmp_path):
    net = Net()
    (tmp_path / "odd.tflite").write_bytes(net.model(net.op("GELU", [net.input("[bold]x", 1, 4)], name="\x1b[2J\udcff")))
    shown = fqtool("inspect", tmp_path / "odd.tflite", "--target", "micro").stdout
    assert "[bold]x" in shown
    assert "\x1b" not in shown
    assert json.loads(fqtool("inspect", tmp_path / "odd.tflite", "--json").stdout)["inputs"][0]["name"] == "[bold]x"


def test_file_that_is_no_model(fqtool, tmp_path):
    (tmp_path / "notes.txt").write_text("hello, world")
    done = fqtool("inspect", tmp_path / "notes.txt")
    assert (done.returncode, done.stdout) == (2, "")
    assert "notes.txt is not a TFLite model" in done.stderr
