import numpy as np
import pytest

import fqtool
from fqtool.core.base.choices import Kernels
from fqtool.core.base.errors import InputError
from fqtool.verify.compare.results import DeviceResult
from fqtool.verify.pipeline import verify_models
from support.judging import said
from support.models import Net
from support.operator_cases import run
from support.oracle import interpret


@pytest.fixture(scope="module")
def device(cnn):
    """An integer model, its real outputs, and those as it stores them."""
    quantized = fqtool.quantize(cnn.model, calib=cnn.calib, fully_quantize=True).model
    real = interpret(quantized, cnn.data)["scores"]
    return quantized, real, np.round(real * 256 - 128).astype(np.int8)


def test_a_faithful_device_gives_the_same_figures_in_every_form(cnn, device, tmp_path, on_litert):
    quantized, real, stored = device
    np.save(tmp_path / "raw.npy", stored[:, 0])
    np.savez(tmp_path / "named.npz", scores=stored.astype(np.int64))
    stored.tofile(tmp_path / "bytes.bin")
    real.astype("<f4").tofile(tmp_path / "floats.bin")
    np.savetxt(tmp_path / "stored.csv", stored[:, 0], "%d", ",")
    np.savetxt(tmp_path / "real.csv", real[:, 0], "%.4f", ";", header="a;b;c;d;e", comments="")
    np.savetxt(tmp_path / "column.log", stored.ravel(), "%.1f")
    np.savetxt(tmp_path / "counted.csv", np.c_[:24, stored[:, 0]], "%d", ",", header="index,a,b,c,d,e", comments="")
    files = list(tmp_path.iterdir())
    for folder in (folders := [tmp_path / each for each in ("stored", "real", "arrays")]):
        folder.mkdir()
    for number, row in enumerate(stored):
        row.tofile(tmp_path / "stored" / f"out{number}.bin")
        real[number].tofile(tmp_path / "real" / f"out{number}.bin")
        np.save(tmp_path / "arrays" / f"{number}.npy", row[0])
    on_host = verify_models(cnn.model, quantized, cnn.data).outputs[0].sqnr_db
    for captured in (*files, *folders, {"scores": real}, {"scores": stored.astype(np.float32)}):
        report = verify_models(cnn.model, quantized, cnn.data, device_outputs=captured, max_device_lsb=0)
        assert report.outputs[0].device == DeviceResult("xnnpack", 120, 0, 0)
        assert report.outputs[0].sqnr_db == pytest.approx(on_host, abs=1)
        assert report.outputs[0].device_to_host_sqnr_db > 40
        assert (report.passed, report.findings) == (True, ())


def test_raw_bytes_that_were_cut_short_are_refused(cnn, device, tmp_path):
    (tmp_path / "bytes.bin").write_bytes(device[2].tobytes()[:-1])
    with pytest.raises(InputError, match=r"119 bytes.*5 for each sample"):
        verify_models(cnn.model, device[0], cnn.data, device_outputs=tmp_path / "bytes.bin")


def test_four_times_too_many_rows_are_not_taken_for_floats(cnn, device, tmp_path):
    device[2].tofile(tmp_path / "bytes.bin")
    with pytest.raises(InputError, match=r"24 rows.*more"):
        verify_models(cnn.model, device[0], cnn.data, max_samples=6, device_outputs=tmp_path / "bytes.bin")


def test_a_line_that_is_not_numbers_is_quoted(cnn, device, tmp_path):
    (tmp_path / "serial.log").write_text("".join(f"{row.tolist()}\n" for row in device[2][:, 0]))
    with pytest.raises(InputError, match=r'Line 1 has "\[-?\d+"'):
        verify_models(cnn.model, device[0], cnn.data, device_outputs=tmp_path / "serial.log")


def test_outputs_that_the_gate_does_not_cover_are_named(on_litert):
    net = Net()
    x = net.input("x", 1, 6)
    model, data = (
        net.model(net.dense(x, 3, name="a"), net.op("SIN", [x], name="b"), net.dense(x, 2, name="c")),
        net.samples(),
    )
    quantized = fqtool.quantize(model, calib=net.samples(200), effort="fast").model
    captured = {name: values for name, values in interpret(quantized, data).items() if name != "c"}
    report = verify_models(model, quantized, data, device_outputs=captured, max_device_lsb=0)
    assert 'does not cover "b"' in said(report)
    assert 'no capture of "c"' in said(report)


def test_a_faulty_device_fails_and_no_layer_is_blamed(cnn, device):
    quantized, _, stored = device
    report = verify_models(cnn.model, quantized, cnn.data, device_outputs={"scores": stored // 2})
    assert not report.passed
    assert [finding.cause for finding in report.findings] == ["device-mismatch"]
    assert report.outputs[0].host_sqnr_db > 30


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {"score": x}, 'Did you mean "scores"'),
        (lambda x: {"scores": x[:5]}, "5 rows.*fewer"),
        (lambda x: {"scores": np.concatenate([x, x])}, "48 rows.*more"),
        (lambda x: {"scores": x[..., :2]}, "one sample gives"),
        (lambda x: {"scores": x.view(np.uint8)}, "uint8.*int8"),
        (lambda x: {"scores": x.view(np.uint8).astype(float)}, "signed numbers"),
        (lambda x: {}, "no arrays"),
    ],
)
def test_a_capture_that_does_not_fit_is_refused(cnn, device, change, message):
    with pytest.raises(InputError, match=message):
        verify_models(cnn.model, device[0], cnn.data, device_outputs=change(device[2]))


