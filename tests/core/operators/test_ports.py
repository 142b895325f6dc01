"""Image inputs, as MediaPipe fills them."""

import numpy as np
import pytest
from hypothesis import given, strategies as st

from fqtool import InputError, inspect_model, quantize, verify_models
from fqtool.core.graph.dtypes import UINT8
from fqtool.core.graph.model import Graph, Quantization, Tensor
from fqtool.core.graph.pixels import ROUNDING_LEVELS, least_levels, misread_levels
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.writer import serialize
from support.consumers import classify
from support.data_files import metadata_with
from support.judging import said
from support.models import Net, signature
from support.oracle import interpret, sqnr_db
from support.paths import SHARED

PIXELS = np.random.default_rng(0).integers(0, 150, (48, 8, 8, 3), np.uint8)  # Dark, so min/max is not the range.
IMAGENET = [123.7, 116.3, 103.5], [58.4, 57.1, 57.4]


def classifier(mean=(127.5,), std=(127.5,)):
    net = Net()
    features = net.conv(net.input("image", 1, 8, 8, 3), 8, activation="relu")
    graph = net.graph(net.dense(net.reshape(features, 1, 512), 8, name="scores"))
    graph.metadata |= metadata_with(mean, std) if mean else {}
    return serialize(graph), {"image": ((PIXELS - np.array(mean or 0)) / std).astype(np.float32)}


def with_input(model, scale, zero_point):
    graph = read_model(model).copy()
    graph.subgraphs[0].inputs[0].quantization = Quantization.of(scale, zero_point)
    return serialize(graph)


def warnings(done):
    return [note.text for note in done.notes if note.warning and "XNNPACK" not in note.text]


@given(st.floats(0, 255), st.floats(0.5, 300))
def test_one_mean_and_deviation_can_always_be_matched(mean, std):
    assert least_levels(((mean,), (std,))) <= ROUNDING_LEVELS
    shifted = Tensor("x", UINT8, (1,), None, Quantization.of(1 / std, round(mean) + 20))
    assert misread_levels(shifted, ((mean,), (std,))) == pytest.approx(20, abs=0.6)


@pytest.mark.mediapipe
@pytest.mark.parametrize(
    ("options", "floor"),
    [
        ({}, 30),
        ({"fully_quantize": True}, 30),
        ({"fully_quantize": True, "strip_names": True}, 30),
        ({"fully_quantize": True, "inference_type": "int16"}, 30),
        ({"weight_bits": 4}, 12),
        ({"mode": "dynamic"}, 30),
        ({"mode": "dynamic", "weight_bits": 4, "block_size": 32}, 12),
        ({"mode": "weight-only"}, 30),
        ({"inference_type": "float16"}, 50),
    ],
    ids=str,
)
def test_mediapipe_gives_the_float_models_scores(options, floor, tmp_path):
    source, samples = classifier()
    done = quantize(source, calib=samples, target="mediapipe", **options)
    assert sqnr_db(interpret(source, samples)["scores"][:, 0], classify(done.model, PIXELS, tmp_path)) > floor
    assert warnings(done) == []


@pytest.mark.mediapipe
@pytest.mark.parametrize("options", [{"input_type": "int8"}, {"output_type": "int8"}, {"input_type": "int16"}], ids=str)
def test_mediapipe_refuses_what_the_target_does(options, tmp_path):
    source, samples = classifier()
    model = quantize(source, calib=samples, **options).model
    assert "int8" in classify(model, PIXELS, tmp_path).lower()
    assert not inspect_model(model, target="mediapipe").passed
    with pytest.raises(InputError, match="Give uint8 or float32"):
        quantize(source, calib=samples, target="mediapipe", **options)


@pytest.mark.mediapipe
def test_mediapipe_ignores_the_inputs_scale(tmp_path):
    source, samples = classifier()
    graph = read_model(quantize(classifier(None)[0], calib=samples, inference_type="uint8").model).copy()
    graph.metadata |= metadata_with([127.5], [127.5])
    assert sqnr_db(interpret(source, samples)["scores"][:, 0], classify(serialize(graph), PIXELS, tmp_path)) < 12
    assert "misread" in inspect_model(serialize(graph), target="mediapipe").target.obstacles[0]


@pytest.mark.mediapipe
@pytest.mark.parametrize(("stated", "words"), [((None,), "no normalisation"), (IMAGENET, "differs between")])
def test_a_float_input_that_mediapipe_refuses_gets_a_caution(stated, words, tmp_path):
    source, _ = classifier(*stated)
    assert "ormalization" in classify(source, PIXELS, tmp_path)
    assert words in inspect_model(source, target="mediapipe").target.cautions[0]


