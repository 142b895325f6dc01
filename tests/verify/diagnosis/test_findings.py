import json
import shlex

import numpy as np
import pytest

from fqtool import quantize, sparsify
from fqtool.core.graph.metadata import Adjustment, QuantizationMetadata
from fqtool.core.graph.model import Quantization
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.writer import serialize
from fqtool.verify.pipeline import verify_models
from support import damage
from support.damage import anonymous, coarsened, edited, plain_int8
from support.models import Net
from support.paths import SHARED


def first_finding(model, broken, data, **options):
    finding = verify_models(model, broken, data, **options).findings[0]
    return finding.tensor, finding.cause


def worst_db(report):
    return min(part.sqnr_db for output in report.outputs for part in (output, *output.slices))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("make", damage.TRAPS)
def test_the_first_finding_names_the_culprit_and_the_cause(make, seed):
    trap = make(seed)
    tensor, cause = first_finding(trap.model, anonymous(trap.broken) if seed else trap.broken, trap.data)
    assert tensor in trap.culprits
    assert cause in trap.causes


@pytest.mark.parametrize("make", [make for make in damage.TRAPS if make is not damage.narrow_range])
def test_following_the_advice_improves_the_model(make, fqtool, tmp_path):
    trap = make(1)
    before = verify_models(trap.model, trap.broken, trap.data)
    finding, model, better = before.findings[0], tmp_path / "model.tflite", tmp_path / "better.tflite"
    model.write_bytes(trap.model)
    np.savez(tmp_path / "calib.npz", **trap.calib)
    assert finding.flags
    for flags in filter(None, (finding.flags, finding.fallback_flags)):
        assert shlex.join(flags) in finding.advice
        assert fqtool("quantize", model, "--calib", tmp_path / "calib.npz", "-o", better, *flags).returncode == 0
        after = verify_models(model, better, trap.data)
        assert after.passed
        assert worst_db(after) > worst_db(before) + 10


@pytest.mark.parametrize("name", ["a(b)[c] 'd'$e+", "net/head.concat;net/head/add"])
def test_advice_survives_a_name_full_of_punctuation(name):
    trap = damage.boxes_and_scores(0)
    model = edited(trap.model, lambda tensors: setattr(tensors["joined"], "name", name))
    advice = verify_models(model, plain_int8(model, trap.calib), trap.data).findings[0].advice
    _, pattern = shlex.split(advice.partition("Quantize with ")[2].partition(" to give")[0])
    assert verify_models(model, quantize(model, calib=trap.calib, keep_float=[pattern]).model, trap.data).passed


def test_findings_are_ranked_by_effect_and_not_by_own_error():
    net = Net()
    x = net.input("x", 1, 16)
    side, main = net.dense(x, 16, name="side"), net.dense(x, 16, name="main")
    model, data = net.model(net.add(net.mul(side, [0.3]), main, name="out")), net.samples(64)
    broken = coarsened(coarsened(plain_int8(model, data), "side/weights", by=250), "main/weights", by=100)
    report = verify_models(model, broken, data)
    own = {tensor.name: tensor.local_sqnr_db for tensor in report.tensors}
    assert own["side"] < own["main"] - 3
    assert [finding.tensor for finding in report.findings] == ["main", "side"]
    assert report.findings[0].effect_db == pytest.approx(own["main"] + 0.4, abs=1.5)


def test_one_bad_layer_is_found_among_hundreds():
    net = Net()
    x = net.input("x", 1, 8)
    for layer in range(100):
        weights = net.random(8, 8, spread=0.5 if layer == 61 else 0.01)
        x = net.add(x, net.dense(x, 8, weights=weights, bias=np.zeros(8, np.float32), name=f"layer{layer}"))
    model, data = net.model(x), net.samples(8)
    broken = coarsened(plain_int8(model, data), "layer61/weights", by=250)
    assert first_finding(model, broken, data) == ("layer61", "coarse-weights")


def test_error_that_many_layers_share_is_called_so():
    net = Net()
    x = net.input("x", 1, 32)
    for _ in range(16):
        x = net.dense(x, 32, weights=np.linalg.qr(net.random(32, 32))[0])
    model, data = net.model(x), net.samples()
    assert first_finding(model, plain_int8(model, data), data, min_sqnr=40)[1] == "accumulated-error"


def test_a_wrong_bias_and_a_scale_that_is_not_handed_on(cnn):
    def flip_bias(tensors):
        tensors["logits/bias"].data = tensors["logits/bias"].data * -20

    assert first_finding(cnn.model, edited(cnn.quantized, flip_bias), cnn.data) == ("logits", "wrong-bias")
    net = Net()
    model = net.model(net.dense(net.reshape(net.input("x", 1, 2, 4), 1, 8, name="flat"), 4))
    data = net.samples()
    broken = edited(
        plain_int8(model, data), lambda tensors: setattr(tensors["flat"], "quantization", Quantization.of(0.2))
    )
    assert first_finding(model, broken, data, kernels="builtin", min_sqnr=60) == ("flat", "scale-mismatch")


