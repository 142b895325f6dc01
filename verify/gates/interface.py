"""What an application relies on besides the values: the order and names of inputs and outputs, and raw pixels."""

from collections.abc import Iterator

import numpy as np

from fqtool.core.base.errors import listing
from fqtool.core.data.fitting.metadata import stated_normalisation
from fqtool.core.graph.dtypes import FLOAT32, UINT8
from fqtool.core.graph.model import Graph
from fqtool.core.graph.signatures import calls
from fqtool.core.graph.value_graph import scale_of
from fqtool.core.graph.values import to_real
from fqtool.core.metrics.error import Error
from fqtool.verify.compare.pairs import Pairing
from fqtool.verify.compare.signatures import SignaturePair
from fqtool.verify.gates.gate import Gate

_LEAST_PIXEL_DB = 15.0  # One scale for ImageNet's three means and deviations reaches about this.


def interface_gates(pairing: Pairing) -> Iterator[Gate]:
    """Only those that fail."""
    reference, quantized = pairing.reference.graph, pairing.quantized.graph
    for entry, call in enumerate(pairing.calls):
        for fault in (*_lost_names(reference, quantized, entry, call), *_misread_pixels(reference, quantized, call)):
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


def _misread_pixels(reference: Graph, quantized: Graph, call: SignaturePair) -> Iterator[str]:
    """MediaPipe and the Task Library copy pixels into a uint8 input, whatever its scale and zero point."""
    for place, tensor in enumerate(quantized.subgraphs[call.subgraph].inputs):
        source = reference.subgraphs[call.reference_subgraph].inputs[call.inputs[place]]
        stated = stated_normalisation(quantized.metadata, call.subgraph, place)
        if stated and tensor.dtype is UINT8 and scale_of(tensor) and source.dtype is FLOAT32:
            (mean, std), pixels = stated, np.arange(256, dtype=np.uint8)[:, None]
            meant = ((pixels - np.resize(mean, 3)) / np.resize(std, 3)).astype(np.float32)
            sqnr_db = Error.between(meant, np.repeat(to_real(tensor, pixels), 3, axis=1)).sqnr_db
            if sqnr_db < _LEAST_PIXEL_DB:
                yield (
                    f'the scale and zero point of the uint8 input "{tensor.name}" disagree with the normalisation in '
                    f"the metadata, so raw pixels are misread ({sqnr_db:.1f} dB)"
                )
