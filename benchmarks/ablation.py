"""Measure what the default effort loses without each of its parts, or with each tuning constant doubled.

    python benchmarks/ablation.py [--shared ../shared] [--only MODEL...] [--constants]

Only calibration samples are used: each fold tunes on two thirds of them, and is judged on the rest by its task's SQNR.
"""

import argparse
import os
import pkgutil
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np

import fqtool
from fqtool.core import algorithms
from fqtool.core.algorithms.efforts import EFFORTS
from fqtool.core.algorithms.gptq.algorithm import GPTQ
from fqtool.core.algorithms.range_search.algorithm import RangeSearch
from fqtool.core.base.choices import Effort

FOLDS = 2
BALANCED = EFFORTS[Effort.BALANCED]


def schedule(*changed, **fields):
    by_class = {type(each): each for each in changed}
    listed = tuple(by_class.get(type(each), each) for each in BALANCED.algorithms)
    return mock.patch.dict(EFFORTS, {Effort.BALANCED: replace(BALANCED, algorithms=listed, **fields)})


def constant(name, value):
    return mock.patch(f"{algorithms.__name__}.{name}", value)


def doubled_constants():
    for found in pkgutil.walk_packages(algorithms.__path__, f"{algorithms.__name__}."):
        for name, value in vars(import_module(found.name)).items() if ".budget" not in found.name else ():
            if name.startswith("_") and name.isupper() and type(value) in (int, float) and 1e-9 < value < 1e9:
                path = f"{found.name.removeprefix(algorithms.__name__)[1:]}.{name}"
                yield path, constant(path, 2 * value)


PARTS = {
    "Variants of equalization": schedule(variants=()),
    "Search for weight scales": schedule(GPTQ(scale_work=0), lighter=()),
    "Rules beside MSE": mock.patch.multiple(f"{algorithms.__name__}.range_search.algorithm", _NARROWER=(), _WIDER=()),
    "Headroom": schedule(RangeSearch(tail_weight=0)),
    "Headroom's cross-validation": constant("tuning._FEWEST_TO_CROSS_VALIDATE", 10**9),
    "Fallbacks": schedule(fallbacks=()),
    "Exact pixels": constant("range_search.costs._pixel_range", lambda *_: None),
    "Costs after a softmax": constant("range_search.costs._logits", lambda *_: None),
    "Floor on an input's power": constant("gptq.algorithm._POWER_FLOOR", 0),
    "Floor on sensitivity": constant("analysis.sensitivity._FLOOR", 1e-12),
}
CHANGES = {"": schedule(), **PARTS, **dict(doubled_constants())}


@cache
def folds_of(folder):
    sys.path.append(str(folder.parent))
    (values,) = import_module("load").load(folder, "calib").values()
    places = np.random.default_rng(0).permutation(len(values)) % 3
    return [(values[places != fold], values[places == fold]) for fold in range(FOLDS)]


def task_db(job):
    change, folder, fold = job
    calib, unseen = folds_of(folder)[fold]
    with CHANGES[change]:
        model = fqtool.quantize(folder / "model.tflite", calib=calib, input_type="int8", output_type="int8").model
    report = fqtool.verify_models(folder / "model.tflite", model, unseen, outputs_only=True)
    output = report.outputs[0]
    return output.metrics.get("probability_sqnr_db", output.metrics.get("sqnr_about_mean_db", output.sqnr_db))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--only", nargs="+", default=["ad_autoencoder", "ic_resnet8", "kws_dscnn"])
    parser.add_argument("--constants", action="store_true")
    arguments = parser.parse_args()
    folders = [arguments.shared / "corpus" / name for name in arguments.only]
    if not all(folder.is_dir() for folder in folders):
        parser.error(f"{arguments.shared} lacks these models")
    changes = ["", *(name for name in CHANGES if name and (name in PARTS) != arguments.constants)]
    os.environ["FQTOOL_WORKERS"] = "1"
    print("| Doubled |" if arguments.constants else "| Without |", " | ".join(arguments.only), "| Mean, dB |")
    with ProcessPoolExecutor() as pool:
        found = pool.map(task_db, [(change, each, n) for change in changes for each in folders for n in range(FOLDS)])
        rows = (np.array([[next(found) for _ in range(FOLDS)] for _ in folders]).mean(axis=1) for _ in changes)
        before = next(rows)
        for change, row in zip(changes[1:], rows, strict=True):
            cells = (f"{gain:+.1f}" if gain else "0" for gain in (*(row - before), np.mean(row - before)))
            print(f"| {change} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
