"""A model as objects that point at each other, with no file indices between them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fqtool.core.graph.dtypes import DType

Array = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = (stored - zero_point) * scale, with one pair for the tensor or one for each index along `axis`."""

    scale: NDArray[np.float32]
    zero_point: NDArray[np.int64]
    axis: int = 0
    details: Any = None  # The schema's object for blockwise and other forms. Never changed in place.
    detail_tensors: tuple["Tensor | None", ...] = ()  # The scales and zero points that `details` refers to.

    @classmethod
    def of(cls, scale: Any, zero_point: Any = 0, axis: int = 0) -> "Quantization":
        scales = np.atleast_1d(np.asarray(scale, np.float32))
        return cls(scales, np.broadcast_to(np.asarray(zero_point, np.int64), scales.shape).copy(), axis)


@dataclass(eq=False)
class Tensor:
    """A value in a graph. Constants' data may be a view of the file: replace it, never write into it."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    data: Array | None = field(default=None, repr=False)  # In `shape` if dense and plain, else flat as stored.
    quantization: Quantization | None = field(default=None, repr=False)
    shape_signature: tuple[int, ...] | None = None  # -1 marks a dynamic axis.
    is_variable: bool = False
    sparsity: Any = field(default=None, repr=False)  # The schema's SparsityParametersT.
    has_rank: bool = False
    variants: Any = field(default=None, repr=False)
    key: str = ""  # Unique in the file that it was read from, and kept by copies. The name, unless that repeats.

    def __post_init__(self) -> None:
        self.key = self.key or self.name

    @classmethod
    def constant(cls, name: str, data: Array) -> "Tensor":
        return cls(name, DType[data.dtype.name.upper()], data.shape, data)

    @property
    def has_dynamic_axes(self) -> bool:
        """Other than the batch."""
        return -1 in (self.shape_signature or ())[1:]

    def like(self, name: str, dtype: DType, quantization: Quantization | None = None) -> "Tensor":
        """A new activation of this shape."""
        return Tensor(name, dtype, self.shape, None, quantization, self.shape_signature, has_rank=self.has_rank)


@dataclass(eq=False)
class Operator:
    """A node of a subgraph. An absent optional input is None."""

    kind: str  # The builtin's name, such as "CONV_2D", or "CUSTOM".
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: Any = None  # The schema's object, such as Conv2DOptionsT. Copies share it: use with_options.
    version: int = 1
    custom_code: str | None = None
    custom_options: bytes | None = None
    intermediates: list[Tensor] = field(default_factory=list)
    mutated_inputs: tuple[bool, ...] | None = None
    debug_index: int = -1

    @property
    def label(self) -> str:
        """The operator's display name: its custom code if it has one, else its kind."""
        return self.custom_code or self.kind

    @property
    def present(self) -> list[Tensor]:
        """The inputs that are not absent."""
        return [tensor for tensor in self.inputs if tensor is not None]

    @property
    def key(self) -> str:
        """Names the operator by the tensor that it writes or, if it has no output, by what it reads."""
        return self.outputs[0].key if self.outputs else f"{self.label}({', '.join(t.key for t in self.present)})"

    def input(self, position: int | None) -> Tensor | None:
        return self.inputs[position] if position is not None and position < len(self.inputs) else None

    def option(self, name: str, default: Any = 0) -> Any:
        return getattr(self.options, name, default)


@dataclass(eq=False)
class Subgraph:
    """Operators in the order in which they run."""

    name: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]
    debug_index: int = -1

    def tensors(self) -> list[Tensor]:
        """Every tensor in use, once, in the order in which the writer numbers them."""
        found = dict.fromkeys(self.inputs)
        for op in self.operators:
            found.update(dict.fromkeys([*op.present, *op.outputs, *op.intermediates]))
        found.update(dict.fromkeys(self.outputs))
        details = [part for t in found if t.quantization for part in t.quantization.detail_tensors if part]
        return list(found | dict.fromkeys(details))


@dataclass(eq=False)
class Signature:
    """Names for a subgraph's inputs and outputs, as positions, so that they outlive a change of the tensors."""

    key: str
    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


@dataclass(eq=False)
class Graph:
    """A whole model. Operators refer to subgraphs by position, so subgraphs are only ever appended."""

    subgraphs: list[Subgraph]
    signatures: list[Signature] = field(default_factory=list)
    metadata: dict[str, bytes] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)  # The zip of label files that follows the model.
    description: str = ""
    unnamed_metadata: list[bytes] = field(default_factory=list)
    learned: dict[str, Quantization] = field(default_factory=dict)  # Constants' scales from QAT, by key. Not stored.
    name: str = "the model"  # For messages.
    source: Path | bytes | None = field(default=None, repr=False)  # What it was read from; a copy has none.
    file_tensors: list[Tensor] = field(default_factory=list, repr=False)  # All that `source` lists, in its order.

    @property
    def source_bytes(self) -> int:
        return self.source.stat().st_size if isinstance(self.source, Path) else len(self.source or b"")

    def operators(self) -> Iterator[Operator]:
        return (op for subgraph in self.subgraphs for op in subgraph.operators)

    def tensors(self) -> list[Tensor]:
        return list(dict.fromkeys(tensor for subgraph in self.subgraphs for tensor in subgraph.tensors()))

    def copy(self) -> "Graph":
        """A graph that can be edited freely. It shares the constants' data, so it is cheap."""
        copies = {tensor: replace(tensor) for tensor in self.tensors()}

        def mapped(tensors: list[Any]) -> list[Any]:
            return [tensor and copies[tensor] for tensor in tensors]

        def copy_op(op: Operator) -> Operator:
            inputs, outputs = mapped(op.inputs), mapped(op.outputs)
            return replace(op, inputs=inputs, outputs=outputs, intermediates=mapped(op.intermediates))

        def copy_subgraph(each: Subgraph) -> Subgraph:
            operators = [copy_op(op) for op in each.operators]
            return replace(each, inputs=mapped(each.inputs), outputs=mapped(each.outputs), operators=operators)

        graph = replace(self, subgraphs=list(map(copy_subgraph, self.subgraphs)), source=None, file_tensors=[])
        graph.signatures, graph.metadata, graph.learned = list(self.signatures), dict(self.metadata), dict(self.learned)
        return graph
