"""Small TensorFlow graphs, and ways to run them. TensorFlow is imported on first use."""

import numpy as np


def variable(shape, name, *, resource=False):
    """Seeded weights, as the reference variable of TensorFlow 1 unless `resource`."""
    import tensorflow as tf

    values = np.random.default_rng([*shape, *name.encode()]).normal(0, 0.5, shape).astype(np.float32)
    return tf.compat.v1.Variable(values, name=name, use_resource=resource)


def session(graph):
    """A session on a Graph, or on a GraphDef imported into a fresh one."""
    import tensorflow as tf

    if not isinstance(graph, tf.Graph):
        graph_def = graph
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(graph_def, name="")
    return tf.compat.v1.Session(graph=graph)


def nodes_of(graph_def, op):
    return {node.name: node for node in graph_def.node if node.op == op}


def save_graph(graph, path):
    path.write_bytes((graph.as_graph_def() if hasattr(graph, "as_graph_def") else graph).SerializeToString())
    return path


def call(model, signature=None, **inputs):
    """The outputs of a .tflite model's signature, straight from the interpreter."""
    from ai_edge_litert.interpreter import Interpreter

    return Interpreter(model_content=model).get_signature_runner(signature)(**inputs)
