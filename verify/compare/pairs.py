"""Pairs of tensors that should hold the same values, and the units in which to compare them."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fqtool.core.base.intervals import UNBOUNDED, Interval
from fqtool.core.graph.edit import Names, is_rewritten
from fqtool.core.graph.metadata import METADATA_NAME, Adjustment, QuantizationMetadata
from fqtool.core.graph.model import Array, Graph, Operator, Tensor
from fqtool.core.graph.value_graph import CONVERSIONS, ValueGraph, is_real, range_of, scale_of
from fqtool.core.graph.values import to_real
from fqtool.core.kernels.affine import dequantize
from fqtool.core.kernels.backends import dense
from fqtool.core.kernels.reductions import Storage
from fqtool.core.passes.patterns import Pattern, find_patterns
from fqtool.verify.compare.matching import FUSIBLE, Matching, names_of
from fqtool.verify.compare.signatures import align_calls

_MOST_FUSED = 8


@dataclass(eq=False)
class TensorPair:
    """Values are compared in the source's units, which a quantizer may have rescaled in either model."""

    name: str
    source_name: str  # Differs from the name only for a second copy of a value, in another type or scale.
    reference: Tensor
    tensor: Tensor
    op: Operator | None
    subgraph: int  # The reference's.
    by_name: bool
    is_input: bool  # It holds an input of the model.
    adjustment: Adjustment
    reference_adjustment: Adjustment
    parent: "TensorPair | None" = None  # The copy that it was converted from.

    @cached_property
    def listed(self) -> bool:
        """Whether it can have an error of quantization at all."""
        return is_real(self.tensor) and is_real(self.reference) and (self.op is not None or self.scale is not None)

    @cached_property
    def scale(self) -> float | None:
        return scale_of(self.tensor)

    @cached_property
    def range(self) -> Interval | None:
        return range_of(self.tensor)

    @cached_property
    def storage(self) -> Storage | None:
        """How a quantized activation holds its values, in the source's units."""
        if self.scale is None or self.tensor.quantization is None:
            return None
        ours, theirs = (each.effective_range_in_source for each in (self.adjustment, self.reference_adjustment))
        effective_range = np.maximum(ours[0], theirs[0]), np.minimum(ours[1], theirs[1])
        scale = self.adjustment.to_source(dense([self.scale]))
        scales, low, high = map(dense, np.broadcast_arrays(scale, *effective_range))
        limits = self.tensor.dtype.limits if self.adjustment.trimmed else UNBOUNDED
        return Storage(scales, dense(self.tensor.quantization.zero_point[:1]), (low, high), limits)

    @property
    def label(self) -> str:
        return self.op.label if self.op else "INPUT"

    def expected(self, stored: Array) -> Array:
        return _in_source_units(self.reference, self.reference_adjustment, stored)

    def actual(self, stored: Array) -> Array:
        return _in_source_units(self.tensor, self.adjustment, stored)

    def for_reference(self, values: Array) -> Array:
        """Values in the source's units as the reference's operators take them."""
        return self.reference_adjustment.rescale(values)

    def clip(self, values: Array) -> Array:
        """The values within the effective range that either quantizer recorded."""
        for each in (self.adjustment, self.reference_adjustment):
            if each.effective_range != UNBOUNDED:
                values = np.clip(values, *each.effective_range_in_source)
        return values


def _in_source_units(tensor: Tensor, adjustment: Adjustment, stored: Array) -> Array:
    factors, quantization = adjustment.factors, tensor.quantization
    if factors is not None and quantization and stored.dtype.kind in "iu" and quantization.scale.size == 1:
        # Undoing the factors within the scale saves a pass over the values.
        return dequantize(stored, quantization.scale / factors, quantization.zero_point, stored.ndim - 1)
    real = to_real(tensor, stored)
    return adjustment.to_source(real.astype(np.float32, copy=False)) if real.dtype.kind == "f" else real


