import pytest

from fqtool.core.base.errors import InputError
from fqtool.core.training import quantize_training
from support.graphs import session, variable


@pytest.mark.parametrize(
    ("bits", "op_type", "message"),
    [
        (0, "QuantizeAndDequantizeV2", "takes 1 to 63"),
        (64, "QuantizeAndDequantizeV2", "takes 1 to 63"),
        (8.5, "QuantizeAndDequantizeV2", "num_bits is 8.5"),
        (1, "FakeQuantWithMinMaxVars", "takes 2 to 16"),
        (17, "fakequantwithminmaxvars", "FakeQuantWithMinMaxVars takes 2 to 16"),
        (8, "FakeQuantWithMinMaxArgs", 'Did you mean "FakeQuantWithMinMaxVars"'),
    ],
)
def test_bad_options(bits, op_type, message):
    with pytest.raises(InputError, match=message):
        quantize_training(b"", bits, op_type)


def test_a_missing_graph():
    with pytest.raises(InputError, match="the graph is missing"):
        quantize_training(None)


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    ("graph", "message"),
    [(b"no graph", "not a TensorFlow GraphDef"), (b"", "no nodes"), (b"\n\0", "lacks its name"), ("g.pb", "is a str")],
)
def test_what_is_no_graph(graph, message):
    with pytest.raises(InputError, match=message):
        quantize_training(graph)


@pytest.mark.tensorflow
def test_an_input_that_is_not_there(tf):
    graph_def = tf.matmul([[1.0]], [[2.0]], name="y").graph.as_graph_def()
    del graph_def.node[0]
    with pytest.raises(InputError, match='"y" reads "y/a", which is not there'):
        quantize_training(graph_def)


@pytest.mark.tensorflow
def test_each_form_comes_back_as_itself_and_is_not_changed(tf):
    graph = tf.matmul([[6.0]], [[7.0]], name="y").graph
    graph_def = graph.as_graph_def()
    rewritten = quantize_training(graph_def)
    assert tf.GraphDef.FromString(quantize_training(graph_def.SerializeToString())) == rewritten
    assert {op.name for op in quantize_training(graph).get_operations()} == {node.name for node in rewritten.node}
    assert len(graph_def.node) == len(graph.get_operations()) == 3


@pytest.mark.tensorflow
@pytest.mark.parametrize("resource", [False, True])
def test_a_graph_keeps_its_collections_so_an_optimizer_can_follow(tf, resource):
    tf.reduce_sum(tf.square(tf.matmul([[1.0, 2.0]], variable((2, 1), "w", resource=resource)) - 3), name="loss")
    with quantize_training(tf.get_default_graph(), op_type="FakeQuantWithMinMaxVars").as_default() as graph:
        step = tf.train.GradientDescentOptimizer(0.01).minimize(graph.get_tensor_by_name("loss:0"))
        running = session(graph)
        running.run(tf.global_variables_initializer())
        losses = [running.run(["loss:0", step])[0] for _ in range(5)]
    assert losses[-1] < losses[0]
    assert "save/SaveV2" not in {op.name for op in graph.get_operations()}
