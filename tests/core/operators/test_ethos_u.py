"""What the ethos-u target says of an operator is what Vela does with it."""

import numpy as np
import pytest

from fqtool import BudgetError, InputError, export, inspect_model, quantize, sparsify, verify_models
from fqtool.core.graph.dtypes import INT32
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.writer import serialize
from fqtool.core.operators.compatibility import cpu_fallbacks, obstacles
from fqtool.core.operators.table import OPERATORS
from support import transformers
from support.consumers import MLPERF_TINY, compiled, corpus_model, on_cpu
from support.judging import said
from support.models import Net, small_cnn
from support.operator_cases import case, const, quantized, weights, x
from support.operator_catalog import CASES, VALID, _window
from support.oracle import operators, worst_sqnr
from support.paths import SHARED
from support.tables import raw_features
from support.targets import ETHOS_U, LITERT

vela = pytest.mark.vela


def _limits():
    """A case on either side of each."""
    image, bias = x(1, 16, 16, 4), const(4)
    for stride, padding in ((3, 0), (4, 0), (5, 0), (5, VALID)):
        step = {"variant": f"stride{stride}-{padding}", **_window(stride, padding=padding)}
        yield case("CONV_2D", image, weights(4, 3, 3, 4), bias, **step)
        yield case("DEPTHWISE_CONV_2D", image, weights(1, 3, 3, 4, axis=3), bias, depthMultiplier=1, **step)
        yield case("MAX_POOL_2D", image, filterWidth=3, filterHeight=3, **step)
    dilated = _window(4, padding=VALID, dilationWFactor=2, dilationHFactor=2)
    yield case("CONV_2D", image, weights(4, 3, 3, 4), bias, variant="stride-dilated", **dilated)
    for size, stride in ((8, 1), (9, 1), (16, 16)):
        yield case("AVERAGE_POOL_2D", image, variant=f"{size}", filterWidth=size, filterHeight=size, **_window(stride))
    for rows in (256, 257):
        tall = _window(padding=VALID, filterWidth=1, filterHeight=rows)
        yield case("MAX_POOL_2D", x(1, rows, 1, 4), variant=f"rows{rows}", **tall)
    for shape, axis in (((1, 4, 6, 8), 3), ((1, 6, 8), 2), ((2, 4, 6, 8), 1), ((1, 4096, 2), 1), ((1, 4097, 2), 1)):
        yield case("MEAN", x(*shape), [axis], variant=f"{shape}", keepDims=True)
    for classes in (127, 128):
        yield case("ARG_MAX", x(1, classes), 1, variant=f"{classes}", outputs=(INT32,), outputType=int(INT32))
    for kind in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
        yield from (case(kind, x(), size, variant=f"{size}") for size in ([16, 24], [12, 18], [8, 24], [2, 3]))
        yield case(kind, x(), [7, 11], variant="aligned", version=3, alignCorners=True)
        yield case(kind, x(1, 1, 1, 8), [5, 7], variant="point")
    for shape, options in (([12, 18], _window(3)), ([9, 13], _window(2, padding=VALID)), ([7, 11], _window(2))):
        yield case("TRANSPOSE_CONV", [1, *shape, 4], weights(4, 3, 3, 8), x(), bias, variant=f"{shape}", **options)
    for steps in ([1, 2, 2, 1], [1, 1, 1, 2]):
        yield case("STRIDED_SLICE", x(), [0, 0, 0, 0], [1, 4, 6, 8], steps, variant=f"{steps}")


EACH = [
    pytest.param(each, str(dtype), id=f"{each}-{dtype}")
    for each in (*CASES, *_limits())
    if each.kind in OPERATORS and (each.kind in ETHOS_U.versions or not each.variant)
    for dtype in OPERATORS[each.kind].versions
    if dtype not in each.stays_float and each.kind not in LITERT.lacks.get(dtype, ())
]


@vela
@pytest.mark.parametrize(("each", "dtype"), EACH)
def test_an_operator_falls_to_the_cpu_just_where_vela_leaves_it(each, dtype):
    model = quantized(each, LITERT, inference_type=dtype, fully_quantize=True, rewrites=False)
    assert (cpu_fallbacks(read_model(model), ETHOS_U) == []) == (on_cpu(model) == [])


@vela
@pytest.mark.shared
@pytest.mark.parametrize("name", MLPERF_TINY)
def test_mlperf_tiny_runs_wholly_on_the_npu(name, tmp_path):
    model = corpus_model(name, tmp_path, target="ethos-u")
    assert on_cpu(model) == on_cpu(model, "ethos-u65-256") == on_cpu(model, "ethos-u85-256") == []


@vela
@pytest.mark.parametrize(("inference_type", "floor"), [("int8", 25), ("int16", 28)])
def test_a_transformer_runs_wholly_on_the_npu(inference_type, floor, tmp_path):
    source, _ = transformers.vision()
    calib, data = ({"x": Net(seed).random(48, 1, 8, 8, 3)} for seed in (1, 2))
    done = quantize(source, calib=calib, target="ethos-u", inference_type=inference_type, save_recipe=tmp_path / "r")
    assert on_cpu(done.model) == []
    assert worst_sqnr(source, done.model, data) > floor
    assert quantize(source, calib=calib, recipe=tmp_path / "r").model == done.model


