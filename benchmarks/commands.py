"""Time `fqtool quantize` beside TensorFlow and litert-quantizer: whole commands, imports included, taking turns.

python benchmarks/commands.py --peers /path/to/python-with-both-peers [--shared ../shared] [--only NAME...]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from processes import FQTOOL, measure


def measured(case, peers, count):
    """The median seconds and the peak megabytes of TensorFlow, litert-quantizer, `fast` and `balanced`."""
    scripts = case.parent.parent / "peers"
    with tempfile.TemporaryDirectory() as work:
        subprocess.run([sys.executable, "-B", case.parent / "load.py", case, work], check=True, capture_output=True)
        model, calib, result = case / "model.tflite", Path(work, "calib.npz"), Path(work, "int8.tflite")
        ours = [FQTOOL, "quantize", model, "--calib", calib, "--fully-quantize", "-o", result, "--effort"]
        commands = [[peers, scripts / f"{name}_quantize.py", model, calib, result] for name in ("tf", "litert")]
        commands += [[*ours, effort] for effort in ("fast", "balanced")]
        # The first round is not counted, so that nobody pays for compiling modules.
        _, *rounds = ([measure(*command) for command in commands] for _ in range(count + 1))
    return [(statistics.median(s for s, _ in runs), max(mb for _, mb in runs)) for runs in zip(*rounds, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", type=Path, required=True)
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--only", nargs="+", default=["efficientnet_lite0", "hand_landmark", "vww_mobilenet"])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if not (arguments.shared / "corpus").is_dir():
        print(f"Skipped: {arguments.shared} is absent, and with it the models and the peers' commands.")
        return
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    titles = ["TensorFlow", "litert-quantizer", "`fast`", "`balanced`"]
    titles += ["`fast` over litert-quantizer", "`balanced` over TensorFlow"]
    print("| Model |", " | ".join(titles), "|\n| --- |" + " ---: |" * len(titles))
    for name in arguments.only:
        found = measured(arguments.shared / "corpus" / name, arguments.peers, arguments.rounds)
        (tensorflow, _), (litert, _), (fast, _), (balanced, _) = found
        cells = [f"{seconds:.1f} s, {peak:.0f} MB" for seconds, peak in found]
        print(f"| `{name}` |", " | ".join(cells), f"| {fast / litert:.2f} | {balanced / tensorflow:.2f} |", flush=True)


if __name__ == "__main__":
    main()
