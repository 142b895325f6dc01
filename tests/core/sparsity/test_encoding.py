import itertools

import numpy as np
from hypothesis import given, strategies as st

from fqtool.core.graph.dtypes import FLOAT32
from fqtool.core.graph.model import Operator, Tensor
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.schema import schema
from fqtool.core.graph.sparse import densify
from fqtool.core.sparsity.encoding import Layout, encode, occupied
from support.models import Net
from support.oracle import interpret
from support.pruned import zeroed


def expanded_by_the_runtime_and_by_us(shape, values, sparsity):
    net, stored = Net(), Tensor("stored", FLOAT32, shape, values, sparsity=sparsity)
    dense = stored.like("dense", FLOAT32)
    net.operators.append(Operator("DENSIFY", [stored], [dense]))
    model = net.model(net.add(net.input("x", 1), dense, name="y"))
    (read,) = (tensor for tensor in read_model(model).tensors() if tensor.sparsity)
    return interpret(model, {"x": np.zeros((1, 1))}, xnnpack=False)["y"][0], densify(read)


axes = st.lists(st.tuples(st.integers(1, 4), st.integers(1, 3)), min_size=1, max_size=4)  # Blocks, and their side.


@given(axes, st.integers(0, 3), st.sampled_from([0.0, 0.5, 0.9, 1.0]))
def test_the_runtime_expands_every_layout_to_the_same_values(axes, axis, share):
    shape, net = tuple(count * side for count, side in axes), Net()
    dense = zeroed(net.random(*shape), net.rng, share)
    stored = encode(dense, Layout(tuple(side for _, side in axes), axis % len(shape)))
    for expanded in expanded_by_the_runtime_and_by_us(shape, *stored):
        np.testing.assert_array_equal(expanded, dense)


@given(axes, st.randoms(use_true_random=False))
def test_densify_agrees_with_the_runtime_on_any_order_and_any_compressed_levels(axes, rng):
    rank, blocked = len(axes), [axis for axis, (_, side) in enumerate(axes) if side > 1]
    sizes = [count for count, _ in axes] + [axes[axis][1] for axis in blocked]
    order = rng.sample(range(rank), rank) + list(range(rank, len(sizes)))
    entries, parents = [], 1
    for axis in order:
        if axis < rank and rng.random() < 0.6:
            rows = [sorted(rng.sample(range(sizes[axis]), rng.randint(n == 0, sizes[axis]))) for n in range(parents)]
            segments, indices = np.cumsum([0, *map(len, rows)]).tolist(), list(itertools.chain(*rows))
            vectors = (1, schema.Int32VectorT(segments), 2, schema.Uint16VectorT(indices))
            entries.append(schema.DimensionMetadataT(schema.DimensionType.SPARSE_CSR, 0, *vectors))
            parents = len(indices)
        else:
            entries.append(schema.DimensionMetadataT(denseSize=sizes[axis]))
            parents *= sizes[axis]
    shape, values = tuple(count * side for count, side in axes), np.arange(1, parents + 1, dtype=np.float32)
    theirs, ours = expanded_by_the_runtime_and_by_us(shape, values, schema.SparsityParametersT(order, blocked, entries))
    np.testing.assert_array_equal(ours, theirs)


def test_indices_widen_when_they_must():
    dense = np.ones((2, 70_000), np.float32)
    dense[:, ::3] = 0
    for expanded in expanded_by_the_runtime_and_by_us(dense.shape, *encode(dense, Layout((1, 1), 1))):
        np.testing.assert_array_equal(expanded, dense)


def test_occupied_marks_the_blocks_that_hold_anything():
    mask = np.array([[0, 0, 0, 1], [0, 0, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0]], bool)
    assert occupied(mask, (2, 2)).tolist() == [[False, True], [True, False]]
