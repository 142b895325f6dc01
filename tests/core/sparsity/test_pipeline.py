import numpy as np
import pytest

from fqtool.core.base.errors import InputError
from fqtool.core.data.spec import Sample
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.sparse import densify
from fqtool.core.graph.values import to_real
from fqtool.core.graph.writer import serialize
from fqtool.core.pipeline import quantize
from fqtool.core.runtime.program import Runtime
from fqtool.core.sparsity import forms
from fqtool.core.sparsity.checks import DenseReference
from fqtool.core.sparsity.pipeline import sparsify
from fqtool.verify.pipeline import verify_models
from support.models import Net, small_cnn
from support.oracle import interpret, load, operators, parse, sqnr_db
from support.paths import EXAMPLES, SHARED
from support.pruned import pruned_but_dense, pruned_layer, zeroed

WIDENED = ("float32", "float16", "weight-only")
CASES = [
    *((kind, form) for kind in ("dense", "conv", "depthwise") for form in (*WIDENED, "hybrid", "int8", "int16")),
    *(("transpose_conv", form) for form in (*WIDENED, "int8")),
    *(("matmul", form) for form in ("float32", "int8")),
    *(("embedding", form) for form in ("float32", "hybrid")),
]


def kinds(model):
    return [kind for kind, _ in operators(model)]


def layer(kind, form, block):
    per_channel = kind in ("conv", "depthwise", "transpose_conv") or (kind, form) == ("dense", "int8")
    return pruned_layer(kind, form, block=block, per_channel=per_channel)


def assert_same_outputs(dense, sparse, samples, lsb=0.0):
    """Kernels differ in the order of their sums, and integer ones by one LSB in how they round."""
    for xnnpack in (True, False):
        expected, actual = interpret(dense, samples, xnnpack), interpret(sparse, samples, xnnpack)
        for name in expected:
            np.testing.assert_allclose(actual[name], expected[name], rtol=1e-4, atol=1.01 * lsb + 1e-5)


@pytest.mark.parametrize("block", [1, 16])
@pytest.mark.parametrize(("kind", "form"), CASES)
def test_every_layer_shrinks_and_keeps_its_outputs(kind, form, block):
    dense, samples = layer(kind, form, block)
    done = sparsify(dense)
    (row,) = done.weights
    assert row.block is not None
    assert len(done.model) == pytest.approx(len(dense) - row.dense_bytes + row.stored_bytes, abs=100)
    assert len(done.model) < len(dense)
    assert_same_outputs(dense, done.model, samples, {"int8": 0.03, "hybrid": 0.03}.get(form, 0))


@pytest.mark.tflite_runtime
@pytest.mark.parametrize("block", [1, 16])
@pytest.mark.parametrize(("kind", "form"), CASES)
def test_tflite_runtime_gives_the_same_outputs(kind, form, block, monkeypatch):
    from tflite_runtime.interpreter import Interpreter, OpResolverType

    monkeypatch.setattr("support.oracle.Interpreter", Interpreter)
    monkeypatch.setattr("support.oracle.OpResolverType", OpResolverType)
    dense, samples = layer(kind, form, block)
    # Without the trial run, the target alone must get it right.
    monkeypatch.setattr("fqtool.core.sparsity.pipeline.random_samples", lambda graph: [])
    sparse = sparsify(dense, target="tflite-runtime").model
    assert len(sparse) < len(dense)
    assert_same_outputs(dense, sparse, samples)


@pytest.mark.parametrize(
    ("form", "block", "stored_as", "expected"),
    [
        ("float32", 1, (1, 1), ["FULLY_CONNECTED"]),
        ("float32", 4, (1, 4), ["FULLY_CONNECTED"]),
        ("int8", 16, (1, 16), ["FULLY_CONNECTED"]),
        ("hybrid", 16, (1, 16), ["FULLY_CONNECTED"]),
        ("int8", 1, (1, 1), ["DENSIFY", "RESHAPE", "FULLY_CONNECTED"]),
        ("int16", 16, (1, 16), ["DENSIFY", "FULLY_CONNECTED"]),
        ("float16", 8, (1, 8), ["DENSIFY", "DEQUANTIZE", "FULLY_CONNECTED"]),
    ],
)
def test_densify_appears_only_where_there_is_no_sparse_kernel(form, block, stored_as, expected):
    done = sparsify(pruned_layer("dense", form, block=block)[0])
    assert (done.weights[0].block, kinds(done.model)) == (stored_as, expected)


