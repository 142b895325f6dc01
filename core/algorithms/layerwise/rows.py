"""Pick a few of a layer's output positions in each sample, and the row of inputs that each is computed from."""

import numpy as np

from fqtool.core.algorithms.analysis.linear import Linear
from fqtool.core.graph.model import Array
from fqtool.core.graph.schema import VALID_PADDING

_GOLDEN = 0.6180339887498949


class RowPicker:
    """Takes up to `rows` positions from each sample. Each `draw` picks other ones."""

    def __init__(self, linear: Linear, rows: int) -> None:
        self.linear, self.rows = linear, rows
        self._windows: dict[tuple[int, ...], Array] = {}
        self._golden = np.arange(rows) * _GOLDEN

    def outputs(self, draw: int, values: Array) -> Array:
        """As [row, channel]."""
        table = values.reshape(-1, self.linear.outputs)
        return table.take(self._spread(len(table), draw), axis=0)

    def inputs(self, draw: int, values: Array, zero: int = 0) -> Array:
        """As [row, tap, channel], with `zero` in the padding."""
        table, op = values.reshape(-1, self.linear.channels), self.linear.op
        if not op.option("strideH"):
            return np.expand_dims(table.take(self._spread(len(table), draw), axis=0), 1)
        if (windows := self._windows.get(values.shape)) is None:
            windows = _windows(self.linear, values.shape[:3])
            self._windows = {values.shape: windows}
        picked = windows.take(self._spread(len(windows), draw), axis=0)
        rows: Array = table.take(picked, axis=0)
        rows[picked < 0] = zero
        return rows

    def _spread(self, total: int, draw: int) -> Array:
        """Evenly spread positions that fall into no pattern with an image's rows: multiples of the golden ratio."""
        if total <= self.rows:
            return np.arange(total)
        return np.asarray((self._golden + draw * self.rows * _GOLDEN) % 1 * total, np.intp)


def _windows(linear: Linear, shape: tuple[int, ...]) -> Array:
    """For each output position, the input position under each tap, or -1 where there is none."""
    op, places = linear.op, []
    is_valid = op.option("padding") == VALID_PADDING
    for axis, (side, size, taps) in enumerate(zip("HW", shape[1:], linear.taps, strict=True), 1):
        stride, dilation = op.option(f"stride{side}", 1), op.option(f"dilation{side}Factor", 1)
        if op.inputs[0] is linear.input:
            place = _places(size, taps, stride, dilation, is_valid)
        else:  # A transposed convolution writes where the plain one over its output would read.
            given = op.present[0].data
            outputs = size * stride + is_valid * max(taps - stride, 0) if given is None else int(given[axis])
            read, place = _places(outputs, taps, stride, 1, is_valid)[:size], np.full((outputs + 1, taps), -1)
            place[read, np.arange(taps)] = np.arange(len(read))[:, None]
            place = place[:-1]
        places.append(place)
    down, across = places[0][:, None, :, None], places[1][None, :, None, :]
    images = np.arange(shape[0]).reshape(-1, 1, 1, 1, 1) * shape[1] * shape[2]
    windows = np.where((down < 0) | (across < 0), -1, images + down * shape[2] + across)
    return windows.reshape(-1, linear.taps[0] * linear.taps[1])


def _places(size: int, taps: int, stride: int, dilation: int, is_valid: bool) -> Array:
    """Along one axis of a convolution, as [output, tap]."""
    reach = (taps - 1) * dilation + 1
    outputs = (size - reach) // stride + 1 if is_valid else -(-size // stride)
    before = 0 if is_valid else max((outputs - 1) * stride + reach - size, 0) // 2
    places = np.arange(outputs)[:, None] * stride - before + np.arange(taps) * dilation
    return np.where((places >= 0) & (places < size), places, -1)