class Pairing:
    """All that two models have in common. `pairs` are in the order in which the reference computes them.

    Without tensors there are no pairs, and only the outputs are compared.
    """

    def __init__(
        self, reference: Graph, quantized: Graph, output_ranges: dict[str, Interval], *, with_tensors: bool = True
    ) -> None:
        self.reference, self.quantized = ValueGraph(reference), ValueGraph(quantized)
        self.calls = align_calls(reference, quantized)
        self.output_ranges, self.with_tensors = output_ranges, with_tensors
        self.pairs: list[TensorPair] = []
        self.pair_of: dict[Tensor, TensorPair] = {}  # By any tensor of the quantized model that holds its values.
        self.by_subgraph: dict[int, list[TensorPair]] = defaultdict(list)
        self._first: dict[Tensor, TensorPair] = {}  # By the reference's root.
        self._records = QuantizationMetadata.of(reference), QuantizationMetadata.of(quantized)
        self.is_ours = METADATA_NAME in quantized.metadata  # Its weights and biases may have been refitted.
        self.settings = self._records[1].settings  # What `quantize` was told, if it recorded that.
        is_adjusted = any(each.is_rescaled or each.trimmed for each in self._records[1].adjustments.values())
        self.was_tuned = is_adjusted or self.settings.get("effort", "fast") != "fast"
        self._names = Names(reference.tensors())
        matching = Matching(self.reference, self.quantized, self.calls if with_tensors else [])
        roots = {source: root for root, source in matching.sources.items()}
        inputs = {t for call in self.calls for t in reference.subgraphs[call.reference_subgraph].inputs}
        for number in matching.subgraphs.values():
            subgraph = reference.subgraphs[number]
            for source in [*subgraph.inputs, *(tensor for op in subgraph.operators for tensor in op.outputs)]:
                if source in roots and source.dtype.is_plain and roots[source].dtype.is_plain:
                    self._add(source, roots[source], number, source in inputs)
        self.unmatched = [
            tensor.name
            for op in (quantized.operators() if with_tensors else ())
            for tensor in op.outputs
            if op.kind not in CONVERSIONS and is_real(tensor)
            if tensor not in self.pair_of and not self.quantized.is_constant(tensor) and not is_rewritten(tensor)
        ]

    @cached_property
    def patterns(self) -> dict[Operator, Pattern]:
        """Of the reference."""
        return find_patterns(self.reference.graph)

    def read_by(self, op: Operator, tensor: Tensor) -> TensorPair | None:
        """The pair that stands in for an input of the reference's operator: the copy that its counterpart reads."""
        first, written = self.first_of(tensor), self._written_by(op)
        if first is None or written is None or written.op is None:
            return first
        read = (self.pair_of.get(each) for each in written.op.present if self.quantized.root(each) is first.tensor)
        return next(read, first)

    def first_of(self, tensor: Tensor) -> TensorPair | None:
        """The pair for a tensor of the reference, before any conversion."""
        return self._first.get(self.reference.root(tensor))

    def fused_with(self, op: Operator) -> list[Operator]:
        """The reference's operators, in order, that one of the quantized model stands for, this one among them."""
        values, chain = self.reference, [op]

        def is_fused(tensor: Tensor, reader: Operator) -> bool:
            is_alone = values.readers(tensor) == [reader] and values.inputs(reader) == [tensor]
            return is_alone and reader.kind in FUSIBLE and tensor not in self._first

        while (sources := values.inputs(chain[0])) and is_fused(sources[0], chain[0]):
            if (producer := values.producer(sources[0])) is None:
                break
            chain.insert(0, producer)
        while (readers := values.readers(chain[-1].outputs[0])) and is_fused(chain[-1].outputs[0], readers[0]):
            chain.append(readers[0])
        written = self._first.get(chain[-1].outputs[0])
        return chain if written and written.label == chain[0].label else [op]

    def _written_by(self, op: Operator) -> TensorPair | None:
        """The pair that the operator writes or, if it was fused with those after it, that the last of them writes."""
        for _ in range(_MOST_FUSED):
            if written := next((self._first[output] for output in op.outputs if output in self._first), None):
                return written
            if not op.outputs or not (readers := self.reference.readers(op.outputs[0])):
                break
            op = readers[0]
        return None

    def _add(self, source: Tensor, root: Tensor, subgraph: int, is_input: bool) -> None:
        names, source_names = names_of(self.quantized, root), names_of(self.reference, source)
        holders, source_holders = self.quantized.holders(root), self.reference.holders(source)
        port = next((each for each in source_holders if each in self.reference.links.outputs), source)
        source_name = (source if is_input else port).key
        theirs = _adjustment(self._records[0], source_names)
        ours = _adjustment(self._records[1], [source.key, *names, *source_names])
        if port.key in self.output_ranges:
            ours = replace(ours, effective_range=self.output_ranges[port.key])
        namesakes, rounded = {(each.name, each.dtype): each for each in source_holders}, self._rounded(source)
        name_is_free = True
        for tensor in holders:
            op = self.quantized.links.producer.get(tensor)
            parent = self.pair_of[op.present[0]] if op and tensor is not root else None
            if op and parent and op.kind == "DEQUANTIZE":
                self.pair_of[tensor] = parent
                continue
            if parent:
                reference = namesakes.get((tensor.name, tensor.dtype), rounded)
            else:
                reference = source if scale_of(root) is None and (len(holders) > 1 or op is None) else rounded
            name = source_name if name_is_free else self._names.fresh(f"{source_name}/{tensor.dtype}")
            by_name = not set(names).isdisjoint(source_names)
            pair = TensorPair(
                name, source_name, reference, tensor, op, subgraph, by_name, is_input, ours, theirs, parent
            )
            name_is_free = name_is_free and not pair.listed
            self.pair_of[tensor] = pair
            self._first.setdefault(source, pair)
            self.pairs.append(pair)
            self.by_subgraph[subgraph].append(pair)

    def _rounded(self, source: Tensor) -> Tensor:
        """Where the reference itself rounds a float value before any use, as after training, the rounded one."""
        readers = self.reference.links.consumers(source)
        if scale_of(source) is None and len(readers) == 1 and source not in self.reference.links.outputs:
            op, _ = readers[0]
            if op.kind in ("QUANTIZE", "FAKE_QUANT"):
                return op.outputs[0]
        return source


def _adjustment(record: QuantizationMetadata, keys: list[str]) -> Adjustment:
    return next((record.adjustments[key] for key in keys if key in record.adjustments), Adjustment())
