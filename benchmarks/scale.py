"""Measure the commands at a usual size and at ten times that: in samples, in operators and in bytes.

    python benchmarks/scale.py [--gigabytes 1]

The models are made here, with random weights. Past 2 gigabytes, their weights lie after the flatbuffer.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from processes import FQTOOL, measure

from fqtool.core.graph.writer import write_model

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from support.models import Net


def image_model(net):
    x = net.conv(net.input("x", 1, 96, 96, 3), 16, activation="relu", stride=2)
    for filters in (32, 48, 64):
        x = net.conv(net.depthwise(x, activation="relu"), filters, size=1, activation="relu", stride=2)
    return net.dense(net.mean(x, 1, 2), 10)


def long_model(net, operators):
    x = net.input("x", 1, 32)
    for _ in range(operators // 4):
        branch = net.dense(net.dense(x, 32, "relu"), 32, weights=net.random(32, 32, spread=0.02))
        x = net.op("TANH", [net.add(x, branch)])
    return x


def heavy_model(net, gigabytes):
    x = net.input("x", 1, 4096)
    for _ in range(round(gigabytes * 1e9 / 4096**2 / 4)):
        x = net.dense(x, 4096, weights=net.rng.standard_normal((4096, 4096), np.float32) / 64)
    return x


def save(work, build, samples, *arguments):
    net = Net()
    with (work / "model.tflite").open("wb") as file:
        write_model(net.graph(build(net, *arguments)), file)
    np.save(work / "data.npy", net.samples(samples)["x"])


def commands(work):
    model, data, result = work / "model.tflite", work / "data.npy", work / "int8.tflite"
    quantize = [FQTOOL, "quantize", model, "--calib", data, "-o", result, "--effort"]
    return {
        "`quantize`, `balanced`": measure(*quantize, "balanced"),
        "`quantize`, `fast`": measure(*quantize, "fast"),
        "`verify`": measure(FQTOOL, "verify", model, result, "--data", data, "--min-sqnr=-100"),
    }


def compare(title, usual, larger):
    for name in usual:
        (seconds, peak), (more_seconds, more_peak) = usual[name], larger[name]
        times = f"{seconds:.1f} to {more_seconds:.1f} | {more_seconds / seconds:.1f}"
        print(f"| {title} | {name} | {times} | {peak:.0f} to {more_peak:.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gigabytes", type=float, default=1.0)
    parser.add_argument("--only-bytes", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)

        def run(*model):
            save(work, *model)
            return commands(work)

        if not arguments.only_bytes:
            print("| From, to | Command | Seconds | Ratio | Peak MB |\n| --- | --- | ---: | ---: | ---: |")
            compare("200 to 2,000 samples", run(image_model, 200), run(image_model, 2000))
            compare("500 to 5,000 operators", run(long_model, 32, 500), run(long_model, 32, 5000))
        save(work, heavy_model, 1, arguments.gigabytes)
        size = (work / "model.tflite").stat().st_size / 1e6
        seconds, peak = measure(
            FQTOOL, "quantize", work / "model.tflite", "--mode", "dynamic", "-o", work / "int8.tflite"
        )
        print(
            f"\n--mode dynamic on {size:.0f} MB: {seconds:.1f} s, peak {peak:.0f} MB, {peak / size:.2f} times the file"
        )


if __name__ == "__main__":
    main()
