"""What `quantize` makes of a rewritten model, on the real interpreter, against Keras."""

import warnings

import numpy as np
import pytest

from fqtool import InputError, convert, quantize, quantize_training, verify_models
from fqtool.core.graph.reader import read_model
from support.judging import said
from support.oracle import interpret, sqnr_db

pytestmark = pytest.mark.tensorflow

SHAPING = ("RESHAPE", "EXPAND_DIMS", "SHAPE", "STRIDED_SLICE", "PACK")
NAMES = """
    conv_norm_relu relu6 dilated depthwise separable transposed conv_1d depthwise_1d dense dense_on_a_sequence
    norm_after_relu norm_first hard_swish spelled_hard_swish hard_sigmoid excitation swish tanh leaky_relu softmax
    residual operations average rescaling concatenation pools moves nested shared
"""


def trained(models, name, bits, folder):
    source, samples = models.build(name)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*left to calibration")
        model = quantize_training(source, bits)
    assert sqnr_db(source(samples), np.asarray(model(samples))) > {4: 15, 8: 40}[bits]
    models.with_ranges(model, samples).save(folder / "qat.keras")
    return model, samples


def steps_apart(model, content, samples):
    scale = read_model(content).subgraphs[0].outputs[0].quantization.scale[0]
    return np.abs(interpret(content, {"x": samples})["y"][:, 0] - np.asarray(model(samples))) / scale


def test_the_list_has_every_case(models):
    assert NAMES.split() == list(models.CASES)


@pytest.mark.parametrize("name", NAMES.split())
def test_keras_rounds_where_the_integer_model_does_and_nowhere_else(models, name, tmp_path):
    model, samples = trained(models, name, 8, tmp_path)
    # The converter splits a dilated convolution unless the batch is fixed.
    shape = {"x": (1, *samples.shape[1:])} if name == "dilated" else None
    done = quantize(convert(tmp_path / "qat.keras", input_shape=shape).model, fully_quantize=True)
    kinds = [op.kind for op in read_model(done.model).operators() if op.kind not in SHAPING]
    assert sorted(kinds) == sorted(models.CASES[name][2].split())
    # A missing or a needless rounding moves a quarter of the values or more. The kernels' own arithmetic moves a few.
    assert np.mean(steps_apart(model, done.model, samples) > 0.51) < 0.06


def test_the_scales_are_those_that_training_learned(models, tmp_path):
    model, samples = trained(models, "dense", 4, tmp_path)
    done = quantize(tmp_path / "qat.keras", calib={"x": samples * 3}, fully_quantize=True)
    (op,) = read_model(done.model).operators()
    first, _, last = (each for each in model.layers if each.weights)
    for tensor, quantizer in ((op.inputs[0], first), (op.outputs[0], last)):
        assert tensor.quantization.scale == pytest.approx(np.ptp([*quantizer.ranges.numpy()[0], 0]) / 255, rel=1e-5)
    assert done.weights == {"int4": 1}
    assert steps_apart(model, done.model, samples).max() < 0.01  # At 4 bits, that needs the bias's rounding too.


@pytest.mark.parametrize("name", ["conv_norm_relu", "depthwise", "norm_first", "concatenation"])
def test_at_four_bits_keras_gives_the_builtin_kernels_integers(models, name, tmp_path):
    """They round twice, which would move 3% of a layer's values or more."""
    model, samples = trained(models, name, 4, tmp_path)
    done = quantize(tmp_path / "qat.keras", calib=samples, fully_quantize=True)
    assert done.weights.keys() == {"int4"}
    assert np.mean(steps_apart(model, done.model, samples) > 0.51) < 0.005
    assert verify_models(tmp_path / "qat.keras", done.model, samples, min_sqnr=50).passed


def test_a_model_with_code_of_its_own_goes_through_export_and_calibration(keras, models, tmp_path):
    class Cube(keras.layers.Layer):
        def call(self, x):
            return x * x * x

    x = keras.Input(models.IMAGE, name="x")
    source = keras.Model(x, {"y": models.conv(Cube(name="cube")(models.conv(x, activation="relu")))})
    samples = np.random.default_rng(0).standard_normal((32, *models.IMAGE), np.float32)
    with pytest.warns(UserWarning, match='Cube .* left to calibration: "cube"'):
        model = models.with_ranges(quantize_training(source, 4), samples)
    model.export(tmp_path / "saved", verbose=False)
    converted = convert(tmp_path / "saved").model
    with pytest.raises(InputError, match="needs calibration data"):
        quantize(converted, fully_quantize=True)
    done = quantize(converted, calib=samples, fully_quantize=True)
    assert done.weights == {"int4": 2}
    assert verify_models(converted, done.model, samples, min_sqnr=25).passed


def test_a_model_that_never_trained_is_calibrated_with_a_warning(models, tmp_path):
    source, samples = models.build("residual")
    quantize_training(source).save(tmp_path / "qat.keras")
    with pytest.raises(InputError, match="Train it with fit"):
        quantize(tmp_path / "qat.keras")
    done = quantize(tmp_path / "qat.keras", calib=samples, fully_quantize=True)
    assert "has learned no ranges yet" in said(done)
    assert sqnr_db(source(samples), interpret(done.model, {"x": samples})["y"][:, 0]) > 30
