import pytest

from fqtool.core.base.errors import listing
from fqtool.core.base.notes import short_name


@pytest.mark.parametrize("stem", ["net/" * 60, "net/conv/Relu;" + "net/conv/BiasAdd;" * 9, "x" * 90 + ";net/" * 9])
def test_long_names_lose_their_middle(stem):
    first, second = (short_name(f"{stem}Conv2D_{n}") for n in (1, 2))
    assert (len(first), first[:14], first[-8:], second[-8:]) == (72, stem[:14], "Conv2D_1", "Conv2D_2")
    assert listing([f"{stem}Conv2D_1"]).endswith('Conv2D_1"')


def test_short_names_and_the_first_fused_operator_stay_whole():
    first = "MobilenetV1/MobilenetV1/Conv2d_13_pointwise/Relu6;"
    assert short_name(first * 4).startswith(f"{first}...")
    assert short_name("a;" + "b" * 70) == "a;" + "b" * 70
