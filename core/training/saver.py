"""Make the Saver that a graph already has save and restore the range variables too."""

from collections.abc import Sequence
from typing import Final

from fqtool.core.base.errors import InputError, listing
from fqtool.core.training.graph_def import GraphDef, NodeDef, Nodes, Port, add_under, ancestors, by_name, free_scope

WITHOUT_RANGES: Final = "restore_without_ranges"


def extend_saver(graph: GraphDef, variables: Sequence[str], name: str) -> str | None:
    """Add scalar float variables to the graph's Saver. Returns the Saver's scope, or None when there is none."""
    saves = [node for node in graph.node if node.op == "SaveV2"]
    scopes = list(dict.fromkeys(node.name.rpartition("/")[0] for node in saves))  # A sharded Saver has several.
    if not saves or not variables:
        return None
    if len(scopes) > 1:
        raise InputError(
            f"{name} has more than one Saver (SaveV2 operators under {listing(scopes)}), so it is not clear which "
            "should keep the ranges.\n  Leave one Saver in the graph, and make the others after the rewrite."
        )
    nodes, scope = by_name(graph), scopes[0]
    restore_all = nodes.get(f"{scope}/restore_all")
    restoring = ancestors(nodes, [restore_all.name]) if restore_all else set()
    restore = next((node for node in graph.node if node.op == "RestoreV2" and node.name in restoring), None)
    if restore_all is None or restore is None:
        raise InputError(
            f'{name} saves with "{saves[0].name}" but has no "{scope}/restore_all" that restores.\n'
            "  Make the Saver with tf.compat.v1.train.Saver, and export the whole graph."
        )
    _save_too(saves[0], variables, nodes, name)
    if f"{scope}/{WITHOUT_RANGES}" not in nodes:
        graph.node.add(name=f"{scope}/{WITHOUT_RANGES}", op="NoOp", input=list(restore_all.input))
    # The path comes from the restoring side: a sharded Saver writes to temporary files.
    assignments = _add_restore(graph, f"{scope}/ranges", restore.input[0], variables)
    restore_all.input.extend(f"^{assignment}" for assignment in assignments)
    return str(scope)


def _save_too(save: NodeDef, variables: Sequence[str], nodes: Nodes, name: str) -> None:
    import tensorflow as tf

    for position, additions in ((1, list(variables)), (2, [""] * len(variables))):  # Names, then slices.
        constant = nodes[Port.parse(save.input[position]).node]
        if constant.op != "Const":
            raise InputError(
                f'{name} computes the list of what "{save.name}" saves, so the ranges cannot be added to it.\n'
                "  Make the Saver with tf.compat.v1.train.Saver."
            )
        tensor = constant.attr["value"].tensor
        tensor.CopyFrom(tf.make_tensor_proto([*tf.make_ndarray(tensor), *map(str.encode, additions)], tf.string))
        constant.attr.pop("_output_shapes", None)
    save.input[:] = sorted([*save.input, *variables], key=lambda source: source.startswith("^"))
    save.attr["dtypes"].list.type.extend([tf.float32.as_datatype_enum] * len(variables))


def _add_restore(graph: GraphDef, scope: str, path: str, variables: Sequence[str]) -> list[str]:
    """Add nodes that read the variables from the checkpoint at `path`, and return those that assign them."""
    import tensorflow as tf

    with tf.Graph().as_default() as part:
        values = tf.raw_ops.RestoreV2(
            prefix=tf.raw_ops.Placeholder(dtype=tf.string, name="path"),
            tensor_names=list(variables),
            shape_and_slices=[""] * len(variables),
            dtypes=[tf.float32] * len(variables),
        )
        outside = {"path": path}
        for variable, value in zip(variables, values, strict=True):
            stand_in = tf.raw_ops.VariableV2(shape=(), dtype=tf.float32)
            outside[stand_in.op.name] = variable
            tf.raw_ops.Assign(ref=stand_in, value=value)
    members = part.as_graph_def().node
    scope = free_scope(scope, (node.name for node in members), by_name(graph))
    return [node.name for node in add_under(scope, members, outside, graph) if node.op == "Assign"]
