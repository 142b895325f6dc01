"""The lists of passes, and the checks that a model is fit to be quantized."""

from collections.abc import Callable, Collection

import numpy as np

from fqtool.core.base.errors import InputError
from fqtool.core.base.notes import Note
from fqtool.core.graph.dtypes import FLOAT32
from fqtool.core.graph.edit import drop_positional_metadata
from fqtool.core.graph.links import Links
from fqtool.core.graph.metadata import QuantizationMetadata
from fqtool.core.graph.model import Graph, Operator
from fqtool.core.graph.pages import release_pages
from fqtool.core.operators.roles import spec_of
from fqtool.core.operators.table import OPERATORS
from fqtool.core.passes.casts import lower_casts, lower_zeros
from fqtool.core.passes.composites import inline_composites
from fqtool.core.passes.constant_folding import fold_constants
from fqtool.core.passes.control_flow import inline_arguments
from fqtool.core.passes.conv3d import lower_conv3d
from fqtool.core.passes.delegate_forms import lower_pools, lower_to_products
from fqtool.core.passes.densify import densify_weights
from fqtool.core.passes.exponentials import stable_selu, stable_softplus
from fqtool.core.passes.fusion import fold_into_layers, fuse_activations
from fqtool.core.passes.log_softmax import stable_log_softmax
from fqtool.core.passes.powers import lower_powers, lower_squared_differences, use_rsqrt
from fqtool.core.passes.qdq import find_rounded_weights, fold_conversions, replace_fake_quant
from fqtool.core.passes.rewriter import Rewriter
from fqtool.core.passes.zero_terms import drop_zero_terms

Pass = Callable[[Graph], list[Note]]
"""Edits a graph in place so that it computes the same in float, and returns notes on what it changed."""

PASSES: tuple[Pass, ...] = (
    densify_weights,
    replace_fake_quant,
    fold_conversions,
    inline_arguments,
    fold_constants,
    find_rounded_weights,
)
"""What quantizing needs. The rest are rewrites, which --no-rewrites turns off."""

REWRITES: tuple[Pass, ...] = (use_rsqrt, drop_zero_terms)
"""Those that come before calibration."""

INTEGER_FORMS: dict[Callable[[Rewriter], list[Note]], int] = {
    lower_powers: 1,
    lower_squared_differences: 2,
    lower_casts: 2,
    lower_zeros: 2,
    lower_conv3d: 2,
    stable_softplus: 2,
    stable_selu: 2,
    stable_log_softmax: 2,
    fold_into_layers: 2,
    lower_pools: 2,
    fuse_activations: 2,
    lower_to_products: 2,
}
"""Those that come after it, as they depend on the ranges, the types and the target, with their first `rewrite_set`."""


def has_integer_form(op: Operator) -> bool:
    """Whether a float operator has an integer kernel, or may be rewritten into operators that have."""
    is_lowered = op.kind in ("SQUARE", "POW", "CONV_3D") or (op.kind == "CAST" and op.outputs[0].dtype is FLOAT32)
    return is_lowered or bool(spec_of(op).versions)


def may_have_stable_form(kinds: Collection[str]) -> bool:
    """Whether a pattern of these operators looks like a LOG_SOFTMAX, a softplus or a SELU."""
    return "LOG_SOFTMAX" in kinds or ("EXP" in kinds and any(kind in kinds for kind in ("LOG", "SELECT", "SELECT_V2")))


def prepare(source: Graph, *, rewrites: bool = True, inline: bool = True) -> tuple[Graph, list[Note]]:
    """A copy of the source that is ready to be calibrated. Refuses a model that is already quantized.

    `inline` is for integer operators. Float ones do better in a composite, for which a delegate may have a kernel.
    """
    _check_float(source)
    graph = source.copy()
    notes = inline_composites(graph) if rewrites and inline else []
    notes += [note for each in ((*PASSES, *REWRITES) if rewrites else PASSES) for note in each(graph)]
    _check_numbers(graph)
    for name in drop_positional_metadata(graph):
        notes.append(Note(f'dropped the metadata "{name}", which describes the float graph; make it again.', True))
    return graph, notes


def _check_float(graph: Graph) -> None:
    """Integer weights behind a DEQUANTIZE are training's if activations have ranges too, else a finished model's."""
    if QuantizationMetadata.of(graph).normalizations:
        raise InputError(
            f"{graph.name} was made with --external-normalization, and a model made from it would lose those constants"
            ". Give the float model that it was made from."
        )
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
