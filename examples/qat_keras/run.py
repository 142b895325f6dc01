"""Train a small MobileNetV3 on Fashion-MNIST with 4-bit weights, beside a float control and post-training quantization.

Needs TensorFlow, and the data set's four .gz files: Debian's dataset-fashion-mnist, or a folder given with --data.
"""

import argparse
import gzip
import json
from pathlib import Path

import keras
import numpy as np
from ai_edge_litert.interpreter import Interpreter
from keras import layers

import fqtool

BATCH = 128
CALIBRATION_SAMPLES = 500
# Kernel size, expanded channels, output channels, squeeze-and-excitation, activation and stride.
BLOCKS = (
    (3, 16, 16, True, "relu", 1),
    (3, 48, 24, False, "relu", 2),
    (3, 72, 24, False, "relu", 1),
    (5, 96, 40, True, "hard_swish", 2),
    (3, 120, 40, True, "hard_swish", 1),
)


def load(folder, split):
    """Images in [0, 1] with shape (n, 28, 28, 1), and their labels."""
    pixels = gzip.decompress((folder / f"{split}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{split}-labels-idx1-ubyte.gz").read_bytes())
    images = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 28, 28, 1)
    return images.astype(np.float32) / 255, np.frombuffer(labels, np.uint8, offset=8).astype(np.int64)


def normalized(x, layer, activation=None):
    x = layers.BatchNormalization(momentum=0.9)(layer(x))
    return layers.Activation(activation)(x) if activation else x


def inverted_residual(x, size, expanded, filters, excites, activation, stride):
    y = x if expanded == x.shape[-1] else normalized(x, layers.Conv2D(expanded, 1, use_bias=False), activation)
    y = normalized(y, layers.DepthwiseConv2D(size, stride, "same", use_bias=False), activation)
    if excites:
        squeezed = layers.Conv2D(expanded // 4, 1, activation="relu")(layers.GlobalAveragePooling2D(keepdims=True)(y))
        y = layers.Multiply()([y, layers.Conv2D(expanded, 1, activation="hard_sigmoid")(squeezed)])
    y = normalized(y, layers.Conv2D(filters, 1, use_bias=False))
    return layers.Add()([x, y]) if x.shape == y.shape else y


def network():
    image = keras.Input((28, 28, 1), name="image")
    x = normalized(image, layers.Conv2D(16, 3, 2, "same", use_bias=False), "hard_swish")
    for block in BLOCKS:
        x = inverted_residual(x, *block)
    x = layers.GlobalAveragePooling2D()(normalized(x, layers.Conv2D(160, 1, use_bias=False), "hard_swish"))
    x = layers.Dropout(0.2)(layers.Dense(128, activation="hard_swish")(x))
    return keras.Model(image, layers.Dense(10, name="logits")(x))


def train(model, data, epochs, rate):
    schedule = keras.optimizers.schedules.CosineDecay(rate, epochs * -(-len(data[0]) // BATCH))
    model.compile(keras.optimizers.Adam(schedule), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(*data, batch_size=BATCH, epochs=epochs, verbose=2)
    return model


def interpreted(model, images):
    """The real-valued logits of an all-integer model, one picture at a time."""
    run = Interpreter(model_content=model).get_signature_runner()
    scale, zero_point = run.get_input_details()["image"]["quantization"]
    stored = np.clip(np.rint(images / scale) + zero_point, -128, 127).astype(np.int8)
    logits = np.concatenate([run(image=each[None])["logits"] for each in stored]).astype(np.float32)
    scale, zero_point = run.get_output_details()["logits"]["quantization"]
    return (logits - zero_point) * scale


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--output", type=Path, default=Path("build/qat_keras"))
    parser.add_argument("--epochs", type=int, default=6, help="in float, at first")
    parser.add_argument("--extra-epochs", type=int, default=3, help="for the control, and for training with rounding")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    folder = arguments.output
    folder.mkdir(parents=True, exist_ok=True)
    data, (images, labels) = load(arguments.data, "train"), load(arguments.data, "t10k")

    keras.utils.set_random_seed(arguments.seed)
    model = train(network(), data, arguments.epochs, 5e-3)
    models = {"aware": fqtool.quantize_training(model, num_bits=4), "control": model}
    logits = {"float": model.predict(images, 500, verbose=0)}
    for name, each in models.items():
        train(each, data, arguments.extra_epochs, 1e-3).save(folder / f"{name}.keras")
        logits[name] = each.predict(images, 500, verbose=0)

    after = {"calib": data[0][:CALIBRATION_SAMPLES], "weight_bits": 4}
    for name, source, options in (
        ("after_fast", "control", after | {"effort": "fast"}),
        ("after", "control", after),
        ("aware_int4", "aware", {}),
    ):
        done = fqtool.quantize(folder / f"{source}.keras", folder / f"{name}.tflite", fully_quantize=True, **options)
        logits[name] = interpreted(done.model, images)

    figures = {name: float(np.mean(each.argmax(1) == labels)) for name, each in logits.items()}
    trained, stored = logits["aware"], logits["aware_int4"]
    figures["agreement"] = float(np.mean(trained.argmax(1) == stored.argmax(1)))
    figures["sqnr_db"] = float(10 * np.log10(np.square(trained).sum() / np.square(stored - trained).sum()))
    (folder / "figures.json").write_text(json.dumps(figures, indent=2))
    print(*(f"{name:12}{value:.4f}" for name, value in figures.items()), sep="\n")


if __name__ == "__main__":
    main()
