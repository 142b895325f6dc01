"""Time each kernel beside TensorFlow and a plain memory copy, and the quantizer's hot loops beside NumPy.

    python benchmarks/kernels.py [--gpu]

TensorFlow and a GPU are used where they are present. Each figure is the best of several rounds, and the contenders
take turns, so that a busy moment harms none of them alone.
"""

import argparse
import math
import os
import sys
import time
from functools import partial
from importlib.util import find_spec

import numpy as np

from fqtool.core.kernels import affine, backends, fake_quant, quantize_dequantize, reductions

SIZES = {"64 K": 1 << 16, "1 M": 1 << 20, "16 M": 1 << 24}
CHANNELS = 64
ROUNDS = 15
SECONDS_A_TURN = 0.005

MOST_TIMES_THE_COPY = 1.3  # At 16 M, with out=.
PER_TENSOR_SPEEDUPS = {"1 M": 2, "16 M": 1}
PER_CHANNEL_SPEEDUPS = {"1 M": 10, "16 M": 10, "64 K": 10}
LEAST_SHARE_OF_GPU_BANDWIDTH = 0.8


def best_times(calls, wait=lambda: None):
    """Seconds for each of `calls`. `wait` blocks until queued work is done."""
    repeats = []
    for call in calls:
        for _ in range(2):  # The first call may compile or touch new pages.
            once = timed(call, 1, wait)
        repeats.append(max(1, int(SECONDS_A_TURN / once)))
    rounds = [[timed(call, count, wait) for call, count in zip(calls, repeats, strict=True)] for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def timed(call, repeats, wait):
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    wait()
    return (time.perf_counter() - start) / repeats


def cases(size, convert):
    """Each kernel's name, with its arguments and options, and the arrays that it reads or writes for each element."""
    random = np.random.default_rng(0)
    x, gradients = (convert(random.standard_normal((size // CHANNELS, CHANNELS), np.float32)) for _ in range(2))
    scalars = [convert(np.array(bound, np.float32)) for bound in (-2, 3)]
    vectors = [convert(bound * np.linspace(0.5, 1, CHANNELS, dtype=np.float32)) for bound in (-2, 3)]
    for name, bounds in (("args", [-2.0, 3.0]), ("vars", scalars), ("vars_per_channel", vectors)):
        yield f"fake_quant_with_min_max_{name}", (x, *bounds), {}, 2
        yield f"fake_quant_with_min_max_{name}_gradient", (gradients, x, *bounds), {}, 3
    yield "quantize_and_dequantize_v2", (x, -2.0, 3.0), {"range_given": True}, 2
    yield "quantize_and_dequantize_v2", (x, 0.0, 0.0), {"range_given": False}, 3
    yield "quantize_and_dequantize_v2_gradient", (gradients, x, *scalars), {}, 3


def label(name, options):
    short = name.removeprefix("fake_quant_with_min_max_").replace("quantize_and_dequantize", "qdq")
    return short + (", own range" if options.get("range_given") is False else "")


def ours(name):
    return getattr(fake_quant, name, None) or getattr(quantize_dequantize, name)


def theirs(tf, name):
    def gradient(gradients, x, low, high):
        return tf.raw_ops.QuantizeAndDequantizeV4Grad(gradients=gradients, input=x, input_min=low, input_max=high)

    return gradient if name == "quantize_and_dequantize_v2_gradient" else getattr(tf.quantization, name)


def load_tensorflow():
    if not find_spec("tensorflow"):
        print("TensorFlow is not installed, so its columns and the targets against it are left out.")
        return None
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow as tf

    tf.config.set_visible_devices([], "GPU")
    print(f"TensorFlow {tf.__version__}, eager, on the CPU, with its inputs already tensors")
    return tf


def row(first, *cells):
    print(f"{first:<27}" + "".join(f"{cell:>13}" for cell in cells))


def microseconds(seconds):
    return f"{seconds * 1e6:,.1f} us"


def compare_on_cpu(tf, size_name, size):
    """Prints a table, and returns the targets that it missed."""
    row(
        f"\n{size_name} elements".ljust(28),
        "copy",
        "out=",
        "out= / copy",
        "new array",
        *["TensorFlow", "TF / new"] * bool(tf),
    )
    misses = []
    tensor_cases = list(cases(size, tf.constant)) if tf else []
    for index, (name, arguments, options, _) in enumerate(cases(size, np.asarray)):
        out = np.empty_like(arguments[0])
        kernel = partial(ours(name), *arguments, **options)
        calls = [partial(np.copyto, out, arguments[0]), partial(kernel, out=out), kernel]
        if tf:
            calls.append(partial(theirs(tf, name), *tensor_cases[index][1], **options))
        copy, into, fresh, *peer = best_times(calls)
        title = label(name, options)
        against_peer = [microseconds(peer[0]), f"{peer[0] / fresh:.1f}"] if tf else []
        row(title, microseconds(copy), microseconds(into), f"{into / copy:.2f}", microseconds(fresh), *against_peer)

        if size_name == "16 M" and into / copy > MOST_TIMES_THE_COPY:
            misses.append(f"{title} at 16 M takes {into / copy:.2f} times the copy, not {MOST_TIMES_THE_COPY}")
        wanted = (PER_CHANNEL_SPEEDUPS if "per_channel" in name else PER_TENSOR_SPEEDUPS).get(size_name, 0)
        if tf and peer[0] / fresh < wanted:
            misses.append(f"{title} at {size_name} is {peer[0] / fresh:.2f} times as fast as TensorFlow, not {wanted}")
    return misses


def compare_on_gpu(size_name, size):
    import cupy

    row(f"\n{size_name} elements, GPU".ljust(28), "copy", "out=", "bandwidth")
    misses = []
    for name, arguments, options, arrays in cases(size, cupy.asarray):
        out = cupy.empty_like(arguments[0])
        copy_call = partial(out.data.copy_from_device_async, arguments[0].data, out.nbytes)
        kernel = partial(ours(name), *arguments, **options, out=out)
        copy, into = best_times([copy_call, kernel], cupy.cuda.Device().synchronize)
        title, share = label(name, options), (arrays / into) / (2 / copy)
        row(title, microseconds(copy), microseconds(into), f"{share:.0%}")
        if size_name == "16 M" and share < LEAST_SHARE_OF_GPU_BANDWIDTH:
            misses.append(
                f"{title} on the GPU has {share:.0%} of a copy's bandwidth, not {LEAST_SHARE_OF_GPU_BANDWIDTH:.0%}"
            )
    return misses


def hot_loops(size):
    """Each of the quantizer's loops, and what one would write in NumPy without it."""
    side = math.isqrt(size)
    x = np.random.default_rng(0).standard_normal((side, side), np.float32)
    scales = np.abs(x).max(1) / 127
    q = affine.quantize(x, scales, 0, -127, 127, np.int8, 0)

    def plain_error_sums():
        expected = x.ravel().astype(np.float64)
        errors = q.ravel() * 0.03 - expected
        return np.square(expected).sum(), np.square(errors).sum(), errors.sum(), np.abs(errors).max()

    return {
        "min_max": (lambda: reductions.min_max(x), lambda: (x.min(), x.max())),
        "channel_min_max, first axis": (lambda: reductions.channel_min_max(x, 0), lambda: (x.min(1), x.max(1))),
        "channel_min_max, last axis": (lambda: reductions.channel_min_max(x, 1), lambda: (x.min(0), x.max(0))),
        "histogram": (lambda: reductions.histogram(x, -4, 4, 2048), lambda: np.histogram(x, 2048, (-4, 4))),
        "error_sums": (lambda: reductions.error_sums(x, q, 0.03), plain_error_sums),
        "quantize": (
            lambda: affine.quantize(x, scales, 0, -127, 127, np.int8, 0),
            lambda: np.clip(np.rint(x / scales[:, None]), -127, 127).astype(np.int8),
        ),
        "dequantize": (lambda: affine.dequantize(q, scales, 0, 0), lambda: q * scales[:, None]),
    }


def compare_hot_loops():
    sizes = {"1 K": 1 << 10, "64 K": 1 << 16, "1 M": 1 << 20}
    row("\nHot loops, one thread".ljust(28), *(cell for name in sizes for cell in (name, "NumPy / it")))
    tables = [hot_loops(size) for size in sizes.values()]
    for name in tables[0]:
        times = [best_times(table[name]) for table in tables]
        row(name, *(cell for own, plain in times for cell in (microseconds(own), f"{plain / own:.1f}")))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="time only the CUDA kernels, and fail without a GPU")
    only_gpu = parser.parse_args().gpu
    print(*backends.describe(), sep="\n", flush=True)
    misses, problem = [], backends.gpu_problem()
    if only_gpu and problem:
        sys.exit("There is nothing to time while the CUDA kernels are off.")
    if not only_gpu:
        tf = load_tensorflow()
        misses += [miss for size in SIZES.items() for miss in compare_on_cpu(tf, *size)]
        compare_hot_loops()
    if problem:
        print(f"\nThe GPU and its target are left out: {problem}.")
    else:
        misses += [miss for size in SIZES.items() for miss in compare_on_gpu(*size)]
    print("\n" + ("\n".join(f"MISSED: {miss}" for miss in misses) or "Every target that was measured holds."))


if __name__ == "__main__":
    main()