def test_blocks_follow_the_zeros_along_any_axis():
    net = Net()
    weights = net.random(32, 3, 3, 8)
    weights[4:] = 0
    assert sparsify(net.model(net.conv(net.input("x", 1, 4, 4, 8), 32, weights=weights))).weights[0].stored_bytes < 1600


def test_per_channel_sparse_kernels_are_kept_from_tflite_runtime():
    dense, _ = pruned_layer("dense", "int8", block=16, per_channel=True)
    done = sparsify(dense)
    assert [code.version for code in parse(done.model).operatorCodes] == [11]  # It knows up to 10.
    assert any("--target tflite-runtime" in note.text for note in done.notes)
    assert "DENSIFY" in kinds(sparsify(dense, target="tflite-runtime").model)


@pytest.mark.parametrize(("kind", "form"), [("matmul", "float16"), ("matmul", "hybrid"), ("embedding", "float16")])
def test_weights_stay_dense_where_xnnpack_would_get_them_wrong(kind, form):
    done = sparsify(pruned_layer(kind, form)[0])
    assert "XNNPACK" in done.weights[0].reason
    assert "DENSIFY" not in kinds(done.model)


def test_the_trial_run_catches_a_form_that_the_interpreter_gets_wrong(monkeypatch):
    monkeypatch.setattr(forms, "_always_delegated", lambda op: True)
    dense, samples = pruned_layer("embedding", "float16")
    assert_same_outputs(dense, sparsify(dense).model, samples)


def test_a_result_that_cannot_be_made_right_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(forms, "_needs_reshape", lambda weights: False)
    with pytest.raises(InputError, match="computes something else"):
        sparsify(pruned_layer("dense", "int8")[0], tmp_path / "out.tflite")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("share", [0.0, 0.1, 0.2, 0.25, 0.3, 0.5, 0.55, 0.6, 1.0])
@pytest.mark.parametrize(("kind", "form"), [("dense", "float32"), ("conv", "float32"), ("dense", "int8")])
def test_the_file_never_grows(kind, form, share):
    dense, samples = pruned_layer(kind, form, share=share)
    done = sparsify(dense)
    assert len(done.model) <= len(dense)
    assert (done.weights[0].block is None) == any(note.warning for note in done.notes)
    assert_same_outputs(dense, done.model, samples, 0.03 * (form == "int8"))


@pytest.mark.parametrize("form", ["float32", "float16", "int8"])
def test_sparsifying_twice_changes_nothing(form):
    once = sparsify(pruned_layer("dense", form)[0]).model
    assert sparsify(once).model == once


@pytest.mark.parametrize("oddity", ["an output", "of unknown rank"])
def test_a_densify_from_another_tool_survives(oddity):
    dense, samples = pruned_layer("conv")
    graph = read_model(sparsify(dense).model).copy()
    (expanded,) = graph.subgraphs[0].operators[0].outputs
    if oddity == "an output":
        graph.subgraphs[0].outputs.append(expanded)
    else:
        expanded.shape = ()
    again = sparsify(serialize(graph)).model
    np.testing.assert_array_equal(interpret(again, samples, False)["y"], interpret(dense, samples, False)["y"])


def test_shared_weights_are_stored_once_and_follow_a_dynamic_batch():
    net = Net()
    weights, x = net.constant(zeroed(net.random(64, 64), net.rng)), net.input("x", -1, 64)
    dense = net.model(net.op("BATCH_MATMUL", [net.dense(x, 64, weights=weights), weights], None, "BatchMatMulOptions"))
    sparse = sparsify(dense).model
    assert kinds(sparse) == ["DENSIFY", "FULLY_CONNECTED", "BATCH_MATMUL"]
    for xnnpack in (True, False):
        runners = [load(model, xnnpack).get_signature_runner() for model in (dense, sparse)]
        for batch in (net.random(size, 64) for size in (1, 900, 2)):
            (expected,), (actual,) = (runner(x=batch).values() for runner in runners)
            np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("form", ["float32", "float16", "int8"])
def test_pruning_zeroes_exactly_the_smallest_share(form):
    dense, _ = pruned_layer("dense", form, share=0, per_channel=form == "int8")
    done = sparsify(dense, prune=0.75)
    assert done.weights[0].zeros == 0.75
    before, after = (real_weights(model) for model in (dense, done.model))
    np.testing.assert_array_equal(after[after != 0], before[after != 0])
    assert np.abs(before[after == 0]).max() <= np.abs(after[after != 0]).min()
    assert any("cost was not measured" in note.text for note in done.notes)


def real_weights(model):
    (tensor,) = (each for each in read_model(model).tensors() if each.name == "y/weights")
    return to_real(tensor, densify(tensor))


