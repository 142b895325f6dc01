"""The short forms in which targets are written, and the facts that several share."""

from collections.abc import Callable
from itertools import product

from fqtool.core.graph.dtypes import FLOAT32, INT4, INT8, INT16, INT32, UINT8, DType
from fqtool.core.graph.model import Operator
from fqtool.core.operators.spec import Obstacle
from fqtool.core.operators.target import Granularity, WeightForm


def names(listing: str) -> frozenset[str]:
    return frozenset(listing.split())


def for_each(listing: str, *checks: Obstacle) -> dict[str, tuple[Obstacle, ...]]:
    return dict.fromkeys(listing.split(), checks)


def forms(
    compute: DType, *stored: DType, per: Granularity | None = None, fits: Callable[[Operator], bool] = lambda op: True
) -> dict[WeightForm, Callable[[Operator], bool]]:
    """Per tensor and per channel, unless `per` names one granularity."""
    granularities: tuple[Granularity, ...] = (per,) if per else ("tensor", "channel")
    return {(compute, each, granularity): fits for each in stored for granularity in granularities}


STATIC = forms(INT8, INT8) | forms(INT16, INT8)
STATIC_4 = STATIC | forms(INT8, INT4)
AS_DATA = forms(INT8, INT8, per="tensor") | forms(INT16, INT16, per="tensor")
DEQUANTIZES = forms(FLOAT32, INT8, UINT8, INT16, per="tensor")
CONVERSIONS = frozenset(product((FLOAT32, INT8, UINT8, INT16), (INT8, UINT8, INT16))) - {(INT16, UINT8)}
WIDER = {(INT16, INT32), (INT32, INT8), (INT32, INT16)}
COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
