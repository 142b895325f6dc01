"""The debug model, on the real interpreter and in TensorFlow's debugger."""

import numpy as np
import pytest

from fqtool import InputError
from fqtool.core.graph.writer import serialize
from support.judging import quantized
from support.loops import counting_loop
from support.models import Net, small_cnn
from support.oracle import interpret, load, parse

pytestmark = pytest.mark.usefixtures("all_int8")

MODEL, NET = small_cnn()
SAMPLES = NET.samples(16)
LAYERS = ["stem", "depthwise", "project", "sum", "pooled", "logits", "scores"]


def debug_model(model=MODEL, samples=SAMPLES, **options):
    return quantized(model, samples, enable_numeric_verify=True, **options).model


def test_each_check_is_named_after_its_quantized_tensor():
    model = parse(debug_model(fully_quantize=True))
    graph, checked = model.subgraphs[0], []
    for op in graph.operators:
        if model.operatorCodes[op.opcodeIndex].customCode == b"NumericVerify":
            checked.append(name := graph.tensors[op.inputs[0]].name.decode())
            assert graph.tensors[op.outputs[0]].name.decode() == f"NumericVerify/{name}:{op.inputs[0]}"
    assert checked == LAYERS


@pytest.mark.parametrize(
    "options",
    [{}, {"inference_type": "int16"}, {"inference_type": "uint8"}, {"keep_float": "ADD"}, {"effort": "balanced"}],
    ids=str,
)
def test_the_outputs_are_those_of_the_plain_model(options):
    plain, debug = quantized(MODEL, SAMPLES, **options).model, debug_model(**options)
    np.testing.assert_array_equal(*(interpret(each, SAMPLES, xnnpack=False)["scores"] for each in (plain, debug)))


def test_the_differences_can_be_read_and_are_about_a_step():
    interpreter = load(debug_model())
    interpreter.get_signature_runner()(image=SAMPLES["image"][0])
    details = interpreter.get_tensor_details()
    checks = [each for each in details if each["name"].startswith("NumericVerify/")]
    steps = [
        np.abs(interpreter.get_tensor(each["index"])).max()
        / details[int(each["name"].rpartition(":")[2])]["quantization"][0]
        for each in checks
    ]
    assert len(steps) == len(LAYERS)
    assert 0 < min(steps) < max(steps) < 3


@pytest.mark.parametrize(("xnnpack", "effort"), [(False, "fast"), (True, "balanced")])
def test_log_if_failed_throws_only_past_the_tolerance(xnnpack, effort):
    interpret(debug_model(log_if_failed=True, effort=effort), SAMPLES, xnnpack)
    interpret(debug_model(tolerance=0.1, effort=effort), SAMPLES, xnnpack)
    with pytest.raises(RuntimeError, match="Mismatch"):
        interpret(debug_model(log_if_failed=True, tolerance=0.1, effort=effort), SAMPLES, xnnpack)


def test_a_mask_that_was_clipped_on_purpose_is_no_mismatch():
    net = Net()
    model = net.model(net.softmax(net.add(net.dense(net.input("x", 1, 8), 4), [0, 0, 0, -1e9])))
    samples = net.samples()
    (scores,) = interpret(debug_model(model, samples, log_if_failed=True), samples).values()
    assert scores[..., 3].max() <= 1 / 256


def test_operators_inside_a_loop_are_checked():
    samples = {"x": Net().random(8, 1, 4)}
    model = debug_model(serialize(counting_loop()), samples, log_if_failed=True)
    assert any(tensor.name.startswith(b"NumericVerify/doubled") for tensor in parse(model).subgraphs[2].tensors)
    np.testing.assert_allclose(interpret(model, samples)["y"], 8 * samples["x"], atol=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "micro"}, "micro.*NumericVerify"),
        ({"mode": "dynamic"}, "no integer operator"),
        ({"log_if_failed": True, "tolerance": 0.05}, "never checks"),
    ],
)
def test_debug_models_that_could_not_work_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        debug_model(**options)


@pytest.mark.tensorflow
def test_tensorflows_debugger_accepts_it():
    import tensorflow as tf

    debugger = tf.lite.experimental.QuantizationDebugger(
        quant_debug_model_content=debug_model(), debug_dataset=lambda: ([image] for image in SAMPLES["image"])
    )
    debugger.run()
    assert len(debugger.layer_statistics) == len(LAYERS)
    assert all(0 < each["max_abs_error"] < 0.1 for each in debugger.layer_statistics.values())
