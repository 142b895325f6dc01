"""Time a check of every tensor of an image model, per sample: fqtool, TensorFlow's debugger and litert-quantizer.

    python benchmarks/verify.py MODEL.tflite SAMPLES.npz --peers /path/to/python-with-tensorflow-and-litert-quantizer

Each tool runs in a process of its own on few samples and on many, and the difference gives its time per sample, so
that imports and loading count for nobody. TensorFlow's debugger is given a debug model, the others a plain one.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def prepare_fqtool(folder, model):
    from fqtool import verify_models

    return lambda data: verify_models(model, folder / "int8.tflite", data, min_sqnr=-100)


def prepare_tensorflow(folder, model):
    import tensorflow as tf

    def run(data):
        samples = [[row] for row in _rows(data)]
        debugger = tf.lite.experimental.QuantizationDebugger
        debugger(quant_debug_model_path=str(folder / "debug.tflite"), debug_dataset=lambda: samples).run()

    return run


def prepare_litert_quantizer(folder, model):
    from ai_edge_litert.interpreter import Interpreter
    from litert_quantizer import quantizer

    ((key, ports),) = Interpreter(model_path=str(model)).get_signature_list().items()
    peer = quantizer.Quantizer(str(model), previous_quantized_model=str(folder / "int8.tflite"))
    return lambda data: peer.validate({key: [{ports["inputs"][0]: row} for row in _rows(data)]}, num_threads=_cores())


TOOLS = {"fqtool": prepare_fqtool, "tensorflow": prepare_tensorflow, "litert-quantizer": prepare_litert_quantizer}


def _rows(data):
    return np.load(data)[:, np.newaxis]


def _cores():
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def _peak_megabytes():
    status = Path("/proc/self/status")
    if status.exists():  # Unlike getrusage, this does not inherit the parent's peak.
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def child(tool, folder, model, *counts):
    run, figures = TOOLS[tool](Path(folder), Path(model)), []
    for count in counts:
        start = time.perf_counter(), time.process_time()
        run(str(Path(folder) / f"{count}.npy"))
        figures.append((time.perf_counter() - start[0], time.process_time() - start[1]))
    print(json.dumps([figures, _peak_megabytes()]))


def measure(python, tool, folder, model, *counts):
    command = [python, __file__, "--child", tool, folder, model, *counts]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{tool} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="a float model with one input and one signature")
    parser.add_argument("samples", type=Path, help="an .npz with its samples")
    parser.add_argument("--peers", default=sys.executable, help="a Python that has tensorflow and litert-quantizer")
    parser.add_argument("--count", type=int, default=100, help="the larger number of samples")
    parser.add_argument("--effort", default="balanced", help="for quantizing the model")
    arguments = parser.parse_args()
    import fqtool

    (samples,) = np.load(arguments.samples).values()
    samples = samples[:, 0] if samples.ndim == 5 else samples
    few, many, most = 4, arguments.count, 4 * arguments.count
    with tempfile.TemporaryDirectory() as name:
        folder, model = Path(name), arguments.model
        for count in (few, many, most):
            np.save(folder / f"{count}.npy", samples[np.arange(count) % len(samples)])
        fqtool.quantize(model, folder / "int8.tflite", calib=samples[-64:], effort=arguments.effort)
        fqtool.quantize(model, folder / "debug.tflite", calib=samples[-64:], effort="fast", enable_numeric_verify=True)
        print(f"{'':18}{'ms a sample':>12}{'times fqtool':>14}{'CPU ms':>8}{'peak MB':>9}")
        times = {}
        for tool in TOOLS:
            python = sys.executable if tool == "fqtool" else arguments.peers
            (_, short, long), peak = measure(python, tool, folder, model, few, few, many)  # The first run warms up.
            times[tool], cpu = np.subtract(long, short) * 1e3 / (many - few)
            print(f"{tool:18}{times[tool]:12.1f}{times[tool] / times['fqtool']:14.1f}{cpu:8.1f}{peak:9.0f}", flush=True)
        peaks = [measure(sys.executable, "fqtool", folder, model, count)[1] for count in (many, most)]
        print(f"fqtool's peak memory: {peaks[0]:.0f} MB on {many} samples, {peaks[1]:.0f} MB on {most}")


if __name__ == "__main__":
    child(*sys.argv[2:]) if sys.argv[1:2] == ["--child"] else main()
