"""Print the latency tables of docs/benchmarks.md.

    python benchmarks/latency.py --peers PEERS [--shared ../shared] [--only NAME...]

PEERS is a Python with TensorFlow. The timer and the judge of the tasks share no code with fqtool.
"""

import argparse
import math
import subprocess
import sys
import tempfile
from pathlib import Path

from accuracy import heading, latencies, row
from ai_edge_litert.interpreter import Interpreter

import fqtool

INTEGER = {"input_type": "int8", "output_type": "int8"}  # Unlike --fully-quantize, it allows a custom operator.
OTHERS = ({"inference_type": "int16"}, {"mode": "dynamic"})


def partitions(model):
    interpreter = Interpreter(model_content=model)
    interpreter.allocate_tensors()
    return sum(op["op_name"] == "DELEGATE" for op in interpreter._get_ops_details())


def tensorflows(folder, work, arguments):
    """None where TensorFlow fails."""
    script, result = arguments.shared / "peers" / "tf_quantize.py", work / "tensorflow.tflite"
    command = [arguments.peers, "-B", script, folder / "model.tflite", work / "calib.npz", result]
    return None if subprocess.run(command, capture_output=True, check=False).returncode else result.read_bytes()


def measure(folder, work, arguments):
    import load
    import task

    load.main(folder, work)
    model, evaluation, errors = folder / "model.tflite", load.load(folder, "eval"), []
    calib = fqtool.calibrate(model, calib=work / "calib.npz")
    ours = []
    for options in ({}, INTEGER):
        ours.append(fqtool.quantize(model, work / "ours.tflite", calib=calib, **options).model)
        errors.append(task.errors(folder, work / "ours.tflite", evaluation))
    others = [fqtool.quantize(model, calib=calib, effort="fast", **options).model for options in OTHERS]
    theirs = tensorflows(folder, work, arguments)
    models = [model.read_bytes(), *ours, *others, *filter(None, [theirs])]
    times = latencies(models, seconds=15.0)
    cells = [f"{time / times[0]:.2f} ({partitions(each)})" for time, each in zip(times[1:], models[1:], strict=True)]
    against = [cells.pop(), f"{times[1] / times[-1]:.2f}"] if theirs else ["fails", ""]
    gain = min(20 * math.log10(errors[1][name] / errors[0][name]) for name in errors[0])
    row(f"`{folder.name}`", f"{times[0] * 1e3:.3g}", cells[0], *against, cells[1], f"{gain:+.1f}", *cells[2:])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", required=True)
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--only", nargs="+", metavar="NAME")
    arguments = parser.parse_args()
    folders = sorted(path.parent for path in arguments.shared.glob("corpus/*/case.json"))
    if not (folders := [each for each in folders if not arguments.only or each.name in arguments.only]):
        parser.error(f"{arguments.shared} holds no such corpus")
    sys.path += [str(arguments.shared / "corpus"), str(arguments.shared / "peers")]
    heading(
        *("Model", "Float, ms", "Default", "TensorFlow", "Default over TensorFlow"),
        *("All integer", "Default's task gain over it, dB", "int16", "Dynamic"),
    )
    for folder in folders:
        with tempfile.TemporaryDirectory() as work:
            measure(folder, Path(work), arguments)


if __name__ == "__main__":
    main()
