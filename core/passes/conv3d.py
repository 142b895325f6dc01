"""CONV_3D has no integer kernel. It is a CONV_2D on each window of frames, stacked along the channels."""

import numpy as np

from fqtool.core.base.notes import Note
from fqtool.core.graph.model import Array, Operator
from fqtool.core.graph.schema import SAME_PADDING
from fqtool.core.graph.values import real_constant
from fqtool.core.passes.rewriter import Replacement, Rewriter, dynamic_shape

_PLANAR_OPTIONS = ("padding", "strideW", "strideH", "dilationWFactor", "dilationHFactor")


def lower_conv3d(rewriter: Rewriter) -> list[Note]:
    for op in rewriter.find("CONV_3D"):
        x, weights, bias = op.present[0], op.present[1].data, op.input(2)
        is_static = len(x.shape) == 5 and -1 not in dynamic_shape(x)[1:] and len(op.outputs[0].shape) == 5
        if is_static and weights is not None and (bias is None or bias.data is not None):
            values = np.zeros(weights.shape[-1], np.float32) if bias is None else real_constant(bias).ravel()
            last, added = _with_bias(rewriter, op)
            if {x.key, last.key} <= rewriter.ranges.keys():
                rewriter.replace(last, _stacked(rewriter, op, last, weights, values + added), rewriter.compute(op))
    count = rewriter.finish()
    return [Note(f"wrote {count} CONV_3D as CONV_2D on stacked frames, which has an integer kernel.")] if count else []


def _with_bias(rewriter: Rewriter, op: Operator) -> tuple[Operator, Array | float]:
    """Converters leave the bias and the activation to an ADD. Returns that and its constant, if there is one."""
    result, readers = op.outputs[0], rewriter.links.consumers(op.outputs[0])
    if len(readers) == 1 and result not in rewriter.links.outputs and not op.option("fusedActivationFunction"):
        reader, position = readers[0]
        constant = reader.present[1 - position].data if reader.kind == "ADD" else None
        if constant is not None and constant.ndim <= 5 and constant.shape[-1:] == (constant.size,) == result.shape[-1:]:
            return reader, constant.ravel()
    return op, 0.0


def _stacked(rewriter: Rewriter, op: Operator, last: Operator, weights: Array, bias: Array) -> Replacement:
    """Every tensor has four axes, which is all that some targets slice."""
    x, new = op.present[0], Replacement(rewriter, last.outputs[0])
    given, wanted = rewriter.ranges[x.key], rewriter.ranges[last.key]
    (batch, depth, height, width, channels), (_, frames, *sides) = dynamic_shape(x), op.outputs[0].shape
    taps, stride, dilation = len(weights), op.option("strideD"), op.option("dilationDFactor")
    span, pixels = (frames - 1) * stride + 1, height * width
    missing = max(span + (taps - 1) * dilation - depth, 0) if op.option("padding") == SAME_PADDING else 0

    clip = new.op("RESHAPE", [x, [-1, depth, pixels, channels]], given, (batch, depth, pixels, channels))
    if missing:
        padding = [[0, 0], [missing // 2, missing - missing // 2], [0, 0], [0, 0]]
        clip = new.op("PAD", [clip, padding], given, (batch, depth + missing, pixels, channels))
    parts = []
    for start in range(0, taps * dilation, dilation):
        bounds = [[0, start, 0, 0], [0, start + span, 0, 0], [1, stride, 1, 1]]
        shape = (batch, frames, pixels, channels)
        parts.append(new.op("STRIDED_SLICE", [clip, *bounds], given, shape, beginMask=0b1101, endMask=0b1101))
    stacked = new.op("CONCATENATION", parts, given, (batch, frames, pixels, taps * channels), axis=3)
    image = (height, width, taps * channels)
    images = new.op("RESHAPE", [stacked, [-1, *image]], given, (x.shape[0] * frames, *image))

    kernel = weights.transpose(4, 1, 2, 0, 3).reshape(weights.shape[4], *weights.shape[1:3], -1)
    options = {name: op.option(name) for name in _PLANAR_OPTIONS}
    options["fusedActivationFunction"] = last.option("fusedActivationFunction")
    maps = new.op("CONV_2D", [images, kernel, bias], wanted, (images.shape[0], *sides), **options)
    for tensor in (images, maps) if batch < 0 else ():
        tensor.shape_signature = (-1, *tensor.shape[1:])
    new.op("RESHAPE", [maps, [-1, frames, *sides]])
    return new