def test_a_rare_tail_that_was_cut_on_purpose_is_no_finding_while_the_gates_hold():
    net = Net()
    model, data = net.model(net.dense(net.input("x", 1, 16), 8)), net.samples(32)
    graph = read_model(plain_int8(model, data)).copy()
    data["x"][0, 0, 0] = 9
    assert first_finding(model, serialize(graph), data) == ("x", "clipped-range")
    QuantizationMetadata({"x": Adjustment(trimmed=True)}).store(graph)
    assert verify_models(model, serialize(graph), data).findings == ()
    assert first_finding(model, serialize(graph), data, min_sqnr=30) == ("x", "outlier-range")


def test_pruning_is_not_taken_for_rounding(cnn):
    pruned = sparsify(cnn.model, prune=0.8).model
    assert {finding.cause for finding in verify_models(cnn.model, pruned, cnn.data, min_sqnr=60).findings} == {
        "changed-weights"
    }


def test_the_factor_of_a_mismatch_is_named():
    trap = damage.scaled_twice(0)
    assert "0 to 255 against 0 to 1" in verify_models(trap.model, trap.broken, trap.data).findings[0].evidence


def test_between_two_quantized_models_the_one_that_differs_is_not_taken_for_wrong():
    trap = damage.unseen_tail(1)
    sound = quantize(trap.model, calib=trap.calib).model
    assert first_finding(trap.broken, sound, trap.data) == ("expand", "other-encoding")


def test_a_sound_model_has_no_findings_but_for_its_float_operators(cnn):
    assert verify_models(*cnn.pair, cnn.data).findings == ()
    mixed = quantize(cnn.model, calib=cnn.calib, keep_float=["ADD"]).model
    (finding,) = verify_models(cnn.model, mixed, cnn.data).findings
    assert (finding.tensor, finding.cause, finding.severity) == ("sum", "float-operators", "info")


def test_an_output_with_a_far_tail_gets_a_range_suggested():
    net = Net()
    wide = net.op("EXP", [net.mul(net.input("x", 1, 200), [2.5])], name="out")
    model, data = net.model(wide), net.samples()
    narrow = {"x": data["x"].clip(None, 3)}
    report = verify_models(model, plain_int8(model, narrow), data)
    finding = next(each for each in report.findings if each.cause == "output-outliers")
    better = quantize(model, calib=narrow, output_range=finding.flags[1]).model
    assert verify_models(model, better, data).outputs[0].sqnr_db > report.outputs[0].sqnr_db + 10


@pytest.mark.shared
@pytest.mark.parametrize(
    "name", ["attention_mask", "box_score_concat", "hard_swish_tail", "hot_channel", "layer_norm_rsqrt"]
)
def test_models_that_tensorflow_ruined(name):
    folder = SHARED / "traps" / name
    report = verify_models(folder / "model.tflite", folder / "broken.tflite", folder / "eval.npz")
    assert not report.passed
    assert report.findings[0].tensor in json.loads((folder / "trap.json").read_text())["culprit"]


def trimmed(model, name, low, high):
    """With one tensor's range cut, and a note that this was meant."""
    graph = read_model(model).copy()
    scale = (high - low) / 255
    tensors = {tensor.name: tensor for tensor in graph.tensors()}
    for op in graph.operators():
        if op.kind == "FULLY_CONNECTED" and op.inputs[0] is tensors[f"{name}_q"]:
            bias, ratio = op.inputs[2], scale / op.inputs[0].quantization.scale
            bias.data = np.round(bias.data / ratio).astype(np.int32)
            bias.quantization = Quantization.of(bias.quantization.scale * ratio)
    tensors[f"{name}_q"].quantization = Quantization.of(scale, round(-128 - low / scale))
    QuantizationMetadata({name: Adjustment(trimmed=True)}).store(graph)
    return serialize(graph)


def wide_channel(weight):
    net = Net()
    gains = np.float32([100, 1, 1, 1, 1, 1])
    weights = net.random(8, 6) * np.float32([weight, 1, 1, 1, 1, 1])
    model, data = net.model(net.dense(net.input("x", 1, 6), 8, weights=weights)), {"x": net.samples(64)["x"] * gains}
    return model, trimmed(plain_int8(model, data), "x", -8, 8), data


def test_an_input_that_was_cut_on_purpose_is_no_mismatch():
    assert first_finding(*wide_channel(0.02)) == ("x", "uneven-channels")
    assert verify_models(*wide_channel(0)).findings == ()


@pytest.mark.parametrize("factor", [255, 20, 1 / 10000])
def test_wrong_data_is_a_mismatch_for_a_cut_input_too(factor):
    model, quantized, data = wide_channel(0.02)
    assert first_finding(model, quantized, {"x": data["x"] * np.float32(factor)}, min_sqnr=30) == ("x", "data-mismatch")


