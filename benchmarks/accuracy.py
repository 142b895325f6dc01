"""Print the table of docs/accuracy.md, and draw its plot.

    python benchmarks/accuracy.py [--shared ../shared] [--plot docs/images/accuracy.png] [--algorithms]

Models are judged by the corpus's own scorer, which shares no code with fqtool. The plot needs matplotlib.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import fqtool
from fqtool.core.algorithms.bias_correction import BiasCorrection
from fqtool.core.algorithms.effective_range import EffectiveRangeClipping
from fqtool.core.algorithms.efforts import EFFORTS, Schedule
from fqtool.core.algorithms.equalization.algorithm import CrossLayerEqualization
from fqtool.core.algorithms.gptq.algorithm import GPTQ
from fqtool.core.algorithms.range_search.algorithm import RangeSearch
from fqtool.core.base.choices import Effort

MOST_GAIN_DB = 15  # So that one rescued model does not carry a mean.
ALONE = {
    "Effective ranges": EffectiveRangeClipping(),
    "Range search": RangeSearch(),
    "Equalization": CrossLayerEqualization(),
    "Bias correction": BiasCorrection(),
    "GPTQ": GPTQ(),
}


class Case:
    def __init__(self, folder, work):
        import load
        import score

        self.name, self.model, self.result = folder.name, folder / "model.tflite", work / "int8.tflite"
        self.calib, evaluation = load.load(folder, "calib"), load.load(folder, "eval")
        self.peers = json.loads((folder / "peers.json").read_text("utf-8"))
        self.score = lambda: score.score(self.model, self.result, evaluation, **score.case_options(folder))

    def peer(self, *names):
        return max((self.peers[name].get("sqnr_db", -np.inf) for name in names), default=-np.inf)

    def quantize(self, **options):
        start = time.perf_counter()
        done = fqtool.quantize(
            self.model, self.result, calib=self.calib, input_type="int8", output_type="int8", **options
        )
        return {"seconds": time.perf_counter() - start, "model": done.model} | self.score()


def latencies(models, seconds=1.0):
    """The quickest of many interleaved runs of each model."""
    interpreters = [Interpreter(model_content=model, num_threads=1) for model in models]
    for interpreter in interpreters:
        interpreter.allocate_tensors()
    best, end = [np.inf] * len(models), time.perf_counter() + seconds
    while time.perf_counter() < end:
        for number, interpreter in enumerate(interpreters):
            start = time.perf_counter()
            interpreter.invoke()
            best[number] = min(best[number], time.perf_counter() - start)
    return best


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def heading(*titles):
    row(*titles)
    row("---", *["---:"] * (len(titles) - 1))


def against_peers(cases):
    heading("Model", "Better peer", "`fast`", "`balanced`", "`best`", "Size", "Latency", "`best`'s time")
    results = {}
    for case in cases:
        fast, balanced, best = (case.quantize(effort=effort) for effort in Effort)
        results[case.name] = [
            case.peer("tensorflow", "litert-quantizer"),
            *(x["sqnr_db"] for x in (fast, balanced, best)),
        ]
        plain, tuned = latencies([fast["model"], balanced["model"]])
        size = balanced["bytes"] / min(
            case.peers[name].get("bytes", np.inf) for name in ("tensorflow", "litert-quantizer")
        )
        ratios = f"{size:.2f}", f"{tuned / plain:.2f}", f"{best['seconds'] / balanced['seconds']:.1f}"
        row(f"`{case.name}`", *(f"{each:.1f}" for each in results[case.name]), *ratios)
    table = np.array(list(results.values()))
    gains = np.minimum(table[:, 1:] - table[:, :1], MOST_GAIN_DB).mean(axis=0)
    row("Mean gain", "", *(f"**{gain:+.1f}**" for gain in gains), "", "", "")
    return results


def each_algorithm(cases):
    heading("Model", *ALONE)
    gains = []
    for case in cases:
        plain, found = case.quantize(effort="fast")["sqnr_db"], []
        for algorithm in ALONE.values():
            with mock.patch.dict(EFFORTS, {Effort.BALANCED: Schedule(algorithms=(algorithm,))}):
                found.append(case.quantize()["sqnr_db"] - plain)
        row(f"`{case.name}`", *(f"{gain:+.1f}" for gain in found))
        gains.append(found)
    row("Mean", *(f"**{gain:+.1f}**" for gain in np.mean(gains, axis=0)))


def plot(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4), layout="constrained")
    axes, table = figure.subplots(), np.array(list(results.values()))
    axes.hlines(list(results), table.min(axis=1), table.max(axis=1), color="#cccccc", zorder=1)
    marks = [
        ("Better peer", "#555555", "s"),
        ("fast", "#e69f00", "x"),
        ("balanced", "#0072b2", "o"),
        ("best", "#009e73", "*"),
    ]
    for values, (label, colour, marker) in zip(table.T, marks, strict=True):
        axes.scatter(values, list(results), label=label, color=colour, marker=marker, s=50)
    axes.set(xlabel="SQNR of the worst output on unseen samples (dB); further right is better")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--algorithms", action="store_true", help="the gain of each algorithm alone, over fast")
    arguments = parser.parse_args()
    if not (folders := sorted(path.parent for path in arguments.shared.glob("corpus/*/case.json"))):
        parser.error(f"{arguments.shared} holds no corpus")
    sys.path += [str(arguments.shared / "corpus"), str(arguments.shared / "peers")]
    with tempfile.TemporaryDirectory() as work:
        cases = (Case(folder, Path(work)) for folder in folders)
        results = each_algorithm(cases) if arguments.algorithms else against_peers(cases)
    if arguments.plot and results:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