def _dead_channel():
    net = Net()
    filters = net.random(8, 3, 3, 4, spread=0.2)
    filters[3] *= 1e-12
    return net.model(net.conv(net.input("x", 1, 6, 6, 4), 8, weights=filters, bias=np.ones(8))), net.samples()


@vela
def test_a_16x8_bias_fits_40_bits():
    source, samples = _dead_channel()
    model = quantize(source, calib=samples, inference_type="int16", fully_quantize=True, effort="fast").model
    assert on_cpu(model) == []
    assert worst_sqnr(source, model, samples) > 40
    graph = read_model(model).copy()
    bias = next(graph.operators()).inputs[2]
    bias.data = np.where(np.arange(8) == 3, 2**41, bias.data)
    assert on_cpu(serialize(graph)) == ["CONV_2D"]
    assert "40 bits" in cpu_fallbacks(graph, ETHOS_U)[0]


@vela
def test_four_bit_weights_crash_vela_so_the_target_has_eight():
    source, net = small_cnn()
    options = {"calib": net.samples(), "weight_bits": 4, "effort": "fast"}
    narrow, done = quantize(source, fully_quantize=True, **options).model, quantize(source, target="ethos-u", **options)
    assert on_cpu(narrow) is None
    assert "int4" in obstacles(read_model(narrow), ETHOS_U)[0]
    assert on_cpu(done.model) == []
    assert "no 4-bit weights" in said(done)


def _with_gap():
    net = Net()
    inner = net.conv(net.input("x", 1, 4, 4, 3), 8)
    spread = net.op("DEPTH_TO_SPACE", [inner], (1, 8, 8, 2), "DepthToSpaceOptions", name="spread", blockSize=2)
    return net.model(net.op("GELU", [net.conv(spread, 4)])), net.samples()


def test_what_the_npu_lacks_stays_integer_and_is_named_or_refused():
    source, samples = _with_gap()
    done = quantize(source, calib=samples, target="ethos-u")
    assert {dtype for _, dtype in operators(done.model)} == {"int8"}
    assert ['"spread": it runs on the CPU' in note.text for note in done.notes if note.warning] == [True]
    assert not inspect_model(done.model, target="ethos-u").passed
    with pytest.raises(InputError, match=r'(?s)would run on the CPU.*"spread".*Drop --fully-quantize'):
        quantize(source, calib=samples, target="ethos-u", fully_quantize=True)


def test_an_output_of_a_float_operator_stays_float():
    net = Net()
    source = net.model(net.op("SIN", [net.dense(net.input("x", 1, 8), 4)]))
    found = inspect_model(quantize(source, calib=net.samples(), target="ethos-u").model)
    assert (found.inputs[0].type, found.outputs[0].type) == ("int8", "float32")


@vela
@pytest.mark.parametrize("strip_names", [False, True])
def test_a_compiled_model_is_described_and_exported(strip_names):
    source, samples = _with_gap()
    model = quantize(source, calib=samples, target="ethos-u", strip_names=strip_names).model
    result = compiled(model)
    found = inspect_model(result, target="ethos-u")
    assert inspect_model(result, max_ram="1M").passed
    assert (found.compiled_by, found.macs, found.target.name) == ("Vela", None, "ethos-u")
    assert [each.split()[0] for each in found.target.obstacles] == ["DEPTH_TO_SPACE"]
    assert "Vela compiled it" in inspect_model(result, target="micro").target.obstacles[0]
    done = export(result, data=samples, expected_from=model)
    assert (done.operators, done.samples) == (("DEPTH_TO_SPACE", "ethos-u"), 16)
    assert "resolver.AddEthosU()" in done.files["model_micro.h"]
    for refused in (
        lambda: quantize(result, calib=samples),
        lambda: verify_models(source, result, samples),
        lambda: sparsify(result),
        lambda: export(result, data=samples),
    ):
        with pytest.raises(InputError, match="was compiled by Vela"):
            refused()


@pytest.mark.shared
def test_inspect_describes_a_compiled_file(fqtool):
    done = fqtool("inspect", SHARED / "faults" / "ethos_u" / "compiled.tflite", "--target", "ethos-u")
    assert done.returncode == 0
    assert "Compiled by Vela" in done.stdout


@vela
@pytest.mark.parametrize(("shape", "is_taken"), [((-1, 4, 4, 3), True), ((1, -1, -1, 3), False)])
def test_only_the_batch_may_be_dynamic(shape, is_taken):
    net = Net()
    source = net.model(net.conv(net.input("x", *shape), 4))
    done = quantize(source, calib=net.samples(), target="ethos-u", effort="fast")
    assert (on_cpu(done.model) == []) == ("dynamic axis" not in said(done)) == is_taken


def test_a_budget_that_the_integer_ports_rule_out_names_the_flags():
    source, draw = raw_features()
    options = {"calib": draw(200), "target": "ethos-u", "min_sqnr": 25}
    with pytest.raises(BudgetError, match="add --input-type float32 --output-type float32"):
        quantize(source, **options)
    assert quantize(source, input_type="float32", output_type="float32", **options).trials
