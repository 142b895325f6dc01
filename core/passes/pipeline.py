"""Bring a model into the one form that the rest expects: plain float32 constants, and training's ranges as pairs."""

from dataclasses import dataclass, field, replace

import numpy as np

from fqtool.core.base.errors import InputError
from fqtool.core.base.notes import Note
from fqtool.core.graph.dtypes import FLOAT16, FLOAT32, INT8
from fqtool.core.graph.edit import Names, drop_positional_metadata, redirect
from fqtool.core.graph.links import Links, upstream
from fqtool.core.graph.model import Graph, Operator, Quantization, Subgraph, Tensor
from fqtool.core.graph.pages import release_pages
from fqtool.core.graph.params import QuantParams
from fqtool.core.graph.values import real_constant
from fqtool.core.kernels.affine import quantize
from fqtool.core.kernels.fake_quant import fake_quant_with_min_max_args
from fqtool.core.operators.roles import spec_of
from fqtool.core.operators.table import OPERATORS
from fqtool.core.passes.densify import expand
from fqtool.core.passes.powers import inline_arguments, invert_roots, replace_powers
from fqtool.core.runtime.program import Program

_CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")


@dataclass
class Prepared:
    """A graph that computes what its source did."""

    graph: Graph
    learned: dict[str, Quantization] = field(default_factory=dict)  # The grids that training put constants on.
    notes: list[Note] = field(default_factory=list)


def prepare(source: Graph) -> Prepared:
    """Refuses a model that is already quantized."""
    _check_float(source)
    prepared = Prepared(source.copy())
    _expand_sparse(prepared)
    _replace_fake_quant(prepared)
    _fold_conversions(prepared)
    inline_arguments(prepared.graph)
    _fold_constants(prepared.graph)
    _check_numbers(prepared.graph)
    if count := invert_roots(prepared.graph) + replace_powers(prepared.graph, [-0.5]):
        prepared.notes.append(Note(f"wrote {count} divisions by a square root with RSQRT, which survives a zero."))
    for name in drop_positional_metadata(prepared.graph):
        text = f'dropped the metadata "{name}", which describes the float graph; make it again.'
        prepared.notes.append(Note(text, warning=True))
    return prepared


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
        where = spec_of(op).weights
        for tensor in (op.input(where.input), op.input(where.bias)) if where else ():
            if tensor and tensor.dtype is FLOAT32 and tensor.data is not None:
                if np.isnan(tensor.data.max(initial=0)):
                    raise InputError(f'"{tensor.name}" in {graph.name} holds NaN. Check the training or the export.')
                release_pages(tensor.data)


def _expand_sparse(prepared: Prepared) -> None:
    sparse = [tensor for tensor in prepared.graph.tensors() if tensor.sparsity and tensor.data is not None]
    if sparse:
        expand(prepared.graph)
        prepared.notes.append(Note(f"expanded {len(sparse)} sparse tensors; `fqtool sparsify` packs the result again."))


def _replace_fake_quant(prepared: Prepared) -> None:
    """Round a constant as FAKE_QUANT would, and give an activation the int8 pair that has the same ends."""
    names = Names(prepared.graph.tensors())
    for subgraph in prepared.graph.subgraphs:
        operators = []
        for op in subgraph.operators:
            if op.kind != "FAKE_QUANT":
                operators.append(op)
                continue
            (source,), (result,), options = op.present, op.outputs, op.options
            if not (options.min < options.max and 2 <= options.numBits <= 16):
                raise InputError(
                    f'FAKE_QUANT "{result.name}" in {prepared.graph.name} has no usable range. Export it again.'
                )
            grid = (options.min, options.max, options.numBits, options.narrowRange)
            low, high = fake_quant_with_min_max_args(np.array([-np.inf, np.inf], np.float32), *grid).tolist()
            if source.data is None:
                params = QuantParams.covering((low, high), INT8)
                stored = source.like(names.fresh(f"{result.name}/int8"), INT8, params.quantization)
                operators += [
                    Operator("QUANTIZE", [source], [stored]),
                    Operator("DEQUANTIZE", [stored], [result], version=2),
                ]
            else:
                result.data, result.shape = fake_quant_with_min_max_args(source.data, *grid), source.shape
                prepared.learned[result.key] = Quantization.of(
                    (high - low) / (2**options.numBits - 1 - options.narrowRange)
                )
        subgraph.operators = operators


def _fold_conversions(prepared: Prepared) -> None:
    """Make constants behind QUANTIZE and DEQUANTIZE plain, so that they quantize like any others."""
    widened = 0
    for subgraph in prepared.graph.subgraphs:
        operators = []
        for op in subgraph.operators:
            source = op.input(0)
            if (
                op.kind not in _CONVERSIONS
                or source is None
                or source.data is None
                or op.outputs[0] in subgraph.outputs
            ):
                operators.append(op)
                continue
            result, grid = op.outputs[0], op.outputs[0].quantization
            if op.kind == "QUANTIZE" and grid:
                limits, dtype = result.dtype.limits, result.dtype.numpy
                result.data = quantize(real_constant(source), grid.scale, grid.zero_point, *limits, dtype, grid.axis)
            else:
                result.data = real_constant(source)
                widened += source.dtype is FLOAT16
                if source.quantization and not source.quantization.detail_tensors:
                    prepared.learned[result.key] = source.quantization
            result.shape = source.shape  # TensorFlow's converter leaves it empty behind a FakeQuant.
        subgraph.operators = operators
    if widened:
        prepared.notes.append(Note(f"read {widened} float16 constants as float32."))


def _fold_constants(graph: Graph) -> None:
    """Evaluate, on the interpreter, what depends on constants alone, such as the transposition of weights."""
    links = Links(graph)
    for subgraph in graph.subgraphs:
        folded: dict[Tensor, Operator] = {}
        for op in subgraph.operators:
            known = op.present and all(tensor.data is not None or tensor in folded for tensor in op.present)
            if known and _is_foldable(op) and links.outputs.isdisjoint(op.outputs):
                folded |= dict.fromkeys(op.outputs, op)
        wanted = [
            t for t in folded if any(not op.outputs or op.outputs[0] not in folded for op, _ in links.consumers(t))
        ]
        if wanted:
            part = Subgraph("constants", [], wanted, list(dict.fromkeys(folded.values())))
            part.operators = upstream(part, wanted)
            values = Program(Graph([part], name=graph.name)).start().call(0, [])
            constants = [replace(t, data=v.copy(), shape=v.shape) for t, v in zip(wanted, values, strict=True)]
            subgraph.operators = [op for op in subgraph.operators if not op.outputs or op.outputs[0] not in folded]
            redirect(subgraph, dict(zip(wanted, constants, strict=True)))


def _is_foldable(op: Operator) -> bool:
    def size(tensors: list[Tensor]) -> int:
        return sum(int(np.prod(tensor.shape)) for tensor in tensors)

    pure = op.kind in OPERATORS and op.kind not in ("WHILE", "IF") and bool(op.outputs)
    return pure and all(t.dtype is FLOAT32 for t in op.outputs) and 0 < size(op.outputs) <= size(op.present)