def test_the_cost_of_pruning_is_what_the_interpreter_shows():
    model, net = small_cnn()
    samples = net.samples(24)
    done = sparsify(model, prune=0.6, data=samples)
    expected, actual = (interpret(each, samples)["scores"] for each in (model, done.model))
    (cost,) = done.outputs
    assert cost.name == "scores"
    assert cost.sqnr_db == pytest.approx(sqnr_db(expected, actual), abs=0.01)
    assert cost.max_abs_error == pytest.approx(np.abs(expected - actual).max(), abs=1e-5)
    assert cost.agreement == np.mean(expected.argmax(-1) == actual.argmax(-1))


@pytest.mark.parametrize("prune", [1, 80, -0.1, float("nan"), "half"])
def test_a_fraction_out_of_range_is_refused(prune):
    with pytest.raises(InputError, match=r"--prune is .* such as 0\.8"):
        sparsify(small_cnn()[0], prune=prune)


def test_micro_is_refused():
    with pytest.raises(InputError, match="--target micro cannot take a sparse model"):
        sparsify(small_cnn()[0], target="micro")


@pytest.mark.parametrize("kind", ["dense", "conv"])
def test_quantize_and_verify_take_sparse_models(kind):
    dense, samples = pruned_layer(kind, block=16)
    sparse = sparsify(dense).model
    quantized = quantize(sparse, calib=samples).model
    both = sparsify(quantized).model
    assert len(both) < len(quantized)
    measured = sqnr_db(interpret(dense, samples)["y"], interpret(both, samples)["y"])
    assert measured > 30
    report = verify_models(sparse, both, samples)
    assert report.passed
    assert report.outputs[0].sqnr_db == pytest.approx(measured, abs=0.5)


# That detector leaves stale memory in its unused slots, so no two runs of it need agree.
TRAPS = [folder for folder in sorted(SHARED.glob("traps/*/")) if folder.name != "detection_unused_slots"]


@pytest.mark.shared
@pytest.mark.parametrize("folder", TRAPS, ids=lambda folder: folder.name)
def test_odd_models_run_as_their_pruned_dense_twins_do(folder):
    model, data = folder / "model.tflite", folder / "eval.npz"
    sparse, twin = sparsify(model, prune=0.9).model, pruned_but_dense(model, 0.9)
    assert len(sparse) <= len(twin)
    assert all(cost.sqnr_db > 80 for cost in sparsify(twin, data=data, max_samples=4).outputs)
    assert read_model(sparse).files == read_model(model).files


@pytest.mark.tensorflow
@pytest.mark.parametrize("block", [1, 4, 16])
@pytest.mark.parametrize("form", ["float32", "int8"])
@pytest.mark.parametrize("kind", ["dense", "conv", "depthwise"])
def test_no_larger_than_tensorflows(kind, form, block):
    from tensorflow.lite.python.convert import mlir_sparsify

    dense, _ = layer(kind, form, block)
    assert len(sparsify(dense).model) <= len(mlir_sparsify(dense))


@pytest.mark.tensorflow
def test_a_real_model_with_80_percent_zeros_beside_tensorflows():
    from tensorflow.lite.python.convert import mlir_sparsify

    dense = pruned_but_dense(EXAMPLES / "fashion_mnist" / "model.tflite", 0.8)
    samples = {"image": np.random.default_rng(0).random((8, 1, 28, 28, 1), np.float32)}
    ours, theirs = sparsify(dense).model, mlir_sparsify(dense)
    assert len(ours) <= len(theirs) < len(dense) / 2
    assert_same_outputs(dense, ours, samples)
    assert_same_outputs(dense, sparsify(theirs).model, samples)


def test_quantizing_keeps_pruned_weights_at_zero():
    model, net = small_cnn()
    quantized = quantize(pruned_but_dense(model, 0.8), calib=net.samples(), disable_per_channel=True).model
    assert min(each.zeros for each in sparsify(quantized).weights) >= 0.8


def test_a_nan_that_both_models_give_is_no_error_and_hides_none():
    def logarithm(seed):
        net = Net(seed)
        return net.graph(net.op("LOG", [net.dense(net.input("x", 1, 16), 16)])), net

    (graph, net), (other, _) = logarithm(0), logarithm(1)
    data = net.samples(16)
    (cost,) = sparsify(serialize(graph), data=data).outputs
    assert (cost.sqnr_db, cost.max_abs_error) == (200, 0)
    reference = DenseReference(graph, [Sample(0, (values,)) for values in data["x"]], Runtime())
    assert reference.matches(graph)
    assert not reference.matches(other)
