"""Drop the names of a model's inner tensors, and get them back from the model that it was made from.

The metadata keeps each name abbreviated: the source's key that it starts with is replaced with a checksum of that key.
"""

import zlib
from dataclasses import replace

from fqtool.core.graph.edit import is_rewritten
from fqtool.core.graph.metadata import QuantizationMetadata
from fqtool.core.graph.model import Graph
from fqtool.core.graph.signatures import calls

_LENGTH = len("#01234567")


def strip_names(graph: Graph, source: Graph) -> Graph:
    """A copy in which only the model's inputs and outputs have names, since applications look them up."""
    graph, record = graph.copy(), QuantizationMetadata.of(graph)
    checksums = {key: checksum for checksum, key in _keys_by_checksum(source).items()}

    def abbreviated(key: str) -> str:
        ends = [len(key), *(at for at in reversed(range(len(key))) if key[at] == "/")]
        return next((checksums[key[:end]] + key[end:] for end in ends if key[:end] in checksums), key)

    called = [graph.subgraphs[call.subgraph] for call in calls(graph)]
    ports, names = {tensor for each in called for tensor in (*each.inputs, *each.outputs)}, []
    for tensor in graph.tensors():
        is_compared = tensor not in ports and (tensor.data is None or is_rewritten(tensor))
        names.append(abbreviated(tensor.key) if is_compared else "")
        tensor.name = tensor.name if tensor in ports else ""
    adjustments = {abbreviated(key): each for key, each in record.adjustments.items()}
    replace(record, adjustments=adjustments, names=tuple(names)).store(graph)
    return graph


def restore_names(graph: Graph, source: Graph) -> None:
    """Edits the graph. A name that the source does not have stays abbreviated."""
    record = QuantizationMetadata.of(graph)
    if not record.names:
        return
    keys, tensors = _keys_by_checksum(source), graph.tensors()

    def expanded(name: str) -> str:
        return keys.get(name[:_LENGTH], name[:_LENGTH]) + name[_LENGTH:]

    if len(tensors) == len(record.names):  # Else another tool has changed the graph, which is matched by structure.
        for tensor, name in zip(tensors, record.names, strict=True):
            if name:
                tensor.name = tensor.key = expanded(name)
    adjustments = {expanded(key): each for key, each in record.adjustments.items()}
    replace(record, adjustments=adjustments, names=()).store(graph)


def _keys_by_checksum(graph: Graph) -> dict[str, str]:
    return {f"#{zlib.crc32(t.key.encode(errors='surrogateescape')):08x}": t.key for t in graph.tensors()}
