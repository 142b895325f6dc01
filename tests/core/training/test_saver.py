import pytest

from fqtool.core.base.errors import InputError
from fqtool.core.training import quantize_training
from support.graphs import session

pytestmark = pytest.mark.tensorflow

EXPECTED = {"a/Min/Variable": 6, "a/Max/Variable": 6, "b/read/Min/Variable": 7, "b/read/Max/Variable": 7, "b": 7}


@pytest.fixture
def graph(tf):
    b = tf.Variable([[7.0]], name="b", use_resource=False)
    tf.matmul(tf.constant([[6.0]], name="a"), b, name="product")
    tf.global_variables_initializer()
    return tf.get_default_graph()


def values(running):
    return {name: running.run(f"{name}:0").item() for name in EXPECTED}


@pytest.mark.parametrize("op_type", ["QuantizeAndDequantizeV2", "FakeQuantWithMinMaxVars"])
@pytest.mark.parametrize("sharded", [False, True])
def test_an_earlier_saver_keeps_the_ranges(tf, graph, tmp_path, op_type, sharded):
    saver = tf.train.Saver(sharded=sharded)
    rewritten = quantize_training(graph.as_graph_def(add_shapes=True), 8, op_type)
    first, second = session(rewritten), session(rewritten)
    first.run("init")
    assert first.run("product:0") == pytest.approx(42)
    saver.restore(second, saver.save(first, str(tmp_path / "model"), write_meta_graph=False))
    assert values(second) == EXPECTED


def test_tensorflows_rewrite_restores_our_checkpoint(tf, graph, tmp_path):
    saver = tf.train.Saver()
    ours = session(quantize_training(graph.as_graph_def()))
    theirs = session(tf.train.do_quantize_training_on_graphdef(graph.as_graph_def(), 8))
    ours.run("init"), ours.run("product:0")
    saver.restore(theirs, saver.save(ours, str(tmp_path / "model"), write_meta_graph=False))
    assert values(theirs) == EXPECTED


def test_training_can_start_from_a_float_checkpoint(tf, graph, tmp_path):
    saver, before = tf.train.Saver(), session(graph)
    before.run("init")
    path = saver.save(before, str(tmp_path / "float"), write_meta_graph=False)
    running = session(quantize_training(graph.as_graph_def()))
    running.run("save/restore_without_ranges", {"save/Const:0": path})
    running.run("product:0")
    assert values(running) == EXPECTED


def test_two_savers_are_refused(tf, graph):
    tf.train.Saver(), tf.train.Saver()
    with pytest.raises(InputError, match=r'more than one Saver.*"save", "save_1"'):
        quantize_training(graph)


def test_a_saver_that_cannot_restore_is_refused(tf, graph):
    tf.train.Saver()
    saving_only = tf.graph_util.extract_sub_graph(graph.as_graph_def(), ["product", "save/SaveV2"])
    with pytest.raises(InputError, match='no "save/restore_all"'):
        quantize_training(saving_only)
