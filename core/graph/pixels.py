"""Image inputs that an application fills with raw pixels.

MediaPipe and the Task Library copy pixels into a uint8 input whatever its scale and zero point, so these must say the
same as the normalisation in the model's metadata.
"""

from collections.abc import Iterator

import numpy as np

from fqtool.core.base.intervals import Interval
from fqtool.core.graph.dtypes import UINT8
from fqtool.core.graph.model import Array, Graph, Tensor
from fqtool.core.graph.params import QuantParams
from fqtool.core.graph.tflite_metadata import Floats, stated_normalisation
from fqtool.core.graph.value_graph import scale_of

ROUNDING_LEVELS = 1.0  # A zero point is a whole number, so a pixel may be off by so much at best.
_PIXELS = np.arange(256.0)[:, None]

Normalisation = tuple[Floats, Floats]


def is_image(tensor: Tensor) -> bool:
    return len(tensor.shape) == 4 and tensor.shape[3] in (1, 3, 4)


def normalised_inputs(graph: Graph) -> Iterator[tuple[Tensor, Normalisation]]:
    """Those to which the metadata gives a mean and a standard deviation, in any signature and of any shape."""
    for index, subgraph in enumerate(graph.subgraphs):
        for position, tensor in enumerate(subgraph.inputs):
            if stated := stated_normalisation(graph.metadata, index, position):
                yield tensor, stated


def pixel_range(stated: Normalisation) -> Interval | None:
    """The range whose 256 levels are the pixels, for the channels' average. None if no zero point can give that."""
    mean, std = (sum(each) / len(each) for each in stated)
    return (-mean / std, (255 - mean) / std) if 0 <= mean <= 255 and std > 0 else None


def misread_levels(tensor: Tensor, stated: Normalisation) -> float:
    """By how many of their 255 levels raw pixels are misread, as a root mean square. 0 unless the input is uint8."""
    if tensor.dtype is not UINT8 or scale_of(tensor) is None:
        return 0.0
    return _levels(QuantParams.of(tensor), stated)


def least_levels(stated: Normalisation) -> float:
    """The same for an input of the `pixel_range`. It is large where the channels differ."""
    interval = pixel_range(stated)
    return _levels(QuantParams.covering(interval, UINT8), stated) if interval else 0.0


def _levels(params: QuantParams, stated: Normalisation) -> float:
    mean, std = (np.resize(each, max(map(len, stated))) for each in stated)
    read: Array = (_PIXELS - params.zero_point) * params.scale * std + mean
    return float(np.sqrt(np.square(read - _PIXELS).mean()))
