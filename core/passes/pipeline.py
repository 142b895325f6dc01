"""The passes that run before calibration, and the checks that a model is fit to be quantized."""

from collections.abc import Callable, Iterable

import numpy as np

from fqtool.core.base.errors import InputError
from fqtool.core.base.notes import Note
from fqtool.core.graph.dtypes import FLOAT32
from fqtool.core.graph.edit import drop_positional_metadata
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Graph
from fqtool.core.graph.pages import release_pages
from fqtool.core.operators.roles import spec_of
from fqtool.core.operators.table import OPERATORS
from fqtool.core.passes.constant_folding import fold_constants
from fqtool.core.passes.control_flow import inline_arguments
from fqtool.core.passes.densify import densify_weights
from fqtool.core.passes.powers import lower_powers, use_rsqrt
from fqtool.core.passes.qdq import fold_conversions, replace_fake_quant

Pass = Callable[[Graph], list[Note]]
"""Edits a graph in place so that it computes the same in float, and returns notes on what it changed."""

PASSES: tuple[Pass, ...] = (
    densify_weights,
    replace_fake_quant,
    fold_conversions,
    inline_arguments,
    fold_constants,
    use_rsqrt,
)
INTEGER_ONLY_PASSES: tuple[Pass, ...] = (lower_powers,)
"""For --fully-quantize. They run after the recipe is read, and must keep every activation's name and values."""


def prepare(source: Graph) -> tuple[Graph, list[Note]]:
    """A copy of the source after `PASSES`. Refuses a model that is already quantized."""
    _check_float(source)
    graph = source.copy()
    notes = run_passes(graph, PASSES)
    _check_numbers(graph)
    for name in drop_positional_metadata(graph):
        notes.append(Note(f'dropped the metadata "{name}", which describes the float graph; make it again.', True))
    return graph, notes


def run_passes(graph: Graph, passes: Iterable[Pass]) -> list[Note]:
    return [note for each in passes for note in each(graph)]


def _check_float(graph: Graph) -> None:
    """Integer weights behind a DEQUANTIZE are training's if activations have ranges too, else a finished model's."""
    is_trained = any(op.kind in ("QUANTIZE", "FAKE_QUANT") for op in graph.operators())
    inputs = Links(graph).inputs
    for op in graph.operators():
        stored = [t for t in (*op.present, *op.outputs) if t.quantization and t.dtype is not FLOAT32]
        is_weight_only = op.kind == "DEQUANTIZE" and not is_trained and inputs.isdisjoint(stored)
        if stored and (op.kind in OPERATORS or is_weight_only):
            raise InputError(
                f'{graph.name} is already quantized: {op.kind} works on the {stored[0].dtype} tensor "{stored[0].name}"'
                ". Give the float model that it was made from."
            )


def _check_numbers(graph: Graph) -> None:
    for op in graph.operators():
        if not (where := spec_of(op).weights):
            continue
        for tensor in (op.input(where.input), op.input(where.bias)):
            if tensor and tensor.dtype is FLOAT32 and tensor.data is not None:
                if np.isnan(tensor.data.max(initial=0)):
                    raise InputError(f'"{tensor.name}" in {graph.name} holds NaN. Check the training or the export.')
                release_pages(tensor.data)
