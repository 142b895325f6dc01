"""A case for each operator, and one more wherever options, ranks, broadcasting or constants change the kernel."""

import numpy as np

from fqtool.core.graph.dtypes import FLOAT32, INT8, INT16, INT32, INT64, DType
from fqtool.core.graph.edit import new_options
from fqtool.core.graph.model import Operator
from support.models import Net
from support.operator_cases import Values, case, const, ids, mask, state, weights, x, y

RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4
VALID = 1


def _window(stride=1, **options):
    return {"strideW": stride, "strideH": stride, **options}


def _long(*values):
    return np.array(values, np.int64)


def _layers():
    w, b = weights(4, 3, 3, 8), const(4)
    yield case("CONV_2D", x(), w, b, **_window())
    yield case("CONV_2D", x(), weights(4, 1, 1, 8), b, variant="pointwise", fusedActivationFunction=RELU, **_window())
    yield case("CONV_2D", y(), w, b, variant="strided", **_window(2, padding=VALID))
    yield case("CONV_2D", x(), w, b, variant="dilated", **_window(dilationWFactor=2, dilationHFactor=2))
    yield case("CONV_2D", x(), weights(4, 3, 3, 4), b, variant="grouped", version=6, **_window())
    yield case("CONV_2D", x(2, 4, 4, 3), weights(5, 3, 3, 3), const(5), variant="odd", **_window())
    yield case("CONV_2D", x(), x(4, 3, 3, 8), b, variant="computed", stays_float=(INT16,), **_window())
    w, b, one = weights(1, 3, 3, 8, axis=3), const(8), {"depthMultiplier": 1}
    yield case("DEPTHWISE_CONV_2D", x(), w, b, **_window(**one))
    yield case("DEPTHWISE_CONV_2D", y(), w, b, variant="strided", **_window(2, fusedActivationFunction=RELU6, **one))
    yield case("DEPTHWISE_CONV_2D", x(), w, b, variant="dilated", version=2, **_window(dilationWFactor=2, **one))
    yield case("DEPTHWISE_CONV_2D", x(1, 4, 6, 4), w, b, variant="multiplier", **_window(depthMultiplier=2))
    shape, w = [1, 8, 12, 4], weights(4, 3, 3, 8)
    yield case("TRANSPOSE_CONV", shape, w, x(), const(4), version=3, **_window(2))
    yield case("TRANSPOSE_CONV", shape, w, y(), variant="no-bias", **_window(2))
    fused = _window(2, fusedActivationFunction=RELU)
    yield case("TRANSPOSE_CONV", shape, w, x(), const(4), variant="relu", version=4, **fused)
    w, b = weights(8, 64), const(8)
    yield case("FULLY_CONNECTED", x(1, 64), w, b)
    yield case("FULLY_CONNECTED", y(3, 64), w, None, variant="no-bias", fusedActivationFunction=RELU)
    yield case("FULLY_CONNECTED", x(2, 3, 64), w, b, variant="keep-dims", version=5, keepNumDims=True)
    yield case("FULLY_CONNECTED", x(2, 33), weights(5, 33), const(5), variant="odd")
    yield case("FULLY_CONNECTED", x(1, 64), weights(2, 64), const(2), variant="narrow")
    yield case("FULLY_CONNECTED", x(2, 16), weights(8, 16), b, variant="short")
    yield case("FULLY_CONNECTED", x(2, 16), x(8, 16), b, variant="computed", stays_float=(INT16,))
    yield case("BATCH_MATMUL", x(2, 4, 16), y(2, 16, 6))
    yield case("BATCH_MATMUL", x(2, 16, 4), y(2, 6, 16), variant="adjoint", adjX=True, adjY=True)
    yield case("BATCH_MATMUL", x(2, 3, 4, 16), y(1, 3, 16, 6), variant="broadcast")
    yield case("BATCH_MATMUL", x(2, 4, 16), weights(16, 6, axis=1), variant="weights")
    yield case("BATCH_MATMUL", x(2, 4, 16), weights(6, 16), variant="adjoint-weights", adjY=True)
    yield case("BATCH_MATMUL", x(2, 4, 16), weights(2, 16, 6, axis=2), variant="batched-weights")
    yield case("BATCH_MATMUL", const(4, 16), y(2, 16, 6), variant="constant-left")
    yield case("EMBEDDING_LOOKUP", ids(6, under=20), weights(20, 64))
    yield case("EMBEDDING_LOOKUP", ids(6, under=20), weights(20, 7), variant="odd")
    yield case("EMBEDDING_LOOKUP", ids(6, under=20), weights(20, 2, 32), variant="rank3")
    yield case("EMBEDDING_LOOKUP", ids(6, under=20), x(20, 8), variant="computed")
    yield case("GATHER", weights(20, 64), ids(1, 6, under=20), variant="table")


