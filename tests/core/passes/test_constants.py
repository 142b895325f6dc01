"""Constant expressions are folded unless the file would grow, and masks of zeros are dropped."""

import numpy as np
import pytest

from fqtool.core.graph.dtypes import DType
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.writer import serialize
from fqtool.core.passes.pipeline import prepare
from support import transformers
from support.models import Net
from support.oracle import worst_sqnr


def kinds_after(model, samples, **options):
    graph, _ = prepare(read_model(model), **options)
    assert worst_sqnr(model, serialize(graph), samples) > 100
    return [op.kind for op in graph.operators()]


def test_resized_position_embeddings_are_folded_through_their_indices():
    model, net = transformers.vision()
    assert {"TILE", "GATHER"}.isdisjoint(kinds_after(model, net.samples(2), rewrites=False))


@pytest.mark.parametrize(("masked", "expected"), [(0, ["RESHAPE"]), (1, ["BROADCAST_TO", "SELECT_V2", "ADD"])])
def test_only_a_mask_of_zeros_is_dropped(masked, expected):
    net = Net()
    visible = net.op("BROADCAST_TO", [np.arange(4) >= masked, [1, 4, 4]], (1, 4, 4), dtype=DType.BOOL)
    net.operators[-1].version = 2
    mask = net.op("SELECT_V2", [visible, 0.0, -9.0], (1, 4, 4))
    model = net.model(net.op("ADD", [mask, net.input("x", 4, 4)], (1, 4, 4), "AddOptions"))
    assert kinds_after(model, net.samples(2)) == expected


def test_zeros_that_broadcast_the_other_term_stay():
    net = Net()
    mask = net.op("SELECT_V2", [np.ones((4, 4), bool), 0.0, -9.0], (4, 4))
    model = net.model(net.add(mask, net.input("x", 1, 4)))
    assert kinds_after(model, net.samples(2)) == ["ADD"]