@pytest.mark.parametrize("output_type", ["int8", "float32"])
def test_differences_are_counted_in_lsb_and_gated(cnn, output_type, on_litert):
    quantized = fqtool.quantize(cnn.model, calib=cnn.calib, fully_quantize=True, output_type=output_type).model
    real = interpret(quantized, cnn.data)["scores"]
    real[3, 0, 1] += 3 / 256
    real[7:9, 0, 2] += 1 / 256
    held, failed = (
        verify_models(cnn.model, quantized, cnn.data, device_outputs={"scores": real}, max_device_lsb=limit)
        for limit in (3, 2)
    )
    assert held.passed
    assert held.outputs[0].device == DeviceResult("xnnpack", 120, 3, 3)
    (gate,) = (each for each in failed.gates if not each.passed)
    assert gate.detail == "3 of 120 values differ; would pass with --max-device-lsb 3"
    assert [(each.cause, each.severity) for each in failed.findings] == [("device-mismatch", "error")]


def test_a_value_that_is_not_finite_fails(cnn, device):
    real = device[1].copy()
    real[0, 0, 0] = np.nan
    report = verify_models(cnn.model, device[0], cnn.data, device_outputs={"scores": real}, max_device_lsb=1000)
    assert "max-device-lsb" in [gate.kind for gate in report.gates if not gate.passed]


def test_the_gate_needs_a_capture_with_quantization_steps(cnn):
    with pytest.raises(InputError, match="Add --device-outputs"):
        verify_models(*cnn.pair, cnn.data, max_device_lsb=0)
    report = verify_models(
        cnn.model, cnn.model, cnn.data, device_outputs=interpret(cnn.model, cnn.data), max_device_lsb=9
    )
    assert "no captured output has" in next(gate.detail for gate in report.gates if not gate.passed)


@pytest.mark.micro
def test_a_board_that_runs_micro_is_exact_with_no_flag(cnn, device):
    data = {"image": cnn.calib["image"][::-1] * 0.9}
    options = {"device_outputs": {"scores": run(device[0], data, Kernels.MICRO)[0]}, "max_device_lsb": 0}
    assert verify_models(cnn.model, device[0], data, **options).outputs[0].device == DeviceResult("micro", 640, 0, 0)
    assert not verify_models(cnn.model, device[0], data, kernels="xnnpack", **options).passed


@pytest.fixture
def two_outputs(on_litert):
    """The second has whole real values that its stored ones could be taken for."""
    net = Net()
    x = net.input("x", 1, 6)
    level = net.dense(x, 1, weights=net.random(1, 6, spread=60), name="level")
    model, data = net.model(net.dense(x, 3, name="pose"), level), net.samples(16)
    quantized = fqtool.quantize(model, calib=net.samples(200), fully_quantize=True, effort="fast").model
    real, found = interpret(quantized, data), fqtool.inspect_model(quantized).outputs
    stored = [np.rint(real[each.name][:, 0] / each.scale + each.zero_point).astype(np.int8) for each in found]

    def differing(captured):
        report = verify_models(model, quantized, data, device_outputs=captured)
        return [each.device and each.device.differing for each in report.outputs]

    return differing, real, stored


def test_several_outputs_go_in_turn_or_by_name(two_outputs, tmp_path):
    differing, _, (pose, level) = two_outputs
    np.c_[pose, level].tofile(tmp_path / "turn.bin")
    np.savetxt(tmp_path / "turn.csv", np.c_[pose, level], "%d", ",")
    np.savetxt(
        tmp_path / "named.csv", np.c_[level, pose[:, ::-1]], "%d", ",", header="level,pose_2,pose_1,pose_0", comments=""
    )
    (tmp_path / "each").mkdir()
    pose.tofile(tmp_path / "each" / "pose.bin"), level.tofile(tmp_path / "each" / "level.bin")
    assert [differing(path) for path in tmp_path.iterdir()] == [[0, 0]] * 4
    np.savetxt(tmp_path / "short.csv", np.c_[:16, pose], "%d", ",", header="index,a,b,c", comments="")
    with pytest.raises(InputError, match=r"short\.csv has 16 rows of 3 numbers, but a sample gives 4"):
        differing(tmp_path / "short.csv")


def test_whole_numbers_are_read_in_the_way_that_fits(two_outputs):
    differing, real, (_, level) = two_outputs
    assert differing({"level": level.astype(np.float64)}) == differing({"level": real["level"].round()}) == [None, 0]
