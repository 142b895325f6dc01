"""Print the tables of docs/accuracy.md, and draw its plot.

    python benchmarks/accuracy.py [--shared ../shared] [--plot docs/images/accuracy.png] [--algorithms]

Models are judged by the corpus's own scorer, which shares no code with fqtool. The plot needs matplotlib.
"""

import argparse
import json
import math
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
PEERS = ("tensorflow", "litert-quantizer")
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

        self.name, self.folder, self.result = folder.name, folder, work / "int8.tflite"
        self.calib, self.evaluation = load.load(folder, "calib"), load.load(folder, "eval")
        peers = json.loads((folder / "peers.json").read_text("utf-8"))
        peers = [peers[name] for name in PEERS if "task" in peers[name]]
        self.peers = [each for each in peers if each["float_ops"] == min(one["float_ops"] for one in peers)]

    def quantize(self, **options):
        """Its gains are over the better peer: in SQNR, and in the task's error on which it gains least."""
        import score
        import task

        start, model = time.perf_counter(), self.folder / "model.tflite"
        done = fqtool.quantize(model, self.result, calib=self.calib, input_type="int8", output_type="int8", **options)
        found = {"seconds": time.perf_counter() - start, "model": done.model}
        found |= score.score(model, self.result, self.evaluation, **score.case_options(self.folder))
        errors = task.errors(self.folder, self.result, self.evaluation)
        theirs = {name: min(peer["task"][name] for peer in self.peers) for name in errors}
        name = max(errors, key=lambda each: errors[each] / theirs[each])
        found |= {"error": name, "ours": errors[name], "theirs": theirs[name]}
        found["task_gain"] = 20 * math.log10(theirs[name] / errors[name])
        return found | {"sqnr_gain": found["sqnr_db"] - max(peer["sqnr_db"] for peer in self.peers)}


def latencies(models, seconds=1.0):
    """The quickest of many interleaved runs of each model."""
    interpreters = [Interpreter(model_content=model, num_threads=1) for model in models]
    for interpreter in interpreters:
        interpreter.allocate_tensors()
        for each in interpreter.get_input_details():
            interpreter.set_tensor(each["index"], np.ones(each["shape"], each["dtype"]))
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


def mean_gains(gains):
    return (f"**{gain:+.1f}**" for gain in np.minimum(gains, MOST_GAIN_DB).mean(axis=0))


def against_peers(cases):
    runs = {case: [case.quantize(effort=effort) for effort in Effort] for case in cases}
    efforts = [f"`{effort}`" for effort in Effort]
    gains = {case.name: [each["task_gain"] for each in found] for case, found in runs.items()}
    heading("Model", "Error", "Better peer", "fqtool", *efforts)
    for case, (_, balanced, _) in runs.items():
        errors = (f"{balanced[whose]:.2g}" for whose in ("theirs", "ours"))
        row(f"`{case.name}`", balanced["error"], *errors, *(f"{gain:+.1f}" for gain in gains[case.name]))
    row("Mean gain", "", "", "", *mean_gains(list(gains.values())))
    print()
    heading("Model", *efforts, "Size", "Latency", "`best`'s time")
    for case, (fast, balanced, best) in runs.items():
        plain, tuned = latencies([fast["model"], balanced["model"]])
        size = balanced["bytes"] / min(peer["bytes"] for peer in case.peers)
        ratios = f"{size:.2f}", f"{tuned / plain:.2f}", f"{best['seconds'] / balanced['seconds']:.1f}"
        row(f"`{case.name}`", *(f"{each['sqnr_gain']:+.1f}" for each in runs[case]), *ratios)
    row("Mean gain", *mean_gains([[each["sqnr_gain"] for each in found] for found in runs.values()]), "", "", "")
    return gains


def each_algorithm(cases):
    heading("Model", *ALONE)
    gains = []
    for case in cases:
        options, found = {"task": json.loads((case.folder / "case.json").read_text("utf-8"))["task"]["flag"]}, []
        plain = case.quantize(effort="fast", **options)["task_gain"]
        for algorithm in ALONE.values():
            with mock.patch.dict(EFFORTS, {Effort.BALANCED: Schedule(algorithms=(algorithm,))}):
                found.append(case.quantize(**options)["task_gain"] - plain)
        row(f"`{case.name}`", *(f"{gain:+.1f}" for gain in found))
        gains.append(found)
    row("Mean", *mean_gains(gains))


def plot(gains, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4), layout="constrained")
    axes, table = figure.subplots(), np.array(list(gains.values()))
    axes.hlines(list(gains), table.min(axis=1), table.max(axis=1), color="#cccccc", zorder=1)
    axes.axvline(0, color="#555555", linewidth=1, zorder=1, label="Better peer")
    marks = [("fast", "#e69f00", "x"), ("balanced", "#0072b2", "o"), ("best", "#009e73", "*")]
    for values, (label, colour, marker) in zip(table.T, marks, strict=True):
        axes.scatter(values, list(gains), label=label, color=colour, marker=marker, s=50)
    axes.set(xlabel="Gain in the task's error on unseen samples (dB); 6 dB halves the error")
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
