from fqtool.core.conversion.module_names import name_by_module
from support.models import Net


def test_an_operator_is_named_after_the_rarest_of_the_paths_that_were_merged_into_it():
    net = Net()
    x = net.input("x", 1, 4)
    query = net.dense(x, 4, name="layer.1.attention;;layer.1.q;1")
    key = net.dense(x, 4, name="layer.1.attention;;layer.1.q;;layer.1.k;")
    first = net.add(query, key, name="layer.1.attention;;layer.1.q;;layer.1.attention;2")
    graph = net.graph(net.add(net.mul(net.mul(first, 2.0, name="layer.2;"), 3.0, name="layer.2;1"), x, name="y"))
    name_by_module(graph)
    names = [op.outputs[0].name for op in graph.operators()]
    assert names[1:] == ["layer.1.k/fully_connected", "layer.1.attention/add", "layer.2/mul", "layer.2/mul_2", "y"]
    assert [each.name for each in net.operators[1].present] == ["x", "layer.1.k/weight", "layer.1.k/bias"]
