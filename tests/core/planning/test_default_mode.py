import pytest

from support import networks, transformers
from support.judging import quantized, said
from support.models import small_cnn
from support.oracle import operators, partitions, worst_sqnr


def is_dynamic(done):
    in_float = ("FULLY_CONNECTED", "float32") in operators(done.model)
    assert ("dynamic-range kernels" in said(done)) == in_float
    return in_float


def test_a_transformer_gets_dynamic_kernels_which_beat_static_ones(tmp_path):
    model, net = transformers.vision()
    calib, unseen = net.samples(), net.samples()
    default, static = quantized(model, calib, save_recipe=tmp_path / "r.toml"), quantized(model, calib, mode="static")
    assert (is_dynamic(default), is_dynamic(static), set(default.weights)) == (True, False, {"int8"})
    assert worst_sqnr(model, default.model, unseen) > worst_sqnr(model, static.model, unseen) + 1
    assert partitions(default.model) <= partitions(model)
    assert quantized(model, calib, recipe=tmp_path / "r.toml").model == default.model


def test_it_then_needs_no_samples():
    assert is_dynamic(quantized(transformers.language_model()))


@pytest.mark.parametrize(
    "options",
    [{"inference_type": "int8"}, {"fully_quantize": True}, {"input_type": "int8"}, {"target": "micro"}],
    ids=str,
)
def test_a_named_type_is_obeyed(options):
    model, net = networks.transformer()
    assert not is_dynamic(quantized(model, net.samples(), effort="fast", check=False, **options))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('mode = "static"', False),
        ('inference_type = "int8"', False),
        ('[[rule]]\nop = "FULLY_CONNECTED"\ntype = "int8"', False),
        ('[[rule]]\nop = "GELU"\ntype = "float32"', True),
    ],
)
def test_so_is_one_that_a_recipe_names(tmp_path, text, expected):
    (tmp_path / "r.toml").write_text(f"version = 1\n{text}\n")
    model, net = networks.transformer()
    assert is_dynamic(quantized(model, net.samples(), effort="fast", recipe=tmp_path / "r.toml")) == expected


def test_a_convolutional_network_stays_static():
    model, net = small_cnn()
    assert not is_dynamic(quantized(model, net.samples(), effort="fast"))


def test_a_budget_starts_from_dynamic_kernels():
    model, net = networks.transformer()
    reached = min(quantized(model, calib := net.samples(64)).sqnr_db.values())
    done = quantized(model, calib, min_sqnr=reached + 4)
    assert worst_sqnr(model, done.model, net.samples()) > reached + 2


def test_blockwise_weights_then_need_no_mode():
    assert set(quantized(transformers.language_model(), weight_bits=4, block_size=32).weights) == {"int4"}
