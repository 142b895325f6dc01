"""What stays in float, and why."""

import numpy as np
import pytest

from fqtool import InputError
from support.judging import both_efforts, conversions, crossed, holds, in_float, quantized, said
from support.models import Net
from support.oracle import interpret, operators, parse, sqnr_db

PARTS = (slice(0, 4), slice(4, 8))


def swapped(net, x):
    return net.op("TRANSPOSE", [x, [0, 2, 1]], (1, x.shape[2], x.shape[1]))


def pixels(net, x):
    return net.mul(net.op("LOGISTIC", [net.dense(x, 4)]), 640.0)


def scores(net, x):
    return net.op("LOGISTIC", [net.dense(x, 4)])


def packed(net, x):
    parts = [pixels(net, x), scores(net, x)]
    return net.reshape(net.op("PACK", parts, (1, 6, 2, 4), "PackOptions", valuesCount=2, axis=2), 1, 6, 8)


def per_channel(net, x):
    return net.mul(net.op("LOGISTIC", [net.dense(x, 8)]), [640.0] * 4 + [1.0] * 4)


JOINS = {
    "concat": lambda net, x: net.concat([pixels(net, x), scores(net, x)]),
    "pack": packed,
    "transposed": lambda net, x: swapped(
        net, net.concat([swapped(net, pixels(net, x)), swapped(net, scores(net, x))], 1)
    ),
    "levels": lambda net, x: net.concat([net.concat([pixels(net, x), scores(net, x)]) for _ in range(2)], 1),
    "mul": per_channel,
    "mul-reshaped": lambda net, x: net.reshape(per_channel(net, x), 2, 3, 8),
    "mul-levels": lambda net, x: net.concat([per_channel(net, x), per_channel(net, x)], 1),
    "mul-add": lambda net, x: net.add(per_channel(net, x), [8.0] * 4 + [0.0] * 4),
    "concat-scaled": lambda net, x: net.mul(net.concat([pixels(net, x), scores(net, x)]), [0.5] * 4 + [1.0] * 4),
    "concat-normalized": lambda net, x: net.mul(
        net.concat([pixels(net, x), scores(net, x)]), [1 / 640] * 4 + [1.0] * 4
    ),
    "concat-relu": lambda net, x: net.op("RELU", [net.concat([pixels(net, x), scores(net, x)])]),
    "dense": lambda net, x: net.dense(x, 8, weights=net.random(8, 8) * np.repeat([300, 1], 4)[:, None].astype("f")),
}


def detector(join):
    net = Net()
    return net.model(join(net, net.dense(net.input("x", 1, 6, 8), 8, "relu"))), net.samples(48)


@crossed("join", JOINS)
def test_quantities_of_different_sizes_are_joined_in_float(join, options):
    done = holds(*detector(JOINS[join]), 28, PARTS, **options)
    assert any("different sizes" in each.reason for each in done.float_operators)
    assert done.operators["int8"]


@pytest.mark.parametrize("join", ["concat", "mul"])
def test_fully_quantize_warns_of_the_join_by_name(join):
    done = quantized(
        *detector(lambda net, x: net.reshape(JOINS[join](net, x), 6, 8, name="found")), fully_quantize=True
    )
    assert not in_float(done.model)
    assert any(note.warning and '"found" joins' in note.text for note in done.notes)
    assert "RUINED" in said(done)


def test_a_channels_first_output_is_spared_too():
    model, samples = detector(lambda net, x: swapped(net, per_channel(net, x)))
    (expected,), (actual,) = (interpret(each, samples).values() for each in (model, quantized(model, samples).model))
    assert sqnr_db(expected[:, :, 4:], actual[:, :, 4:]) > 28


def test_parts_that_are_joined_and_split_again_keep_their_steps():
    net = Net()
    x = net.input("x", 1, 6, 8)
    joined = JOINS["concat"](net, x)
    parts = [net.op("SLICE", [joined, [0, 0, start], [1, 6, 4]], (1, 6, 4)) for start in (0, 4)]
    holds(net.model(*parts), net.samples(48), 28)


@pytest.mark.parametrize(
    "join",
    [
        lambda net, x: net.concat([net.dense(x, 4), scores(net, x)]),
        lambda net, x: net.softmax(net.dense(x, 8, bias=[-9.0] + [0.0] * 7)),
    ],
)
@pytest.mark.usefixtures("all_int8")
def test_like_quantities_stay_in_integers(join):
    assert not in_float(holds(*detector(join), 28).model)


def with_sine():
    net = Net()
    wave = net.op("COS", [net.reshape(net.op("SIN", [net.dense(net.input("x", 1, 8), 8)], name="wave"), 2, 4)])
    return net.model(net.dense(wave, 4)), net.samples(64)


@both_efforts
def test_operators_without_a_kernel_run_in_one_float_island(effort):
    done = holds(*with_sine(), 28, effort=effort)
    assert in_float(done.model) == ["SIN", "RESHAPE", "COS"]
    assert conversions(done.model) == 4
    assert "no integer kernel" in done.float_operators[0].reason


def test_fully_quantize_lists_what_prevents_it():
    with pytest.raises(InputError, match='SIN "wave": the runtime has no integer kernel'):
        quantized(*with_sine(), fully_quantize=True)


@pytest.mark.parametrize(
    "options", [{"mode": "dynamic"}, {"mode": "weight-only"}, {"inference_type": "float16"}], ids=str
)
def test_an_unknown_custom_operator_passes_through_where_no_data_is_needed(options):
    net = Net()
    middle = net.op("CUSTOM", [net.dense(net.input("x", 1, 8), 8)])
    net.operators[-1].custom_code, net.operators[-1].custom_options = "Mystery", b"\1\2\3"
    model = net.model(net.dense(middle, 4))
    done = quantized(model, **options)
    position = operators(done.model).index(("CUSTOM", "float32"))
    assert bytes(parse(done.model).subgraphs[0].operators[position].customOptions) == b"\1\2\3"
    assert "not checked" in said(done)
    with pytest.raises(InputError, match=r"Mystery.*--custom-op-library"):
        quantized(model, net.samples())


@pytest.mark.parametrize("options", [{}, {"weight_bits": 4, "block_size": 32}], ids=str)
def test_a_dense_layer_whose_input_has_no_stored_shape_still_shrinks(options):
    net = Net()
    hidden = net.dense(net.input("x", 1, 64), 64)
    result = net.dense(hidden, 64)
    hidden.shape = ()
    model = net.model(result)
    assert len(holds(model, net.samples(8), 12, mode="dynamic", **options).model) < len(model) / 2
