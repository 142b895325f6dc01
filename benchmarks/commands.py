"""Time `fqtool quantize` beside TensorFlow and litert-quantizer: whole commands, imports included, taking turns.

python benchmarks/commands.py --peers /path/to/python-with-both-peers [--shared ../shared] [--case NAME]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from processes import FQTOOL, measure


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", type=Path, required=True)
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--case", default="efficientnet_lite0")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    case, peers = arguments.shared / "corpus" / arguments.case, arguments.shared / "peers"
    if not case.is_dir():
        print(f"Skipped: {case} is absent, and with it the models and the peers' commands.")
        return
    with tempfile.TemporaryDirectory() as work:
        subprocess.run([sys.executable, "-B", case.parent / "load.py", case, work], check=True)
        model, calib, result = case / "model.tflite", Path(work, "calib.npz"), Path(work, "int8.tflite")
        ours = [FQTOOL, "quantize", model, "--calib", calib, "--fully-quantize", "-o", result, "--effort"]
        commands = {
            "TensorFlow": [arguments.peers, peers / "tf_quantize.py", model, calib, result],
            "litert-quantizer": [arguments.peers, peers / "litert_quantize.py", model, calib, result],
            "fqtool, `fast`": [*ours, "fast"],
            "fqtool, `balanced`": [*ours, "balanced"],
        }
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        for command in commands.values():  # Once unmeasured, so that nobody pays for compiling modules.
            measure(*command)
        rounds = [[measure(*command) for command in commands.values()] for _ in range(arguments.rounds)]
    seconds = [statistics.median(each[0] for each in runs) for runs in zip(*rounds, strict=True)]
    print("| Command | Seconds | Speed against TensorFlow | Against litert-quantizer | Peak MB |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for name, taken, runs in zip(commands, seconds, zip(*rounds, strict=True), strict=True):
        peak = max(each[1] for each in runs)
        print(f"| {name} | {taken:.2f} | {seconds[0] / taken:.1f} | {seconds[1] / taken:.1f} | {peak:.0f} |")


if __name__ == "__main__":
    main()
