import numpy as np
import pytest

import fqtool
from fqtool.verify.pipeline import verify_models
from support.oracle import load
from support.paths import SHARED

pytestmark = pytest.mark.usefixtures("on_litert")


def steps_by_the_interpreter(debug, data):
    """The largest difference that each NumericVerify sees, in steps, by the name of the tensor that it checks."""
    interpreter, steps = load(debug), {}
    details = {each["index"]: each for each in interpreter.get_tensor_details()}
    for sample in data["image"]:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], sample)
        interpreter.invoke()
        for each in (each for each in details.values() if each["name"].startswith("NumericVerify/")):
            checked = details[int(each["name"].rpartition(":")[2])]
            largest = np.abs(interpreter.get_tensor(each["index"])).max() / checked["quantization"][0]
            steps[checked["name"]] = max(steps.get(checked["name"], 0), largest)
    return steps


def tensorflow_debug_model(cnn, **options):
    from tensorflow.lite.python.convert import mlir_quantize
    from tensorflow.lite.python.optimize.calibrator import Calibrator

    calibrated = Calibrator(cnn.model).calibrate(lambda: ([sample] for sample in cnn.calib["image"]))
    return bytes(mlir_quantize(calibrated, enable_numeric_verify=True, **options))


def our_debug_model(cnn, **options):
    return fqtool.quantize(cnn.model, calib=cnn.calib, enable_numeric_verify=True, **options).model


@pytest.mark.parametrize("make", [our_debug_model, pytest.param(tensorflow_debug_model, marks=pytest.mark.tensorflow)])
@pytest.mark.usefixtures("all_int8")
def test_steps_are_those_that_numeric_verify_sees(cnn, make):
    debug = make(cnn)
    expected = steps_by_the_interpreter(debug, cnn.data)
    for models in ((debug, None), (cnn.model, debug)):
        report = verify_models(*models, cnn.data)
        steps = {tensor.quantized_name: tensor.local_max_steps for tensor in report.tensors}
        assert {name: steps[name] for name in expected} == pytest.approx(expected, abs=0.02)
        assert len(expected) == 7
        assert report.passed


def test_a_debug_model_alone_gives_the_figures_of_the_pair(cnn):
    debug = our_debug_model(cnn, fully_quantize=False)
    alone, pair = verify_models(debug, data=cnn.data), verify_models(cnn.model, debug, cnn.data)
    assert alone.outputs[0].sqnr_db == pytest.approx(pair.outputs[0].sqnr_db, abs=0.05)
    assert alone.outputs[0].name == "scores"


@pytest.mark.shared
@pytest.mark.parametrize("name", ["partial_qat", "attention_mask", "hot_channel", "while_loop", "if_branches"])
def test_twins_that_were_bounded_rescaled_or_in_a_loop_still_add_up_to_the_original(name):
    model, calib, data = (SHARED / "traps" / name / file for file in ("model.tflite", "calib.npz", "eval.npz"))
    debug = fqtool.quantize(model, calib=calib, enable_numeric_verify=True).model
    alone, pair = verify_models(debug, data=data), verify_models(model, debug, data)
    assert alone.outputs[0].sqnr_db == pytest.approx(pair.outputs[0].sqnr_db, abs=1.5)


def test_the_tolerance_that_the_model_enforces_is_the_default(cnn):
    debug = our_debug_model(cnn, log_if_failed=True, tolerance=0.25)
    report = verify_models(debug, data=cnn.data)
    assert [(gate.kind, gate.limit) for gate in report.gates if not gate.passed] == [("tolerance", 0.25)]
    assert verify_models(debug, data=cnn.data, tolerance=500).passed


@pytest.mark.tensorflow
@pytest.mark.parametrize("options", [{"enable_whole_model_verify": True}, {"fully_quantize": True}], ids=str)
def test_tensorflows_other_debug_models_are_judged_by_their_quantized_path(cnn, options):
    plain = verify_models(cnn.model, tensorflow_debug_model(cnn), cnn.data)
    report = verify_models(tensorflow_debug_model(cnn, **options), data=cnn.data)
    assert report.outputs[0].sqnr_db == pytest.approx(plain.outputs[0].sqnr_db, abs=0.5)
    assert len(report.tensors) == 8
