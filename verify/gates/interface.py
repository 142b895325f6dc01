"""What an application relies on besides the values: the order and names of inputs and outputs, and raw pixels."""

from collections.abc import Iterator

from fqtool.core.base.errors import listing
from fqtool.core.graph.dtypes import FLOAT32
from fqtool.core.graph.model import Graph
from fqtool.core.graph.signatures import calls
from fqtool.core.operators.ports import misread_pixels
from fqtool.verify.compare.pairs import Pairing
from fqtool.verify.compare.signatures import SignaturePair
from fqtool.verify.gates.gate import Gate


def interface_gates(pairing: Pairing) -> Iterator[Gate]:
    """Only those that fail."""
    reference, quantized = pairing.reference.graph, pairing.quantized.graph
    faults = [fault for n, call in enumerate(pairing.calls) for fault in _lost_names(reference, quantized, n, call)]
    were_float = {  # Into any other, the original takes raw pixels too.
        tensor
        for call in pairing.calls
        for tensor, place in zip(quantized.subgraphs[call.subgraph].inputs, call.inputs, strict=True)
        if reference.subgraphs[call.reference_subgraph].inputs[place].dtype is FLOAT32
    }
    faults += misread_pixels(quantized, were_float)
    for fault in faults:
        detail = f"{fault}; if the application allows for that, add --ignore-interface"
        yield Gate("interface", "Same interface", None, None, None, "", False, detail)


def _lost_names(reference: Graph, quantized: Graph, entry: int, call: SignaturePair) -> Iterator[str]:
    ours, theirs = calls(reference)[entry], calls(quantized)[call.entry]
    if ours.key and ours.key != theirs.key:
        yield f'the signature "{ours.key}" is gone'
    elif gone := [*(ours.inputs.keys() - theirs.inputs.keys()), *(ours.outputs.keys() - theirs.outputs.keys())]:
        yield f'the signature "{ours.key}" no longer has {listing(sorted(gone))}'
    if not (reference.signatures and quantized.signatures):  # Then code can only go by position.
        outputs = reference.subgraphs[call.reference_subgraph].outputs
        moved = [each.name for each in call.outputs if outputs[each.position] is not each.reference]
        if moved:
            yield f"the outputs {listing(moved, 4)} changed places, and there is no signature to find them by"
        if call.inputs != sorted(call.inputs):
            yield "the inputs changed places, and there is no signature to find them by"
