"""Whole models, made for each target, give on that target's runtime what the float model gives."""

import numpy as np
import pytest

from fqtool import quantize
from fqtool.core.graph.reader import read_model
from fqtool.core.operators.compatibility import obstacles
from support.operator_cases import run
from support.oracle import sqnr_db
from support.paths import EXAMPLES
from support.targets import KERNELS, RUNTIMES, on

FOLDER = EXAMPLES / "fashion_mnist"
WAYS = {
    "int8": ({"fully_quantize": True}, 22),
    "balanced": ({"fully_quantize": True, "effort": "balanced"}, 22),
    "uint8": ({"inference_type": "uint8"}, 22),
    "int16": ({"inference_type": "int16", "fully_quantize": True}, 28),
    "int4": ({"weight_bits": 4}, 6),
    "per-tensor": ({"disable_per_channel": True}, 18),
    "float16": ({"inference_type": "float16"}, 50),
    "dynamic": ({"mode": "dynamic"}, 22),
    "weight-only": ({"mode": "weight-only"}, 22),
}


@pytest.mark.parametrize(
    ("target", "way"),
    [on(target, way) for target in RUNTIMES for way in WAYS if way not in target.refused_modes],
)
def test_example_runs_on_its_target(target, way):
    (options, floor), source = WAYS[way], (FOLDER / "model.tflite").read_bytes()
    options = {"effort": "fast", "max_samples": 64} | options
    model = quantize(source, calib=FOLDER / "calib.npz", target=target.name, **options).model
    samples = {"image": np.load(FOLDER / "eval.npz")["image"][:24].reshape(-1, 1, 28, 28, 1).astype(np.float32)}
    assert obstacles(read_model(model), target) == []
    for kernels in KERNELS[target.name]:
        assert sqnr_db(run(source, samples)[0], run(model, samples, kernels)[0]) > floor
