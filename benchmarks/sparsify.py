"""Prune models to 80% zeros, and compare `sparsify` with TensorFlow's mlir_sparsify. Needs TensorFlow.

    python benchmarks/sparsify.py [MODEL...]

For each model, in float and in int8: both sizes, and whether each result gives the dense model's outputs on the
interpreter, with XNNPACK and without.
"""

import sys
from pathlib import Path

import numpy as np
from tensorflow.lite.python.convert import mlir_sparsify

from fqtool.core.graph.reader import read_model
from fqtool.core.pipeline import quantize
from fqtool.core.sparsity.checks import random_samples
from fqtool.core.sparsity.pipeline import sparsify

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.oracle import load, sqnr_db
from support.paths import EXAMPLES, SHARED
from support.pruned import pruned_but_dense


def first_output(model, values, xnnpack):
    interpreter = load(model, xnnpack)
    for details, value in zip(interpreter.get_input_details(), values, strict=True):
        interpreter.set_tensor(details["index"], value)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def likeness(dense, sparse, values):
    try:
        worst = min(sqnr_db(*(first_output(each, values, x) for each in (dense, sparse))) for x in (True, False))
    except RuntimeError:
        return "fails"
    return "equal" if worst == np.inf else f"{worst:.0f} dB"


def main():
    models = [*map(Path, sys.argv[1:])] or [EXAMPLES / "fashion_mnist/model.tflite", *SHARED.glob("corpus/*/*.tflite")]
    print(f"{'model':28}{'dense':>10}{'fqtool':>10}{'TF':>10}{'ratio':>7}{'fqtool':>8}{'TF':>8}")
    for path in sorted(models):
        graph = read_model(path)
        if any(op.custom_code for op in graph.operators()):
            continue
        values, pruned = random_samples(graph)[0].values, pruned_but_dense(path, 0.8)
        quantized = quantize(pruned, calib=[list(values)], effort="fast", check=False).model
        for name, dense in (("float", pruned), ("int8", quantized)):
            ours, theirs = sparsify(dense).model, mlir_sparsify(dense)
            sizes = f"{len(dense):10}{len(ours):10}{len(theirs):10}{len(ours) / len(theirs):7.2f}"
            verdicts = f"{likeness(dense, ours, values):>8}{likeness(dense, theirs, values):>8}"
            print(f"{path.parent.name + ' ' + name:28}{sizes}{verdicts}", flush=True)


if __name__ == "__main__":
    main()
