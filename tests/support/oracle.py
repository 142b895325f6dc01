"""Judge models on the real interpreter, with none of fqtool's code."""

from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

_KINDS = {code: name for name, code in vars(schema.BuiltinOperator).items() if isinstance(code, int)}
_TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if isinstance(code, int)}


def _content(model):
    return model if isinstance(model, bytes) else Path(model).read_bytes()


def load(model, xnnpack=True):
    resolver = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=_content(model), experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    return interpreter


def interpret(model, samples, xnnpack=True):
    """Each output of each signature, in real units and stacked, for samples by signature name, run in order."""
    interpreter, rows = load(model, xnnpack), {}
    keys = list(interpreter.get_signature_list())
    for key in keys:
        runner = interpreter.get_signature_runner(key)
        sinks, sources = runner.get_input_details(), runner.get_output_details()
        for values in zip(*(samples[name] for name in sinks), strict=True):
            feed = {name: _stored(value, sinks[name]) for name, value in zip(sinks, values, strict=True)}
            for name, value in runner(**feed).items():
                scale, zero_point = sources[name]["quantization"]
                real = (value.astype(np.float32) - zero_point) * np.float32(scale) if scale else value
                rows.setdefault(name if len(keys) == 1 else f"{key}/{name}", []).append(real)
    return {name: np.stack(values) for name, values in rows.items()}


def _stored(value, details):
    scale, zero_point = details["quantization"]
    if scale:
        limits = np.iinfo(details["dtype"])
        value = np.clip(np.round(value / np.float32(scale)) + zero_point, limits.min, limits.max)
    value = np.asarray(value, details["dtype"])
    return value if value.ndim == len(details["shape"]) else value[np.newaxis]


def sqnr_db(expected, actual):
    signal = np.asarray(expected, np.float64)
    noise = np.square(signal - actual).sum()
    return 10 * np.log10(np.square(signal).sum() / noise) if noise else np.inf


def worst_sqnr(original, quantized, samples, xnnpack=True):
    expected, actual = interpret(original, samples), interpret(quantized, samples, xnnpack)
    assert expected.keys() == actual.keys()
    return min(sqnr_db(expected[name], actual[name]) for name in expected)


def parse(model):
    return schema.ModelT.InitFromPackedBuf(_content(model), 0)


def operators(model):
    """Each operator as its kind and the type of its first output, such as ("CONV_2D", "int8")."""
    parsed = parse(model)
    kinds = [_KINDS[max(code.builtinCode, code.deprecatedBuiltinCode)] for code in parsed.operatorCodes]
    return [
        (kinds[op.opcodeIndex], _TYPES[graph.tensors[op.outputs[0]].type] if len(op.outputs) else None)
        for graph in parsed.subgraphs
        for op in graph.operators
    ]


def tensors(model):
    """The schema's tensors by name."""
    return {tensor.name.decode(): tensor for graph in parse(model).subgraphs for tensor in graph.tensors}


def partitions(model):
    """How many pieces of the first subgraph XNNPACK runs."""
    return sum(op["op_name"] == "DELEGATE" for op in load(model)._get_ops_details())