@pytest.mark.parametrize("target", ["litert", "micro", "ethos-u", "mediapipe"])
@pytest.mark.parametrize(("mean", "std"), [(127.5, 127.5), (0, 255), (0, 1), (127, 128)])
def test_a_uint8_input_is_pinned_on_any_target(target, mean, std):
    source, samples = classifier([mean], [std])
    done = quantize(source, calib=samples, input_type="uint8", target=target)
    (found,) = inspect_model(done.model).inputs
    assert (found.scale, found.zero_point) == (pytest.approx(1 / std, rel=1e-4), pytest.approx(mean, abs=0.5))
    assert warnings(done) == []


@pytest.mark.parametrize(
    ("stated", "options", "words"),
    [
        (IMAGENET, {"input_type": "uint8"}, "its channels differ"),
        (([-40], [100]), {"input_type": "uint8"}, "its range is another"),
        (([127.5], [127.5]), {"fully_quantize": True}, "refuse an int8 input"),
        ((None,), {"fully_quantize": True, "target": "mediapipe"}, "gives it raw pixels"),
    ],
)
def test_quantize_warns_where_pixels_would_be_misread_or_refused(stated, options, words):
    source, samples = classifier(*stated)
    assert [words in each for each in warnings(quantize(source, calib=samples, **options))] == [True]


def test_mediapipe_gets_uint8_for_images_alone():
    net = Net()
    source = net.model(net.dense(net.input("audio", 1, 64), 4))
    done = quantize(source, calib=net.samples(), target="mediapipe", fully_quantize=True)
    assert "the inputs are float32 and the outputs uint8" in said(done)
    with pytest.raises(InputError, match="only for images"):
        quantize(source, calib=net.samples(), target="mediapipe", input_type="uint8")


@pytest.mark.parametrize(
    ("scale", "zero_point", "passes"),
    [(1 / 127.5, 127, True), (1 / 130, 130, True), (1 / 127.5, 136, False), (1 / 150, 128, False)],
)
def test_verify_allows_only_what_calibration_explains(scale, zero_point, passes):
    source, samples = classifier()
    model = with_input(quantize(source, calib=samples, input_type="uint8").model, scale, zero_point)
    assert all(gate.kind != "interface" for gate in verify_models(source, model, samples).gates) == passes


@pytest.mark.parametrize("subgraph", [0, 1])
@pytest.mark.parametrize("shape", [(8, 8, 3), (3, 8, 8), (8, 24)])
def test_pixels_are_pinned_and_gated_in_any_layout_and_signature(shape, subgraph):
    nets = Net(prefix="a"), Net(prefix="b")
    parts = [net.subgraph(net.dense(net.reshape(net.input(net.prefix, 1, *shape), 1, 192), 8)) for net in nets]
    graph = Graph(parts, [signature(each.name, number, each) for number, each in enumerate(parts)])
    pixels = ((PIXELS.reshape(-1, *shape) - 127.5) / 127.5).astype(np.float32)
    samples = [(key, {key: each[None]}) for key in "ab" for each in pixels]
    unpinned = read_model(quantize(serialize(graph), calib=samples, input_type="uint8").model).copy()
    for each in (graph, unpinned):
        each.metadata |= metadata_with([127.5], [127.5], subgraph)
    pinned = read_model(quantize(serialize(graph), calib=samples, input_type="uint8").model)
    assert pinned.subgraphs[subgraph].inputs[0].quantization.zero_point == pytest.approx(127.5, abs=0.5)
    reports = (verify_models(serialize(graph), serialize(each), samples) for each in (pinned, unpinned))
    assert [any(gate.kind == "interface" for gate in each.gates) for each in reports] == [False, True]


def test_verify_passes_the_nearest_that_one_scale_gets():
    source, samples = classifier(*IMAGENET)
    assert verify_models(source, quantize(source, calib=samples, input_type="uint8").model, samples).passed


@pytest.mark.shared
def test_a_reported_model_is_pinned():
    folder = SHARED / "faults" / "metadata_input"
    done = quantize(folder / "model.tflite", calib=folder / "calib.npy", inference_type="uint8")
    (found,) = inspect_model(done.model).inputs
    assert (found.scale, found.zero_point) == (pytest.approx(1 / 127.5), pytest.approx(127.5, abs=0.5))
