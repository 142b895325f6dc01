"""The example of training with rounding, shortened to a few steps on the samples that ship."""

import json
import runpy

import numpy as np
import pytest

from fqtool.core.graph.reader import read_model
from fqtool.core.graph.values import real_constant
from support.data_files import write_fashion_mnist
from support.frameworks import convert_in_process
from support.paths import EXAMPLES

pytestmark = pytest.mark.tensorflow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("qat")
    write_fashion_mnist(folder)
    with pytest.MonkeyPatch.context() as patch:
        convert_in_process(patch)
        patch.setattr("sys.argv", ["run.py", "--data", str(folder), "--output", str(folder), "--steps", "60"])
        runpy.run_path(str(EXAMPLES / "qat" / "run.py"), run_name="__main__")
    return folder


def layers(path):
    return [op for op in read_model(path).operators() if op.kind in ("CONV_2D", "FULLY_CONNECTED")]


def test_the_model_learned_and_verifies(folder):
    report = json.loads((folder / "aware_w4a4.json").read_text())
    assert report["passed"]
    assert report["accuracy"]["quantized"] > 0.6


def test_the_trained_weights_and_ranges_are_those_of_the_final_model(folder):
    import tensorflow as tf

    saved = tf.train.load_checkpoint(str(folder / "aware"))
    first, second, third, dense = layers(folder / "aware_w4a4.tflite")
    for layer, source in ((second, "Relu"), (third, "Relu_1"), (dense, "Reshape")):
        step = saved.get_tensor(f"{source}/Max/Variable") / 15
        assert layer.inputs[0].quantization.scale == pytest.approx(step, rel=1e-5)
        assert layer.inputs[0].quantization.zero_point == 127 - 15  # So a ReLU's output has 16 values.
    low, high = (saved.get_tensor(f"conv1/Conv2D/ReadVariableOp/{end}/Variable") for end in ("Min", "Max"))
    trained = tf.quantization.quantize_and_dequantize_v2(saved.get_tensor("conv1/weights"), low, high, True, 4, True)
    np.testing.assert_allclose(real_constant(first.inputs[1]), np.transpose(trained, (3, 0, 1, 2)), atol=1e-6)
    assert {str(layer.inputs[1].dtype) for layer in (first, second, third, dense)} == {"int4"}
