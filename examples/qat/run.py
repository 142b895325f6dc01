"""Train a network on Fashion-MNIST with 4-bit rounding, convert, quantize and verify it, beside one trained in float.

Needs TensorFlow, and the data set's four .gz files: Debian's dataset-fashion-mnist, or a folder given with --data.
"""

import argparse
import gzip
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

import fqtool

BITS = 4
BATCH = 64
CALIBRATION_SAMPLES = 256


def load(folder, split):
    """Images in [0, 1] with shape (n, 28, 28, 1), and their labels."""

    def read(name, header):
        return np.frombuffer(gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes()), np.uint8)[header:]

    return read("images-idx3", 16).reshape(-1, 28, 28, 1) / np.float32(255), read("labels-idx1", 8).astype(np.int32)


def network(seed):
    """A graph with the forward pass and its loss, and a Saver. The optimizer comes later, so it sees the rounding."""
    rng = np.random.default_rng(seed)

    def layer(name, operator, x, shape):
        with tf.name_scope(name):
            weights = rng.normal(0, np.sqrt(2 / np.prod(shape[:-1])), shape)
            x = operator(x, tf.Variable(weights, dtype=tf.float32, name="weights"))
            return tf.nn.bias_add(x, tf.Variable(tf.zeros(shape[-1]), name="bias"))

    convolve = partial(tf.nn.conv2d, strides=2, padding="SAME")
    with tf.Graph().as_default() as graph:
        x = tf.placeholder(tf.float32, (None, 28, 28, 1), name="image")
        x = tf.nn.relu(layer("conv1", convolve, x, (5, 5, 1, 16)))
        x = tf.nn.relu(layer("conv2", convolve, x, (3, 3, 16, 32)))
        x = tf.nn.relu(layer("conv3", convolve, x, (3, 3, 32, 32)))
        x = layer("dense", tf.matmul, tf.reshape(x, (-1, 512)), (512, 10))
        labels, logits = tf.placeholder(tf.int32, (None,), name="labels"), tf.identity(x, name="logits")
        tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits), name="loss")
        return graph, tf.train.Saver()


def train(checkpoint, data, seed, *, steps, rate, start=None, bits=None):
    """Train from the float checkpoint `start`, with rounding if `bits` is given. Saves a checkpoint and its graph."""
    graph, saver = network(seed)
    if bits:
        graph = fqtool.quantize_training(graph, num_bits=bits)
    checkpoint.with_suffix(".pb").write_bytes(graph.as_graph_def().SerializeToString())
    with tf.Session(graph=graph) as session:
        falling = tf.train.cosine_decay(rate, tf.train.create_global_step(), steps)
        step = tf.train.AdamOptimizer(falling).minimize(graph.get_tensor_by_name("loss:0"), tf.train.get_global_step())
        session.run(tf.global_variables_initializer())
        if start:
            session.run("save/restore_without_ranges" if bits else "save/restore_all", {"save/Const:0": str(start)})
        images, labels = data
        for batch in np.random.default_rng([seed, steps]).integers(len(images), size=(steps, BATCH)):
            session.run(step, {"image:0": images[batch], "labels:0": labels[batch]})
        saver.save(session, str(checkpoint), write_meta_graph=False, write_state=False)
    return checkpoint


def convert(checkpoint):
    model = checkpoint.with_suffix(".tflite")
    fqtool.convert(checkpoint.with_suffix(".pb"), model, inputs="image", outputs="logits", checkpoint=checkpoint)
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--output", type=Path, default=Path("build/qat"))
    parser.add_argument(
        "--steps", type=int, default=3000, help="in float; half as many follow, with or without rounding"
    )
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    folder, steps = arguments.output, arguments.steps
    folder.mkdir(parents=True, exist_ok=True)
    training, (images, labels) = load(arguments.data, "train"), load(arguments.data, "t10k")
    fit = partial(train, data=training, seed=arguments.seed)

    # Both sides share the first steps, then take as many more on the same batches.
    start = fit(folder / "start", steps=steps, rate=5e-3)
    plain = fit(folder / "float", steps=steps // 2, rate=2e-3, start=start)
    aware = fit(folder / "aware", steps=steps // 2, rate=2e-3, start=start, bits=BITS)
    # At a rate of zero the weights stay as they are, and only the ranges are measured.
    rounded = fit(folder / "rounded", steps=CALIBRATION_SAMPLES // BATCH, rate=0.0, start=plain, bits=BITS)
    plain, aware, rounded = map(convert, (plain, aware, rounded))

    print(f"{'Model':<16}{'Bytes':>7}{'Accuracy':>10}{'Its source':>12}{'SQNR to it':>12}  Verified")
    for name, source, effort in (
        ("aware_w4a4", aware, "fast"),
        ("after_w4a4", rounded, "fast"),
        ("after_w4a8_fast", plain, "fast"),
        ("after_w4a8", plain, "balanced"),
    ):
        model, calib = folder / f"{name}.tflite", training[0][:CALIBRATION_SAMPLES]
        fqtool.quantize(source, model, calib=calib, weight_bits=BITS, fully_quantize=True, effort=effort)
        report = fqtool.verify_models(source, model, data=images, labels=labels, report=folder / f"{name}.json")
        accuracy = f"{report.accuracy.quantized:>10.2%}{report.accuracy.reference:>12.2%}"
        verdict = "passed" if report.passed else "failed"
        print(f"{name:<16}{model.stat().st_size:>7}{accuracy}{report.outputs[0].sqnr_db:>9.1f} dB  {verdict}")


if __name__ == "__main__":
    main()
