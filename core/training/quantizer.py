"""The nodes that fake-quantize one tensor: its range, fixed or averaged, and the operator that applies it."""

from typing import Any, Final

from fqtool.core.training.graph_def import NodeDef
from fqtool.core.training.ranges import KnownRange

QUANTIZE_AND_DEQUANTIZE: Final = "QuantizeAndDequantizeV2"
FAKE_QUANT: Final = "FakeQuantWithMinMaxVars"
INPUT: Final = "input"
DECAY: Final = 0.999


def quantizer_nodes(known: KnownRange, dtype: int, op_type: str, num_bits: int) -> list[NodeDef]:
    """A small graph that starts at the placeholder INPUT, and whose last node is the fake-quantized tensor."""
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        x = tf.raw_ops.Placeholder(dtype=dtype, name=INPUT)
        x = tf.cast(x, tf.float32, name="ToFloat")  # Adds no node for float32.
        if known.bounds is None:
            axes = tf.range(tf.rank(x, name="Axes/Rank"), name="Axes")
            low = _moving_average(tf.raw_ops.Min(input=x, axis=axes, name="Min"))
            high = _moving_average(tf.raw_ops.Max(input=x, axis=axes, name="Max"))
            if op_type == FAKE_QUANT:
                # This operator shifts a range that lacks zero, and gives NaN for a single value.
                low, high = tf.minimum(low, 0.0, name="Min/WithZero"), tf.maximum(high, 0.0, name="Max/WithZero")
        else:
            low, high = tf.constant(known.bounds[0], name="InputMin"), tf.constant(known.bounds[1], name="InputMax")
        if op_type == FAKE_QUANT:
            x = tf.raw_ops.FakeQuantWithMinMaxVars(inputs=x, min=low, max=high, num_bits=num_bits, name=op_type)
        else:
            x = tf.raw_ops.QuantizeAndDequantizeV2(
                input=x,
                input_min=low,
                input_max=high,
                signed_input=known.signed,
                num_bits=num_bits,
                range_given=True,
                name=op_type,
            )
        tf.cast(x, tf.as_dtype(dtype), name="FromFloat")
    return list(graph.as_graph_def().node)


def _moving_average(value: Any) -> Any:
    """An exponential moving average of `value`. It needs no initializer, since the first run stores `value`."""
    import tensorflow as tf

    with tf.name_scope(f"{value.op.name}/"):
        average = tf.raw_ops.VariableV2(shape=(), dtype=tf.float32, name="Variable")
        started = tf.raw_ops.IsVariableInitialized(ref=average, name="IsInitialized")
        first, later = tf.raw_ops.Switch(data=value, pred=started, name="Switch")
        # In float32 and in this order, to agree with TensorFlow's rewrite bit for bit.
        delta = tf.subtract(average, later) * tf.subtract(1.0, DECAY, name="Rate")
        updated, _ = tf.raw_ops.Merge(inputs=[first, tf.subtract(average, delta, name="Moved")], name="Merge")
        return tf.raw_ops.Assign(ref=average, value=updated, name="AssignValue")
