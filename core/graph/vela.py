"""Models that Arm's Vela has compiled, in which custom operators hold the code for an Ethos-U NPU."""

from fqtool.core.base.errors import InputError
from fqtool.core.graph.model import Graph

ETHOS_U = "ethos-u"


def is_compiled(graph: Graph) -> bool:
    return any(op.custom_code == ETHOS_U for op in graph.operators())


def refuse_compiled(graph: Graph, way_out: str) -> None:
    if is_compiled(graph):
        raise InputError(f"{graph.name} was compiled by Vela, and runs only on an Ethos-U NPU. {way_out}")
