"""Write model.tflite, a dense layer and then the custom operator "Softsign", and data.npy, in the current folder.

A real model gets its custom operators from `fqtool convert --custom-opdefs`. This one needs no TensorFlow.
"""

from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

rng = np.random.default_rng(0)
weights = rng.normal(0, 0.25, (8, 16)).astype(np.float32)
shapes = {"x": [1, 16], "weights": [8, 16], "dense": [1, 8], "y": [1, 8]}
tensors = [schema.TensorT(shape, name=name, buffer=int(name == "weights")) for name, shape in shapes.items()]
dense, custom = schema.BuiltinOperator.FULLY_CONNECTED, schema.BuiltinOperator.CUSTOM
operators = [schema.OperatorT(0, [0, 1, -1], [2]), schema.OperatorT(1, [2], [3])]
model = schema.ModelT(
    version=3,
    operatorCodes=[schema.OperatorCodeT(dense, None, 1, dense), schema.OperatorCodeT(custom, "Softsign", 1, custom)],
    subgraphs=[schema.SubGraphT(tensors, [0], [3], operators)],
    buffers=[schema.BufferT(), schema.BufferT(weights.view(np.uint8).ravel())],
)
builder = flatbuffers.Builder()
builder.Finish(model.Pack(builder), b"TFL3")
Path("model.tflite").write_bytes(builder.Output())
np.save("data.npy", rng.normal(size=(200, 16)).astype(np.float32))
