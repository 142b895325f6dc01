"""Small Keras models, each with the operators that its integer form must have."""

import keras
import numpy as np
from keras import layers, ops

IMAGE, SEQUENCE, FEATURES = (8, 8, 4), (12, 4), (12,)


def norm(x):
    return layers.BatchNormalization(momentum=0.5)(x)


def conv(x, filters=4, **options):
    return layers.Conv2D(filters, 3, **{"padding": "same", **options})(x)


def excitation(x):
    """As keras.applications.MobileNetV3Small spells it."""
    x = conv(x)
    gate = layers.Conv2D(4, 1)(layers.GlobalAveragePooling2D(keepdims=True)(x))
    return layers.Multiply()([x, layers.ReLU(6.0)(gate + 3.0) * (1.0 / 6.0)])


def spelled_hard_swish(x):
    x = norm(conv(x))
    return layers.Multiply()([x, layers.ReLU(6.0)(x + 3.0) * (1.0 / 6.0)])


def nested(x):
    """The fusion crosses two boundaries, and both models have a layer called "conv"."""
    first = keras.Sequential([keras.Input(IMAGE), layers.Conv2D(4, 3, name="conv")])
    inner = keras.Input(IMAGE)
    second = keras.Model(inner, norm(first(inner)))
    return layers.Conv2D(4, 3, name="conv")(layers.ReLU()(second(x)))


def shared(x):
    """One normalisation always follows its layer, and so is folded. The other does only once."""
    tower, other = [layers.Conv2D(4, 1), layers.BatchNormalization(momentum=0.5)], layers.Conv2D(4, 1)
    return norm(other(tower[1](tower[0](x)))) + other(tower[1](tower[0](layers.ReLU()(x))))


# The input's shape, the model's function, and the operators but for those that only reshape.
CASES = {
    "conv_norm_relu": (IMAGE, lambda x: layers.ReLU()(norm(conv(x, use_bias=False))), "CONV_2D"),
    "relu6": (IMAGE, lambda x: conv(x, activation="relu6", strides=2), "CONV_2D"),
    "dilated": (IMAGE, lambda x: norm(conv(x, dilation_rate=2)), "CONV_2D"),
    "depthwise": (IMAGE, lambda x: norm(layers.DepthwiseConv2D(3, depth_multiplier=2)(x)), "DEPTHWISE_CONV_2D"),
    "separable": (IMAGE, lambda x: norm(layers.SeparableConv2D(6, 3, 2)(x)), "DEPTHWISE_CONV_2D CONV_2D"),
    "transposed": (IMAGE, lambda x: layers.ReLU()(norm(layers.Conv2DTranspose(6, 3, 2)(x))), "TRANSPOSE_CONV"),
    "conv_1d": (SEQUENCE, lambda x: layers.ReLU()(norm(layers.Conv1D(6, 3, padding="causal")(x))), "PAD CONV_2D"),
    "depthwise_1d": (SEQUENCE, lambda x: layers.DepthwiseConv1D(3, activation="relu")(x), "DEPTHWISE_CONV_2D"),
    "dense": (FEATURES, lambda x: layers.ReLU()(layers.Dropout(0.1)(norm(layers.Dense(6)(x)))), "FULLY_CONNECTED"),
    "dense_on_a_sequence": (SEQUENCE, lambda x: layers.Dense(6, "relu")(x), "FULLY_CONNECTED"),
    "norm_after_relu": (IMAGE, lambda x: norm(conv(x, activation="relu")), "CONV_2D DEPTHWISE_CONV_2D"),
    "norm_first": (FEATURES, lambda x: layers.Dense(6)(layers.ReLU()(norm(x))), "DEPTHWISE_CONV_2D FULLY_CONNECTED"),
    "hard_swish": (IMAGE, lambda x: conv(x, activation="hard_swish"), "CONV_2D HARD_SWISH"),
    "spelled_hard_swish": (IMAGE, spelled_hard_swish, "CONV_2D HARD_SWISH"),
    "hard_sigmoid": (IMAGE, lambda x: conv(x, activation="hard_sigmoid"), "CONV_2D MUL"),
    "excitation": (IMAGE, excitation, "CONV_2D MEAN CONV_2D MUL MUL"),
    "swish": (IMAGE, lambda x: conv(x, activation="swish"), "CONV_2D LOGISTIC MUL"),
    "tanh": (IMAGE, lambda x: conv(conv(x, activation="tanh")), "CONV_2D TANH CONV_2D"),
    "leaky_relu": (IMAGE, lambda x: layers.LeakyReLU(0.1)(conv(x)), "CONV_2D LEAKY_RELU"),
    "softmax": (FEATURES, lambda x: layers.Dense(4, "softmax")(x), "FULLY_CONNECTED SOFTMAX"),
    "residual": (IMAGE, lambda x: layers.ReLU()(layers.Add()([x, norm(conv(x))])), "CONV_2D ADD"),
    "operations": (IMAGE, lambda x: ops.mean(ops.relu(conv(x) - x), (1, 2)), "CONV_2D SUB MEAN"),
    "average": (IMAGE, lambda x: layers.Average()([x, conv(x), conv(x)]), "CONV_2D CONV_2D ADD ADD MUL"),
    "rescaling": (IMAGE, lambda x: conv(layers.Rescaling(2.0, -1.0)(x)), "MUL ADD CONV_2D"),
    "concatenation": (
        IMAGE,
        lambda x: conv(layers.Concatenate()([x, conv(x, activation="relu"), conv(x) * 4])),
        "CONV_2D CONV_2D CONCATENATION CONV_2D",
    ),
    "pools": (
        IMAGE,
        lambda x: layers.AveragePooling2D(3, 1)(layers.ReLU()(layers.MaxPooling2D()(conv(x)))),
        "CONV_2D MAX_POOL_2D AVERAGE_POOL_2D",
    ),
    "moves": (
        IMAGE,
        lambda x: layers.Dense(6)(
            layers.Flatten()(layers.Permute((3, 1, 2))(conv(layers.ZeroPadding2D()(x), strides=4)))
        ),
        "PAD CONV_2D TRANSPOSE FULLY_CONNECTED",
    ),
    "nested": (IMAGE, nested, "CONV_2D CONV_2D"),
    "shared": (IMAGE, shared, "CONV_2D CONV_2D DEPTHWISE_CONV_2D RELU CONV_2D CONV_2D ADD"),
}


def build(name):
    """With every weight random, the batch normalisations' too, and samples for it."""
    keras.utils.set_random_seed(0)
    shape, function, _ = CASES[name]
    x, random = keras.Input(shape, name="x"), np.random.default_rng(0)
    model = keras.Model(x, layers.Identity(name="y")(function(x)))
    for weight in model.weights:
        if len(weight.shape) == 1:
            low = 0.3 if "variance" in weight.name else -1
            weight.assign(random.uniform(low, 1, weight.shape).astype(np.float32))
    return model, random.standard_normal((64, *shape), np.float32)


def with_ranges(model, samples):
    """A few forward passes in training mode, which move the ranges and no weights."""
    for _ in range(6):
        model(samples, training=True)
    return model
