"""The rewritten model in Keras itself."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from fqtool import InputError, quantize_training
from support.oracle import sqnr_db

pytestmark = pytest.mark.tensorflow

X = np.random.default_rng(0).standard_normal((64, 6), np.float32)
Y = (X[:, 0] + X[:, 1] > 0).astype(np.int32)


def classifier(keras):
    layers = keras.layers
    hidden = [layers.Dense(16, name="hidden"), layers.BatchNormalization(momentum=0.5), layers.ReLU()]
    return keras.Sequential([keras.Input((6,), name="x"), *hidden, layers.Dense(2, "softmax", name="scores")])


def fit(keras, model, epochs=1):
    model.compile(keras.optimizers.Adam(0.03), "sparse_categorical_crossentropy")
    return model.fit(X, Y, batch_size=16, epochs=epochs, verbose=0).history["loss"]


def quantizers(model):
    return [layer for layer in model.layers if type(layer).__name__ == "FakeQuant"]


def test_it_trains_saves_and_loads_and_the_source_stays(keras, tmp_path):
    source = classifier(keras)
    before, model = source.get_weights(), quantize_training(source, num_bits=4)
    losses = fit(keras, model, epochs=10)
    assert losses[-1] < losses[0] / 3
    np.testing.assert_equal(source.get_weights(), before)
    model.save(tmp_path / "qat.keras")
    loaded = keras.saving.load_model(tmp_path / "qat.keras")
    np.testing.assert_array_equal(loaded(X), model(X))
    assert loaded.fit(X, Y, verbose=0).history["loss"][0] < losses[0] / 3


@settings(max_examples=6)
@given(st.data())
def test_any_stack_computes_what_its_source_does(keras, models, data):
    """Before training, only the weights are rounded. After, 8-bit activations add their noise."""
    names = ["conv_norm_relu", "norm_after_relu", "spelled_hard_swish", "excitation", "swish", "residual", "shared"]
    x = y = keras.Input(models.IMAGE)
    for name in data.draw(st.lists(st.sampled_from([*names, "average", "concatenation"]), min_size=1, max_size=3)):
        y = models.CASES[name][1](y)
    source, samples = keras.Model(x, y), np.random.default_rng(0).standard_normal((16, *models.IMAGE), np.float32)
    model = quantize_training(source)
    assert sqnr_db(source(samples), np.asarray(model(samples))) > 35
    assert 22 < sqnr_db(source(samples, training=True), np.asarray(model(samples, training=True))) < 60


def test_ranges_are_moving_averages_and_frozen_in_evaluation(keras):
    model = quantize_training(classifier(keras))
    first = quantizers(model)[0]
    for gain in (1, 3):
        model(X * gain, training=True)
    expected = np.array([[X.min(), X.max()]]) * 2
    np.testing.assert_allclose(first.ranges.numpy(), expected, rtol=1e-6)

    first.batches.assign([[1000.0]])
    model(X * 102, training=True)
    np.testing.assert_allclose(first.ranges.numpy(), expected * 1.5, rtol=1e-5)

    weights = model.get_weights()
    model.predict(X * 50, verbose=0)
    model.trainable = False
    model(X * 50, training=True)
    np.testing.assert_equal(model.get_weights(), weights)


def test_folding_changes_nothing_but_the_rounding_of_the_bias(keras):
    """With the batch's statistics as the moving ones, training and inference are the same function."""
    layers = keras.layers
    norm = layers.BatchNormalization(momentum=0.0, gamma_initializer="random_normal", beta_initializer="ones")
    model = quantize_training(keras.Sequential([keras.Input((6,)), layers.Dense(16), norm]), num_bits=4)
    assert sqnr_db(model(X, training=True), np.asarray(model(X))) > 50


@pytest.mark.parametrize("frozen", ["trainable", "training"])
def test_a_frozen_base_stays_frozen(keras, frozen):
    layers, x = keras.layers, keras.Input((6,))
    base = keras.Sequential([keras.Input((6,)), layers.Dense(8, name="base"), layers.BatchNormalization()])
    base.trainable = frozen != "trainable"
    source = keras.Model(x, layers.Dense(2, "softmax")(base(x, training=False) if base.trainable else base(x)))
    model = quantize_training(source)
    fit(keras, source), fit(keras, model)
    layer = model.get_layer("base")
    assert layer.norm.moving_mean.numpy().any() == base.layers[1].moving_mean.numpy().any()
    assert layer.layer.bias.numpy().any() == base.trainable


def test_names_structures_and_penalties_stay(keras, tmp_path):
    layers, penalty = keras.layers, keras.regularizers.L2(0.1)
    inputs = {name: keras.Input((6,), name=name) for name in "ba"}
    both = layers.Dense(4, "relu", kernel_regularizer=penalty, activity_regularizer=penalty, name="both")
    hidden = both(inputs["a"]) + both(inputs["b"])
    source = keras.Model(
        inputs, [layers.Dense(2, "softmax", name="kind")(hidden), layers.Dense(1, name="size")(hidden)]
    )
    model, losses = quantize_training(source), []
    model.save(tmp_path / "qat.keras")
    model = keras.saving.load_model(tmp_path / "qat.keras")
    assert len(model.trainable_weights) == len(source.trainable_weights)
    for each in (source, model):
        each.compile("sgd", {"kind": "sparse_categorical_crossentropy", "size": "mse"})
        losses.append(each.evaluate({"a": X, "b": -X}, [Y, X[:, 0]], verbose=0, return_dict=True))
    assert losses[1] == pytest.approx(losses[0], rel=0.01)