@pytest.mark.parametrize("factor", [255, 4, 1 / 255])
def test_wrong_data_is_a_mismatch_for_a_tuned_model(cnn, factor):
    tuned = quantize(cnn.model, calib=cnn.calib).model
    data = {name: values * np.float32(factor) for name, values in cnn.data.items()}
    assert verify_models(cnn.model, tuned, data, min_sqnr=60).findings[0].cause == "data-mismatch"


@pytest.mark.parametrize("is_last", [True, False])
@pytest.mark.parametrize("kind", ["LOG_SOFTMAX", "SOFTMAX", "LOGISTIC", "TANH", "L2_NORMALIZATION"])
@pytest.mark.usefixtures("all_int8")
def test_the_advice_for_a_fixed_range_works(kind, is_last):
    net = Net()
    x = net.input("x", 1, 2000 if kind == "L2_NORMALIZATION" else 400)
    gain, shift = {"LOG_SOFTMAX": (8, 0), "LOGISTIC": (0.5, -6), "TANH": (0.005, 0)}.get(kind, (1, 0))
    fixed = net.softmax(x, name="fixed") if kind == "SOFTMAX" else net.op(kind, [x], name="fixed")
    model = net.model(fixed if is_last else net.mul(fixed, [3.0]))
    data = {"x": net.samples(16)["x"] * np.float32(gain) + np.float32(shift)}
    # fqtool itself would rewrite this LOG_SOFTMAX, or leave it in float.
    limited = plain_int8(model, data) if kind == "LOG_SOFTMAX" else quantize(model, calib=data, rewrites=False).model
    before = verify_models(model, limited, data, min_sqnr=25)
    finding = before.findings[0]
    assert (finding.tensor, finding.cause) == ("fixed", "fixed-range")
    better = quantize(model, calib=data, keep_float=finding.flags[1::2]).model
    assert worst_db(verify_models(model, better, data)) > worst_db(before) + 10


def rescaled(model, layer, by):
    def edit(tensors):
        for name in (f"{layer}/weights", f"{layer}/bias"):
            tensors[name].quantization = Quantization.of(tensors[name].quantization.scale * by)

    return edited(model, edit)


def side_branch(weight):
    net = Net()
    x = net.input("x", 1, 16)
    side = net.mul(net.dense(x, 16, "relu", name="side"), [weight])
    model, data = net.model(net.add(side, net.dense(x, 16))), net.samples(64)
    return model, plain_int8(model, data), data


@pytest.mark.parametrize("by", [3, 1 / 3])
def test_a_broken_layer_is_named_though_the_outputs_are_sound(by):
    model, quantized, data = side_branch(0.06)
    report = verify_models(model, rescaled(quantized, "side", by), data)
    assert report.passed
    assert report.outputs[0].sqnr_db > 20
    assert [(each.tensor, each.cause, each.severity) for each in report.findings] == [
        ("side", "wrong-scale", "warning")
    ]


def test_a_broken_layer_that_the_outputs_do_not_feel_is_no_finding():
    model, quantized, data = side_branch(1e-4)
    assert verify_models(model, rescaled(quantized, "side", 3), data).findings == ()


def normalized():
    net = Net()
    hidden = net.dense(net.input("x", 1, 4, 12), 32, name="hidden")
    centred = net.op("SUB", [hidden, net.mean(hidden, 2, keep=True)], options="SubOptions")
    # The mean of centred values is all noise, so its own SQNR is low in any quantized model.
    again = net.op("SUB", [centred, net.mean(centred, 2, keep=True)], options="SubOptions")
    return net.model(net.dense(again, 8)), net.samples(64)


@pytest.mark.usefixtures("all_int8")
def test_a_healthy_model_is_not_traced():
    model, data = normalized()
    stages = set()
    quantized = quantize(model, calib=data).model
    report = verify_models(model, quantized, data, on_progress=lambda stage, *_: stages.add(stage))
    assert min(tensor.local_sqnr_db for tensor in report.tensors) < 10
    assert (report.findings, stages) == ((), {"Comparing"})


def shifted(model, layer, by):
    def edit(tensors):
        bias = tensors[f"{layer}/bias"]
        bias.data = bias.data + np.round(by / bias.quantization.scale).astype(np.int32)

    return edited(model, edit)


def test_a_shift_is_blamed_on_its_layer_and_not_on_the_mean_that_clips_it():
    model, data = normalized()
    report = verify_models(model, shifted(quantize(model, calib=data).model, "hidden", 1.0), data, min_sqnr=25)
    assert [(each.tensor, each.cause) for each in report.findings] == [("hidden", "wrong-bias")]


def test_a_wrong_bias_is_found_in_a_layer_whose_channels_were_rescaled():
    trap = damage.hot_channel(1)
    tuned = quantize(trap.model, calib=trap.calib, effort="best").model
    assert QuantizationMetadata.of(read_model(tuned)).adjustments["hidden"].is_rescaled
    for layer in ("hidden", "mixed"):
        (tensor,) = (each for each in read_model(tuned).tensors() if each.name == layer)
        broken = shifted(tuned, layer, 50 * tensor.quantization.scale)
        assert first_finding(trap.model, broken, trap.data, min_sqnr=25) == (layer, "wrong-bias")
