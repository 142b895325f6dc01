"""Train the example network on Fashion-MNIST, and write model.tflite with its samples beside this script.

Needs TensorFlow, and the data set's four .gz files: Debian's dataset-fashion-mnist, or a folder given with --data.
"""

import argparse
import gzip
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

CALIBRATION_SAMPLES = 200
EVALUATION_SAMPLES = 500
BATCH = 64


def load(folder, split):
    """Images in [0, 1] with shape (n, 28, 28, 1), and their labels."""
    pixels = gzip.decompress((folder / f"{split}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{split}-labels-idx1-ubyte.gz").read_bytes())
    images = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 28, 28, 1)
    return images.astype(np.float32) / 255, np.frombuffer(labels, np.uint8, offset=8).astype(np.int64)


def normalized(x, layer, *, relu=True):
    x = layers.BatchNormalization(momentum=0.9, name=f"{layer.name}_norm")(layer(x))
    return layers.ReLU(name=f"{layer.name}_relu")(x) if relu else x


def separable(x, filters, name, *, relu=True):
    x = normalized(x, layers.DepthwiseConv2D(3, padding="same", use_bias=False, name=f"{name}_depthwise"))
    return normalized(x, layers.Conv2D(filters, 1, use_bias=False, name=f"{name}_pointwise"), relu=relu)


def network():
    image = keras.Input((28, 28, 1), name="image")
    x = normalized(image, layers.Conv2D(16, 3, strides=2, padding="same", use_bias=False, name="stem"))
    x = normalized(x, layers.Conv2D(32, 3, padding="same", use_bias=False, name="conv"))
    x = layers.MaxPooling2D(name="max_pool")(x)
    x = layers.Add(name="residual")([x, separable(x, 32, "block1", relu=False)])
    x = separable(layers.ReLU(name="residual_relu")(x), 48, "block2")
    x = layers.AveragePooling2D(3, strides=2, name="average_pool")(x)
    x = layers.Dense(48, activation="relu", name="hidden")(layers.Flatten(name="flatten")(x))
    return keras.Model(image, layers.Softmax(name="softmax")(layers.Dense(10, name="logits")(x)), name="net")


def to_tflite(model):
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint(
        "serving_default",
        lambda image: {"probabilities": model(image, training=False)},
        input_signature=[tf.TensorSpec((1, 28, 28, 1), tf.float32, name="image")],
    )
    with tempfile.TemporaryDirectory() as folder:
        archive.write_out(folder, verbose=False)
        content = tf.lite.TFLiteConverter.from_saved_model(folder).convert()
    return with_signature_names(content)


def with_signature_names(content):
    """Name the input and output tensors as the signature does, in place of "serving_default_image:0"."""
    from tensorflow.lite.tools import flatbuffer_utils

    model = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
    (signature,) = model.signatureDefs
    for entry in signature.inputs + signature.outputs:
        model.subgraphs[0].tensors[entry.tensorIndex].name = entry.name
    return flatbuffer_utils.convert_object_to_bytearray(model)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--output", type=Path, default=Path(__file__).parent)
    parser.add_argument("--epochs", type=int, default=4)
    arguments = parser.parse_args()

    keras.utils.set_random_seed(0)
    images, labels = load(arguments.data, "train")
    test_images, test_labels = load(arguments.data, "t10k")

    model = network()
    rate = keras.optimizers.schedules.CosineDecay(5e-3, arguments.epochs * len(images) // BATCH)
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(images, labels, batch_size=BATCH, epochs=arguments.epochs, verbose=2)

    arguments.output.mkdir(parents=True, exist_ok=True)
    (arguments.output / "model.tflite").write_bytes(to_tflite(model))
    np.savez_compressed(arguments.output / "calib.npz", image=images[:CALIBRATION_SAMPLES])
    np.savez_compressed(arguments.output / "eval.npz", image=test_images[:EVALUATION_SAMPLES])
    np.save(arguments.output / "labels.npy", test_labels[:EVALUATION_SAMPLES])

    correct = model.predict(test_images, batch_size=500, verbose=0).argmax(-1) == test_labels
    print(f"Accuracy: {correct.mean():.2%} on the test set, {correct[:EVALUATION_SAMPLES].mean():.2%} on eval.npz")


if __name__ == "__main__":
    main()