def _recurrent():
    gates = [*(const(8, 6) for _ in range(4)), *(const(8, 8) for _ in range(4))]
    lstm = [*gates, None, None, None, *(const(8) for _ in range(4)), None, None, state(1, 8), state(1, 8), *[None] * 4]
    tanh = {"fusedActivationFunction": TANH}
    yield case("UNIDIRECTIONAL_SEQUENCE_LSTM", x(1, 5, 6), *lstm, **tanh)
    yield case("UNIDIRECTIONAL_SEQUENCE_LSTM", x(5, 1, 6), *lstm, variant="time-major", timeMajor=True, **tanh)
    yield case("UNIDIRECTIONAL_SEQUENCE_LSTM", x(1, 5, 6), *lstm, variant="clipped", cellClip=1.5, **tanh)
    yield case(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        x(1, 5, 6),
        *lstm,
        variant="relu",
        stays_float=(INT8,),
        fusedActivationFunction=RELU6,
    )
    coupled = [None if n in (0, 4, 11) else each for n, each in enumerate(lstm)]
    yield case("UNIDIRECTIONAL_SEQUENCE_LSTM", x(1, 5, 6), *coupled, variant="coupled", **tanh)
    peepholes = [*gates, const(8), const(8), const(8), *lstm[11:]]
    yield case("UNIDIRECTIONAL_SEQUENCE_LSTM", x(1, 5, 6), *peepholes, variant="peepholes", stays_float=(INT8,), **tanh)
    yield case("LSTM", x(1, 6), *lstm, **tanh)
    both = [*lstm[:17], *lstm[:17], *[state(1, 8)] * 4, *[None] * 9]
    yield case("BIDIRECTIONAL_SEQUENCE_LSTM", x(5, 1, 6), *both, mergeOutputs=True, **tanh)
    rnn = [const(8, 6), const(8, 8), const(8), state(1, 8)]
    yield case("BIDIRECTIONAL_SEQUENCE_RNN", x(1, 5, 6), *rnn, *rnn, None, None, None, mergeOutputs=True, **tanh)
    yield case("RNN", x(1, 6), *rnn, **tanh)
    yield case("UNIDIRECTIONAL_SEQUENCE_RNN", x(1, 5, 6), *rnn, **tanh)
    yield case("SVDF", x(1, 6), const(8, 6), const(8, 4), const(8), state(1, 32), rank=1, fusedActivationFunction=RELU)


def _pairs(kind, second=y, **options):
    yield case(kind, x(), second(), **options)
    yield case(kind, x(1, 4, 1, 8), second(1, 1, 6, 1), variant="broadcast", **options)
    yield case(kind, x(2, 1, 3, 1, 4), second(1, 2, 3, 2, 1), variant="rank5", **options)
    yield case(kind, x(), const(8, low=0.5, high=2), variant="constant", **options)
    yield case(kind, x(), 1.5, variant="scalar", **options)


