import pytest
from flatbuffers import flexbuffers

from fqtool.core.base.errors import InputError
from fqtool.core.conversion import convert, register_custom_opdefs
from fqtool.core.graph.reader import read_model
from support.graphs import save_graph


def opdef(name):
    ports = "input_arg { name: 'x' type: DT_FLOAT } output_arg { name: 'y' type: DT_FLOAT }"
    return f"name: '{name}' {ports} attr {{ name: 'power' type: 'int' }}"


def graph_with(tmp_path, *operators):
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        tf.nn.relu(tf.compat.v1.placeholder(tf.float32, (1, 4), name="x"))
    graph_def = graph.as_graph_def()
    for op in operators:
        graph_def.node.add(name=op.lower(), op=op, input=[graph_def.node[-1].name]).attr["power"].i = 3
    return save_graph(graph_def, tmp_path / "graph.pb"), graph_def


@pytest.mark.tensorflow
def test_a_registered_operator_is_known_here_and_to_the_converter(tmp_path):
    import tensorflow as tf

    source, graph_def = graph_with(tmp_path, "Registered")
    assert register_custom_opdefs([opdef("Registered")]) is True
    assert register_custom_opdefs([opdef("Registered")]) is True
    with tf.Graph().as_default():
        tf.import_graph_def(graph_def)
    done = convert(source, inputs="x", outputs="registered")
    relu, custom = read_model(done.model).operators()
    assert (relu.kind, custom.custom_code) == ("RELU", "Registered")
    assert flexbuffers.Loads(custom.custom_options) == {"power": 3}
    assert '"Registered"' in done.notes[0].text


@pytest.mark.tensorflow
def test_a_file_with_several_definitions(tmp_path, in_process):
    source, _ = graph_with(tmp_path, "First", "Second")
    with pytest.raises(InputError, match=r'does not know: "First", "Second"[\s\S]*--custom-opdefs'):
        convert(source, inputs="x", outputs="second")
    file = tmp_path / "ops.pbtxt"
    file.write_text(f"# Ours.\nop {{ {opdef('First')} }}\nop {{ {opdef('Second')} }}")
    done = convert(source, inputs="x", outputs="second", custom_opdefs=file)
    assert [op.label for op in read_model(done.model).operators()] == ["RELU", "First", "Second"]
    file.write_text("nmae: 'Typo'")
    with pytest.raises(InputError, match=r"ops\.pbtxt is not an OpDef: 1:1"):
        convert(source, inputs="x", outputs="second", custom_opdefs=[file])


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([opdef("Unlucky"), "not an OpDef"], "definition 2 is not an OpDef"),
        ([""], "gives no name"),
        ([opdef("Relu")], '"Relu" already has another definition'),
        ([opdef("Unlucky"), "name: 'Unlucky'"], '"Unlucky" already has another definition'),
        ([opdef("Unlucky"), "name: 'Odd' attr { name: 'n' type: 'intt' }"], "definition: Extra 't' at the end of"),
    ],
)
def test_a_bad_definition_registers_nothing(texts, message):
    from tensorflow.python.framework import op_def_registry

    with pytest.raises(InputError, match=message):
        register_custom_opdefs(texts)
    assert op_def_registry.get("Unlucky") is None


@pytest.mark.parametrize("given", ["name: 'One'", None, [1]])
def test_only_a_list_of_strings(given):
    with pytest.raises(InputError, match="takes a list of strings"):
        register_custom_opdefs(given)
