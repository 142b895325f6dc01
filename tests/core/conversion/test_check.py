import math

import numpy as np
import pytest
from hypothesis import given, strategies as st

from fqtool.core.conversion.check import MismatchError, OutputMatch, compare, judge, random_samples
from fqtool.core.graph.model import Operator
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.signatures import EntryPoint, InputSpec, entries
from fqtool.core.runtime.program import Program
from support.frameworks import MODEL
from support.graphs import call


@given(st.floats(1e-4, 0.5))
def test_sqnr_follows_the_error(error):
    graph = read_model(MODEL)

    def source(signature, inputs):
        return {name: value / np.float64(1 + error) for name, value in call(MODEL, signature, **inputs).items()}

    (match,), count = compare(Program(graph), source, random_samples(entries(graph)))
    assert (match.sqnr_db, count) == (pytest.approx(-20 * math.log10(error), abs=0.1), 4)


def test_random_samples_suit_indices_and_dynamic_dimensions():
    tokens = InputSpec("tokens", "tokens", np.dtype(np.int32), (1, 1, 3), (True, True, False))
    for sample in random_samples([EntryPoint("", (tokens,))]):
        (value,) = sample.values
        assert (value.shape, value.dtype, set(value.ravel())) == ((1, 64, 3), np.int32, {0, 1})


@pytest.mark.parametrize(
    ("match", "message"),
    [
        (OutputMatch("y", 39.0, 1.0), "39.0 dB, and 40 dB"),
        (OutputMatch("y", -math.inf, math.inf), "NaN or infinity"),
        (OutputMatch("y", agreement=0.9), "90.0% of its values are equal"),
    ],
)
def test_what_fails(match, message):
    with pytest.raises(MismatchError, match=message):
        judge(read_model(MODEL), [OutputMatch("good", 90.0, 0.0), match], None)


def test_a_fake_quantized_model_gets_a_lower_floor_and_a_warning():
    graph = read_model(MODEL)
    graph.subgraphs[0].operators.append(Operator("FAKE_QUANT", [], []))
    (note,) = judge(graph, [OutputMatch("good", 90.0, 0.0), OutputMatch("y", 25.0, 1.0)], None)
    assert (note.warning, '"y" matches to only 25.0 dB' in note.text) == (True, True)
    with pytest.raises(MismatchError, match="15 dB is required"):
        judge(graph, [OutputMatch("y", 14.0, 1.0)], None)
