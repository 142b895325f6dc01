import numpy as np
import pytest

from fqtool.core.base.errors import InputError
from fqtool.core.data.options import DataOptions


@pytest.mark.parametrize(
    "given", ["0.5,1/4,2", " [0.5, 1 / 4, 2.] ", "0.5 0.25 2", (0.5, 0.25, 2), np.array([0.5, 0.25, 2])]
)
def test_numbers_as_text_or_values(given):
    assert DataOptions(mean=given).mean == (0.5, 0.25, 2.0)


def test_spellings():
    plain = DataOptions(resize="center-crop", scale="2", max_samples=7)
    assert DataOptions(resize="Centre_Crop", scale=2, max_samples="7") == plain


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resize": "leterbox"}, 'Did you mean "letterbox"'),
        ({"scale": "1/0"}, "--scale"),
        ({"scale": "0,5"}, "decimals with a point"),
        ({"mean": "nan"}, "--mean"),
        ({"mean": ""}, "--mean"),
        ({"std": 0}, "zero"),
        ({"bgr": "no"}, "True or False"),
        ({"max_samples": 0}, "1 or more"),
        ({"max_samples": 2.5}, "whole number"),
        ({"max_samples": True}, "whole number"),
    ],
)
def test_bad_values(options, message):
    with pytest.raises(InputError, match=message):
        DataOptions(**options)