def test_probabilities_are_not_rounded_before_the_loss(keras):
    source = classifier(keras)
    source.layers[-1].bias.assign([20.0, 0.0])
    loss = fit(keras, quantize_training(source), epochs=2)
    assert loss[0] > loss[1] > 1


def test_ids_and_masks_reach_the_layers_that_are_left_to_calibration(keras):
    layers, x = keras.layers, keras.Input((6,))
    words = layers.Dense(4, "relu")(layers.Embedding(1000, 4, mask_zero=True, name="words")(x[:, :4]))
    source = keras.Model(x, layers.Dense(2)(layers.LSTM(4, name="state")(words)) + layers.Dense(2)(x[:, 4:]))
    with pytest.warns(UserWarning, match="left to calibration") as caught:
        model = quantize_training(source)
    assert [str(each.message).split('"')[1] for each in caught if '"' in str(each.message)] == ["words", "state"]
    samples = np.concatenate([np.random.default_rng(0).integers(1, 1000, (64, 4)) * [1, 1, 0, 0], X[:, :2] / 100], 1)
    assert sqnr_db(source(samples), np.asarray(model(samples, training=True))) > 30


def test_layers_can_be_frozen_and_thawed_afterwards(keras):
    source = classifier(keras)
    source.trainable = False
    model = quantize_training(source)
    for layer in model.layers:
        layer.trainable = layer not in quantizers(model)
    assert len(model.trainable_weights) == 6
    fit(keras, model)
    assert [each.batches.numpy().item() for each in quantizers(model)] == [1, 1, 1]


def odd_models(keras):
    layers, x = keras.layers, keras.Input((6,), name="x")
    inner = keras.Sequential([keras.Input((6,)), layers.Lambda(lambda t: t * t, name="same")])
    image = layers.Reshape((2, 3, 1))(layers.Dense(6)(x))
    masked = layers.Dense(4)(layers.Masking()(layers.Reshape((6, 1))(keras.ops.relu(x))))
    return {
        "constant kernel": keras.Model(x, keras.ops.conv(image, np.ones((2, 2, 1, 1), np.float32))),
        "input as output": keras.Model(x, [layers.Dense(6)(x), x]),
        "lambdas of one name": keras.Model(x, layers.Lambda(lambda t: t + 1, name="same")(inner(x))),
        "a dropped mask": keras.Model(x, layers.LSTM(3)(masked * 2 + 1)),
        "pools as operations": keras.Model(x, keras.ops.average_pool(keras.ops.max_pool(image, 1), 2)),
    }


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_odd_models_compute_what_they_did(keras):
    for name, source in odd_models(keras).items():
        assert sqnr_db(source(X), np.asarray(quantize_training(source)(X, training=True))) > 30, name


@pytest.mark.filterwarnings("ignore:.*left to calibration")
def test_weights_inside_other_layers_are_copied_but_never_untied(keras):
    class Holder(keras.layers.Layer):
        def __init__(self, inner, **options):
            super().__init__(**options)
            self.inner = inner

        def call(self, x):
            return self.inner(x)

        def get_config(self):
            return super().get_config() | {"inner": self.inner}

    x, dense = keras.Input((6,)), keras.layers.Dense(6, name="tied")
    assert quantize_training(keras.Model(x, Holder(dense)(x))).trainable_weights[0] is not dense.kernel
    with pytest.raises(InputError, match=r'"tied" and "holder" share weights'):
        quantize_training(keras.Model(x, Holder(dense, name="holder")(dense(x))))


def test_a_mixed_precision_model_becomes_float32(keras):
    keras.config.set_dtype_policy("mixed_float16")
    try:
        source = classifier(keras)
        model = quantize_training(source)
    finally:
        keras.config.set_dtype_policy("float32")
    assert {layer.compute_dtype for layer in model._flatten_layers(include_self=False)[1:]} <= {"float32"}
    assert sqnr_db(source(X), np.asarray(model(X))) > 35


def test_what_cannot_be_rewritten_is_refused_with_the_way_out(keras):
    class Subclass(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(2)

        def call(self, x):
            return self.dense(x)

    source = classifier(keras)
    for arguments, words in (
        ([Subclass()], r"keras\.Model\(x, model\.call\(x\)\)"),
        ([keras.Sequential([keras.layers.Dense(2)])], "no input shape"),
        ([quantize_training(source)], "rounds in training already"),
        ([source, 6], "4 or 8"),
        ([source, 8, "FakeQuantWithMinMaxVars"], "Leave it out"),
    ):
        with pytest.raises(InputError, match=words):
            quantize_training(*arguments)
    x = keras.Input((6,))
    assert quantize_training(keras.Model(x, Subclass().call(x)))(X).shape == (64, 2)


@pytest.mark.filterwarnings("error:.*left to calibration")
def test_every_layer_of_keras_own_mobilenet_v3_is_rounded(keras):
    source = keras.applications.MobileNetV3Small((64, 64, 3), alpha=0.25, weights=None, classes=10)
    kinds = [type(layer).__name__ for layer in quantize_training(source, 4).layers]
    assert kinds.count("QuantizedLayer") == sum("Conv2D" in type(layer).__name__ for layer in source.layers)
    assert {"BatchNormalization", "ReLU"}.isdisjoint(kinds)
