import numpy as np

from support.models import Net
from support.oracle import interpret
from support.pruned import pruned_layer


def test_says_what_it_saved_and_that_nothing_changed(fqtool, tmp_path):
    model, samples = pruned_layer("conv")
    (tmp_path / "in.tflite").write_bytes(model)
    np.savez(tmp_path / "data.npz", **samples)
    done = fqtool("sparsify", tmp_path / "in.tflite", "-o", tmp_path / "out.tflite", "--data", tmp_path / "data.npz")
    assert done.returncode == 0
    assert f"{(tmp_path / 'out.tflite').stat().st_size:,} bytes" in done.stdout
    assert "single values, DENSIFY" in done.stdout
    assert "Output y: unchanged" in done.stdout
    np.testing.assert_array_equal(interpret(tmp_path / "out.tflite", samples)["y"], interpret(model, samples)["y"])


def test_reports_the_cost_of_pruning_and_keeps_names_as_text(fqtool, tmp_path):
    net = Net()
    (tmp_path / "in.tflite").write_bytes(net.model(net.dense(net.input("x", 1, 64), 10, name="[red]\x1b[2J")))
    np.savez(tmp_path / "data.npz", **net.samples())
    arguments = ("-o", tmp_path / "out.tflite", "--prune", 0.8, "--data", tmp_path / "data.npz")
    shown = fqtool("sparsify", tmp_path / "in.tflite", *arguments).stdout
    assert "SQNR" in shown
    assert "top-1 agreement" in shown
    assert "[red]\\x1b[2J/weights" in shown
    assert "\x1b" not in shown
