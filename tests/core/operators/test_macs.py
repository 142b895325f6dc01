import pytest

from fqtool import inspect_model
from support.operator_catalog import NAMED
from support.paths import SHARED


@pytest.mark.parametrize(
    ("name", "macs"),
    [
        ("CONV_2D", 4 * 6 * 4 * 3 * 3 * 8),
        ("CONV_2D-grouped", 4 * 6 * 4 * 3 * 3 * 4),
        ("DEPTHWISE_CONV_2D-multiplier", 4 * 6 * 8 * 3 * 3),
        ("TRANSPOSE_CONV", 4 * 6 * 8 * 3 * 3 * 4),
        ("FULLY_CONNECTED-keep-dims", 2 * 3 * 64 * 8),
        ("BATCH_MATMUL-adjoint", 2 * 4 * 16 * 6),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", 5 * 4 * (8 * 6 + 8 * 8)),
        ("SVDF", 8 * 6 + 8 * 4),
        ("ADD", 0),
    ],
)
def test_a_layer(name, macs):
    found = inspect_model(NAMED[name].model)
    assert found.macs == sum(row.macs for row in found.operators) == macs


@pytest.mark.shared
@pytest.mark.parametrize(("name", "millions"), [("kws_dscnn", 2.7), ("ic_resnet8", 12.5), ("vww_mobilenet", 7.5)])
def test_mlperf_tiny(name, millions):
    assert round(inspect_model(SHARED / "corpus" / name / "model.tflite").macs / 1e6, 1) == millions