def _arithmetic():
    for kind in ("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "MAXIMUM", "MINIMUM"):
        yield from _pairs(kind)
        yield case(kind, x(low=-0.002, high=0.005), x(low=-0.04, high=0.01), variant="small")
        yield case(kind, x(low=-200, high=500), x(low=-4000, high=1000), variant="large")
    for kind in ("ADD", "SUB", "MUL"):
        yield case(kind, x(), x(low=-4, high=1), variant="relu6", fusedActivationFunction=RELU6)
        yield case(kind, 1.0, x(), variant="scalar-first")
        yield case(kind, x(low=-0.001, high=0.003), y(), variant="lopsided")
    yield from _pairs("DIV", lambda *shape: x(*shape, low=2, high=5))
    yield case("DIV", y(), x(low=-5, high=-2), variant="negative")
    yield case("DIV", x(low=-0.002, high=0.005), x(low=200, high=500), variant="small")
    yield case("DIV", x(low=-200, high=500), x(low=0.002, high=0.005), variant="large")
    yield case("ADD_N", x(), x(low=-4, high=1), x())
    yield case("CUMSUM", x(), 2)
    yield case("CUMSUM", x(), -1, variant="reversed", exclusive=True, reverse=True)
    yield case("POW", x(low=0.5), 1.5)
    yield case("FLOOR_DIV", y(), x(low=1))
    yield case("FLOOR_MOD", y(), x(low=1))
    yield case("ATAN2", y(), x())
    for kind in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
        first, truth = x(levels=5), (DType.BOOL,)
        yield case(kind, first, x(low=-5, high=2, levels=8), outputs=truth)
        yield case(kind, first, 1.0, variant="scalar", outputs=truth)
        scaled = (INT8, INT16) if kind in ("EQUAL", "NOT_EQUAL") else (INT8,)
        tiny = x(low=-1 / 4096, high=3 / 4096, levels=5)
        yield case(kind, tiny, tiny, variant="small", outputs=truth, stays_float=scaled)
        huge = x(low=-(2**16), high=3 * 2**16, levels=5)
        yield case(kind, huge, huge, variant="large", outputs=truth, stays_float=scaled)


def _functions():
    clamps = ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")
    for kind in (*clamps, "ABS", "NEG", "HARD_SWISH", "GELU", "ELU", "LOGISTIC", "TANH", "EXP"):
        yield case(kind, x(low=-2, high=7))
        yield case(kind, x(low=-0.02, high=0.05) if kind != "TANH" else x(low=-0.2, high=0.5), variant="small")
        yield case(kind, x(low=-12, high=4), variant="negative", floor_db=55)
    yield case("HARD_SWISH", x(low=-3, high=0.01), variant="dip")
    yield case("HARD_SWISH", x(low=-60, high=2), variant="tail", floor_db=20)
    yield case("GELU", x(), variant="approximate", approximate=True)
    for name, alpha in {"": 0.2, "steep": 1.5, "negative": -0.5}.items():
        yield case("LEAKY_RELU", y(), variant=name, alpha=alpha)
    yield case("PRELU", y(), const(1, 1, 8))
    yield case("PRELU", y(), const(1, 4, 6, 8), variant="full")
    yield case("PRELU", x(3, 8, low=-200, high=500), const(8, low=0.1, high=0.3), variant="large")
    for kind in ("LOG", "SQRT", "RSQRT"):
        yield case(kind, x(low=0.5, high=4))
        yield case(kind, x(low=0.0005, high=0.004), variant="small")
        yield case(kind, x(low=500, high=4000), variant="large")
    for kind in ("SQUARE", "SIN", "COS", "FLOOR", "CEIL", "ROUND", "SIGN", "ZEROS_LIKE"):
        yield case(kind, x())
    yield case("SOFTMAX", x(3, 5), beta=1.0)
    yield case("SOFTMAX", x(1, 2, 3, 4, low=-8, high=2), variant="beta", beta=0.5)
    yield case("SOFTMAX", x(3, 5, low=-0.002, high=0.005), variant="small", beta=1.0)
    yield case("SOFTMAX", x(3, 5, low=-20, high=5), variant="large", beta=1.0)
    yield case("LOG_SOFTMAX", x(3, 10))
    yield case("LOG_SOFTMAX", x(1, 2, 3, 8, low=-8, high=2), variant="rank4")
    yield case("L2_NORMALIZATION", x())
    yield case("L2_NORMALIZATION", y(2, 16), variant="rank2")
    yield case("LOCAL_RESPONSE_NORMALIZATION", x(), radius=2, bias=1.0, alpha=0.5, beta=0.5)


def _reductions():
    for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"):
        yield case(kind, x(), filterWidth=2, filterHeight=2, **_window(2, padding=VALID))
        relu = _window(fusedActivationFunction=RELU)
        yield case(kind, x(low=-3, high=4), variant="padded", filterWidth=3, filterHeight=3, **relu)
    for kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"):
        yield case(kind, x(), [1, 2])
        yield case(kind, y(), [1, 2], variant="keep-dims", keepDims=True)
        yield case(kind, x(2, 5, 16), [-1], variant="last", keepDims=True)
        yield case(kind, x(3, 5), [0, 1], variant="all")
        yield case(kind, x(1, 40, 40, 2, low=-100, high=900), [1, 2], variant="long")
        yield case(kind, x(1, 1, 8), [1], variant="single")
    yield case("MEAN", x(1, 260, 260, 1, low=2.95), [1, 2], variant="overflow", stays_float=(INT16,))
    yield case("REDUCE_PROD", x(8, 3, low=-1, high=2), [1])
    yield case("REDUCE_PROD", x(4, 8, low=0.8, high=1.3), [1], variant="long")
    for kind in ("ARG_MAX", "ARG_MIN"):
        yield case(kind, x(levels=9), 3, outputs=(INT32,), outputType=int(INT32))
        yield case(kind, x(levels=9), [1], variant="int64", outputs=(INT64,), outputType=int(INT64))
    yield case("TOPK_V2", x(3, 10, levels=9), 4, outputs=(FLOAT32, INT32))
    for kind in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
        yield case(kind, x(), [8, 12])
        yield case(kind, y(), [7, 9], variant="corners", version=3, alignCorners=True)
        yield case(kind, x(), [8, 12], variant="half-pixel", version=3, halfPixelCenters=True)
        yield case(kind, x(), [32, 48], variant="eightfold", version=3, halfPixelCenters=True)
    yield case("SEGMENT_SUM", x(4, 3), [0, 0, 1, 1])
    for kind in ("SUM", "MAX", "MIN", "PROD"):
        yield case(f"UNSORTED_SEGMENT_{kind}", x(4, 3), [1, 0, 1, 0], 2)


def _moves():
    two, margins = (FLOAT32, FLOAT32), [[0, 0], [1, 2], [2, 1], [0, 0]]
    yield case("RESHAPE", x(), [4, 48])
    yield case("SQUEEZE", x(), squeezeDims=[0])
    yield case("EXPAND_DIMS", x(4, 6), 1)
    yield case("TRANSPOSE", x(), [0, 3, 1, 2])
    yield case("TRANSPOSE", x(2, 3, 2, 3, 4), [4, 1, 0, 3, 2], variant="rank5", version=4)
    yield case("CONCATENATION", x(), y(), axis=3)
    yield case("CONCATENATION", x(2, 3), const(1, 3), x(4, 3), variant="constant")
    yield case("PACK", x(3, 4), y(3, 4), valuesCount=2, axis=1)
    yield case("UNPACK", x(3, 2, 4), outputs=two, num=2, axis=1)
    yield case("SPLIT", 3, x(), outputs=two, numSplits=2)
    yield case("SPLIT_V", x(), [3, 5], 3, outputs=two, numSplits=2)
    yield case("SLICE", x(), [0, 1, 2, 0], [1, 2, 3, -1])
    yield case("SLICE", x(2, 3, 2, 3, 4), [0, 1, 0, 1, 1], [2, 2, 1, 2, 2], variant="rank5", version=5)
    yield case("STRIDED_SLICE", x(), [0, 0, 5, 1], [1, 4, 0, 8], [1, 2, -1, 3])
    yield case("STRIDED_SLICE", x(3, 8), [1, 0], [2, 0], [1, 1], variant="masks", endMask=2, shrinkAxisMask=1)
    yield case("PAD", x(), margins)
    yield case("PAD", x(3, 4, low=2, high=5), [[1, 0], [0, 2]], variant="rank2")
    yield case("PAD", x(1, 2, 2, 3, 4), [[0, 0], *margins], variant="rank5", version=4)
    yield case("PADV2", x(), margins, -2.5)
    yield case("MIRROR_PAD", x(), margins)
    yield case("MIRROR_PAD", y(), margins, variant="symmetric", mode=1)
    yield case("GATHER", x(), ids(3, under=6), axis=2)
    yield case("GATHER", x(2, 5, 3), ids(2, 4, under=5), variant="batched", version=5, axis=1, batchDims=1)
    yield case("GATHER", x(5, 3), _long(4, 0, 2), variant="int64")
    yield case("GATHER_ND", x(4, 4, 3), ids(5, 2, under=4))
    yield case("GATHER_ND", const(4, 8), ids(5, 1, under=4), variant="table")
    yield case("TILE", x(2, 3), [2, 3])
    yield case("BROADCAST_TO", x(3, 1), [2, 3, 4], version=2)
    yield case("REVERSE_V2", x(), [2])
    yield case("REVERSE_SEQUENCE", x(2, 5, 3), [3, 5], seqDim=1)
    yield case("SELECT", mask(), x(), y())
    yield case("SELECT", mask(3), x(3, 4), y(3, 4), variant="rows")
    yield case("SELECT_V2", mask(), x(), y())
    yield case("SELECT_V2", mask(1, 1, 6, 1), x(), -2.0, variant="broadcast")
    yield case("FILL", [2, 3], Values((), -1, 3))
    yield case("ONE_HOT", ids(5, under=4), 4, 2.0, -0.5, axis=-1)
    yield case("SPARSE_TO_DENSE", [[0, 1], [2, 2]], [3, 4], x(2), -0.5)
    yield case("SCATTER_ND", [[3], [0]], x(2, 4), [5, 4])
    yield case("SCATTER_ND", [[3], [3]], x(2, 4, low=-3), [5, 4], variant="repeated", stays_float=(INT8,))
    yield case("MATRIX_DIAG", x(2, 4))
    yield case("MATRIX_SET_DIAG", x(2, 4, 4), y(2, 4))
    yield case("DYNAMIC_UPDATE_SLICE", x(4, 6), y(2, 3), ids(2, under=3))
    yield case("SPACE_TO_DEPTH", x(), blockSize=2)
    yield case("DEPTH_TO_SPACE", x(), blockSize=2)
    yield case("SPACE_TO_BATCH_ND", x(), [2, 2], [[1, 1], [0, 2]])
    yield case("SPACE_TO_BATCH_ND", x(1, 6, 4), [2], [[1, 1]], variant="rank3", version=3)
    yield case("BATCH_TO_SPACE_ND", x(4, 2, 3, 2), [2, 2], [[0, 1], [1, 0]])
    yield case("HASHTABLE_LOOKUP", ids(6, under=5), [0, 2, 3], const(3, 8), outputs=(FLOAT32, DType.UINT8))
    yield case("DILATE", x(3, 4), [2, 2], -0.5)
    edges = {"edgePaddingLow": [1, 0], "edgePaddingHigh": [0, 2], "interiorPadding": [1, 0]}
    yield case("STABLEHLO_PAD", x(3, 4), -0.5, **edges)
    rows = {"offsetDims": [1], "collapsedSliceDims": [0], "startIndexMap": [0], "sliceSizes": [1, 3]}
    yield case("STABLEHLO_GATHER", x(5, 3), ids(4, 1, under=5), output_rank=2, indexVectorDim=1, **rows)
    for kind in ("MAXIMUM", "MINIMUM", "ADD", "MULTIPLY"):
        yield case(f"STABLEHLO_{kind}", x(), y())
    yield case("SHAPE", x(), outputs=(INT32,), outType=int(INT32))
    yield case("RANK", x(), outputs=(INT32,))


def _loop(net, data):
    condition, body = Net(prefix="condition/"), Net(prefix="body/")
    turns, _ = condition.input("turns", dtype=INT32), condition.input("seen", *data.shape)
    verdict = condition.op("LESS", [turns, 3], dtype=DType.BOOL)
    turns, carried = body.input("done", dtype=INT32), body.input("carried", *data.shape)
    results = body.op("ADD", [turns, 1], options="AddOptions", dtype=INT32), body.mul(carried, 0.8)
    result = net.op("WHILE", [0, data], data.shape, "WhileOptions", condSubgraphIndex=1, bodySubgraphIndex=2)
    net.operators[-1].outputs.insert(0, turns.like("count", INT32))
    return net.graph(result, callees=[condition.subgraph(verdict), body.subgraph(*results)])


def _branches(net, truth, data):
    first, second = Net(prefix="then/"), Net(prefix="else/")
    callees = [
        first.subgraph(first.mul(first.input("scaled", *data.shape), 0.5)),
        second.subgraph(second.add(second.input("shifted", *data.shape), -2.0)),
    ]
    result = net.op("IF", [truth, data], data.shape, "IfOptions", thenSubgraphIndex=1, elseSubgraphIndex=2)
    return net.graph(result, callees=callees)


def _variable(net, data):
    handle = net.op("VAR_HANDLE", [], (), "VarHandleOptions", dtype=DType.RESOURCE, container="", sharedName="kept")
    net.operators.append(Operator("ASSIGN_VARIABLE", [handle, data], [], new_options("AssignVariableOptions")))
    return net.graph(net.op("READ_VARIABLE", [handle], data.shape))


def _control():
    yield case("WHILE", x(2, 8), build=_loop)
    yield case("IF", mask(1), x(2, 8), build=_branches)
    yield case("ASSIGN_VARIABLE", x(2, 8), build=_variable)
    yield case("READ_VARIABLE", y(2, 8), build=_variable)


CASES = [*_control(), *_layers(), *_recurrent(), *_arithmetic(), *_functions(), *_reductions(), *_moves()]
NAMED = {str(each): each for each in CASES}
