"""Run inspect, quantize and verify on damaged models. Each run must end in time, in a result or in one message.

    python benchmarks/damaged.py [--count 1000] [--seed 0] [--keep FOLDER] [FOLDER...]

Each FOLDER holds a model.tflite and a calib.npz. Both that model and its quantized form are damaged. Runs are forks
of this process that go through the command's own main(); with --installed each starts the program, which is slower.
"""

import argparse
import os
import random
import select
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import numpy as np

from fqtool.cli.app import main as command
from fqtool.core.base.errors import InputError
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.writer import serialize

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.commands import PROGRAM
from support.mutations import damage
from support.paths import EXAMPLES, SHARED

SAMPLES = 8
PRELOADED = (
    "fqtool.core.pipeline",
    "fqtool.verify.pipeline",
    "ai_edge_litert.interpreter",
    "fqtool.core.inspection",
    "fqtool.cli.render.verify",
)


def run(arguments, options):
    """The exit code (negative for a signal), the seconds taken, and what was printed on standard error."""
    arguments = [str(PROGRAM), *map(str, arguments)]
    (reader, writer), start = os.pipe(), time.monotonic()
    sys.stdout.flush()
    if not (child := os.fork()):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        os.dup2(writer, 2)
        if options.installed:
            os.execv(PROGRAM, arguments)
        sys.argv = arguments
        try:
            command()
        except SystemExit as done:
            os._exit(done.code)
        finally:
            os._exit(3)
    os.close(writer)
    printed = b""
    while select.select([reader], [], [], max(start + 2 * options.seconds - time.monotonic(), 0))[0]:
        if not (chunk := os.read(reader, 1 << 16)):
            break
        printed += chunk
    else:
        os.kill(child, signal.SIGKILL)
    os.close(reader)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return code, time.monotonic() - start, printed.decode(errors="replace")


def outcome(name, code, printed):
    """Failures are in capitals."""
    if code < 0:
        return "SIGNAL"
    if "Traceback" in printed or code not in ((0, 1, 2) if name == "verify" else (0, 2)):
        return "TRACEBACK"
    if code != 2:
        return "processed"
    if "error: " not in printed:
        return "NO MESSAGE"
    return "crash caught" if "crashed" in printed else "hang caught" if "endless" in printed else "refused"


def originals(folders, scratch, options):
    """For each folder: its model, that model quantized, and a few of its samples."""
    for number, folder in enumerate(folders):
        model, quantized, data = folder / "model.tflite", scratch / f"{number}.tflite", scratch / f"{number}.npz"
        with np.load(folder / "calib.npz") as samples:
            np.savez(data, **{name: values[:SAMPLES] for name, values in samples.items()})
        code, _, printed = run(["quantize", model, "--calib", data, "-o", quantized], options)
        if code:
            sys.exit(f"{model} does not quantize even when it is whole:\n{printed}")
        yield model, quantized, data


def damaged(path, rng, readable):
    while True:
        kind, content = damage(path.read_bytes(), rng)
        with suppress(InputError):
            if not readable or serialize(read_model(content)) != serialize(read_model(path)):
                return kind, content


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="of the first model")
    parser.add_argument("--seconds", type=float, default=10, help="that one run may take")
    parser.add_argument("--keep", type=Path, help="save the models that fail or crash here, with what was printed")
    parser.add_argument("--readable", action="store_true", help="only damage that the reader neither refuses nor drops")
    parser.add_argument("--installed", action="store_true")
    options = parser.parse_args()
    folders = options.folders or [
        EXAMPLES / "fashion_mnist",
        *sorted(p.parent for p in SHARED.glob("traps/*/calib.npz")),
    ]
    for name in PRELOADED:
        import_module(name)
    counts, slowest = Counter(), 0.0
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        cases = list(originals(folders, scratch, options))
        broken, output = scratch / "damaged.tflite", scratch / "out.tflite"
        for seed in range(options.seed, options.seed + options.count):
            rng = random.Random(seed)
            model, quantized, data = rng.choice(cases)
            is_float = rng.random() < 0.6
            kind, content = damaged(model if is_float else quantized, rng, options.readable)
            broken.write_bytes(content)
            mode = rng.choice([[], [], ["--effort", "fast"], ["--mode", "dynamic"], ["--inference-type", "int16"]])
            for arguments in (
                ["inspect", broken],
                ["quantize", broken, "--calib", data, "-o", output, *mode],
                ["verify", *((broken, quantized) if is_float else (model, broken)), "--data", data],
            ):
                code, seconds, printed = run(arguments, options)
                result = "TOO SLOW" if seconds > options.seconds else outcome(arguments[0], code, printed)
                counts[arguments[0], result] += 1
                slowest = max(slowest, seconds)
                if result.isupper() or "caught" in result:
                    last = [line for line in printed.splitlines() if "fault in fqtool" not in line][-1:]
                    print(f"seed {seed}, {model.parent.name}, {kind}, {arguments[0]}: {result} {last!a:.160}")
                    if options.keep:
                        options.keep.mkdir(parents=True, exist_ok=True)
                        (options.keep / f"{seed}.tflite").write_bytes(content)
                        (options.keep / f"{seed}.{arguments[0]}.txt").write_text(f"{arguments}\n{printed}", "utf-8")
        temporary = list(scratch.glob(".*"))
    for (name, result), count in sorted(counts.items()):
        print(f"{name:10}{result:14}{count:6}")
    failures = len(temporary) + sum(count for (_, result), count in counts.items() if result.isupper())
    print(f"{options.count} models, {failures} failures, {len(temporary)} files left; slowest run {slowest:.1f} s")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
