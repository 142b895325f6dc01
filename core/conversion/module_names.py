"""Name the tensors of a model from PyTorch after their modules, as in `encoder.layer.9.norm1/mean`."""

from collections import Counter

from fqtool.core.graph.edit import Names
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Graph, Tensor
from fqtool.core.operators.roles import spec_of


def name_by_module(graph: Graph) -> None:
    """Inputs and outputs keep their names.

    The converter joins the paths of all that it merged into an operator, down to a constant that other layers share.
    Those others appear in many names, so the rarest path is the operator's own.
    """
    links = Links(graph)
    named = {*links.inputs, *links.outputs}
    names = Names(named)
    paths = {op: _paths(op.outputs[0].name) for op in graph.operators() if op.outputs}
    uses = Counter(path for each in paths.values() for path in each)

    def rename(tensor: Tensor, name: str) -> None:
        if tensor not in named:
            tensor.name = tensor.key = names.fresh(name)
            named.add(tensor)

    for op, own in paths.items():
        module, where = min(own, key=uses.__getitem__), spec_of(op).weights
        roles = {where.input: "weight", where.bias: "bias"} if where else {}
        for position, tensor in enumerate(op.inputs):
            if tensor and tensor.data is not None:
                rename(tensor, f"{module}/{roles.get(position, 'constant')}")
        for tensor in op.outputs:
            rename(tensor, f"{module}/{op.label.lower()}")


def _paths(name: str) -> list[str]:
    """The converter ends each with a semicolon, and may add a number to make the whole unique."""
    return list(dict.fromkeys(filter(None, name.split(";")[:-1]))) or [name]
