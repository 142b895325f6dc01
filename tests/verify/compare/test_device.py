import numpy as np
import pytest

import fqtool
from fqtool.core.base.errors import InputError
from fqtool.verify.pipeline import verify_models
from support.oracle import interpret


@pytest.fixture(scope="module")
def device(cnn):
    """An integer model, its real outputs, and those as it stores them."""
    quantized = fqtool.quantize(cnn.model, calib=cnn.calib, fully_quantize=True).model
    real = interpret(quantized, cnn.data)["scores"]
    return quantized, real, np.round(real * 256 - 128).astype(np.int8)


def test_a_faithful_device_gives_the_same_figures_in_every_form(cnn, device, tmp_path):
    quantized, real, stored = device
    np.save(tmp_path / "raw.npy", stored[:, 0])
    np.savez(tmp_path / "named.npz", scores=stored.astype(np.int64))
    stored.tofile(tmp_path / "bytes.bin")
    on_host = verify_models(cnn.model, quantized, cnn.data).outputs[0].sqnr_db
    for captured in (tmp_path / "raw.npy", tmp_path / "named.npz", tmp_path / "bytes.bin", {"scores": real}):
        report = verify_models(cnn.model, quantized, cnn.data, device_outputs=captured)
        assert report.outputs[0].sqnr_db == pytest.approx(on_host, abs=1)
        assert report.outputs[0].device_to_host_sqnr_db > 40
        assert (report.passed, report.findings) == (True, ())


def test_raw_bytes_that_were_cut_short_are_refused(cnn, device, tmp_path):
    (tmp_path / "bytes.bin").write_bytes(device[2].tobytes()[:-1])
    with pytest.raises(InputError, match=r"119 bytes.*5 for each sample"):
        verify_models(cnn.model, device[0], cnn.data, device_outputs=tmp_path / "bytes.bin")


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
        (lambda x: {}, "no arrays"),
    ],
)
def test_a_capture_that_does_not_fit_is_refused(cnn, device, change, message):
    with pytest.raises(InputError, match=message):
        verify_models(cnn.model, device[0], cnn.data, device_outputs=change(device[2]))
