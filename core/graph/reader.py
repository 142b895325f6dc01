"""Read a .tflite file into a Graph, refusing one that is damaged. Constants stay views of the mapped file.

The numbers passed to a table's methods are the slots of its fields in the format's schema.fbs.
"""

import io
import mmap
import os
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np

from fqtool.core.base.errors import InputError
from fqtool.core.base.files import PathLike, reading
from fqtool.core.graph.appended import read_files
from fqtool.core.graph.dtypes import DType
from fqtool.core.graph.flatbuffer import Flatbuffer, FlatTable
from fqtool.core.graph.model import Array, Graph, Operator, Quantization, Signature, Subgraph, Tensor
from fqtool.core.graph.schema import IDENTIFIER, OPERATOR_CODES, OPERATOR_KINDS, VERSION, schema
from fqtool.core.graph.validate import limits
from fqtool.core.graph.validate.flow import check_flow
from fqtool.core.graph.validate.limits import DamageError, UnsupportedError
from fqtool.core.graph.validate.operators import check_operator
from fqtool.core.graph.validate.tensors import check_parameters, check_tensor

Model = PathLike | bytes
"""A .tflite file, by its path or its content."""

_T = TypeVar("_T")
_DTYPES = {int(dtype): dtype for dtype in DType}


def read_model(model: Model) -> Graph:
    """The graph of a .tflite file, or an InputError that says what is wrong with it."""
    if isinstance(model, bytes | bytearray | memoryview):
        content = bytes(model)
        return _read(content, io.BytesIO(content), "the model", content)
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"a model cannot be of type {type(model).__name__}. Give a .tflite file's path or its bytes.")
    with reading(model) as file:
        if not Path(model).is_file():  # A pipe can be neither mapped nor opened again.
            content = file.read(len(IDENTIFIER) + 4)
            content += file.read() if content.endswith(IDENTIFIER) else b""
            return _read(content, io.BytesIO(content), str(model), content)
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if Path(model).stat().st_size else b""
        return _read(mapped, file, str(model), Path(model))


def port_indices(content: Any) -> list[tuple[list[int], list[int]]]:
    """For each subgraph of a valid file, the tensor indices of its inputs and outputs."""
    return [
        ([*each.integers(1, limits.CONNECTIONS)], [*each.integers(2, limits.CONNECTIONS)])
        for each in Flatbuffer(content).root().tables(2, limits.SUBGRAPHS)
    ]


def operator_kinds(content: Any) -> set[str]:
    """The kinds of operator that a valid file lists."""
    return {_code(each)[0] for each in Flatbuffer(content).root().tables(1, limits.ENTRIES)}


def _read(content: Any, file: BinaryIO, name: str, source: Path | bytes) -> Graph:
    if content[4:8] != IDENTIFIER:
        what = "is not a TFLite model" if len(content) else "is empty"
        raise InputError(f"{name} {what}. Give a .tflite file; `fqtool convert` makes one from other formats.")
    try:
        flatbuffer = Flatbuffer(content)
        graph = _ModelReader(flatbuffer).graph()
        check_flow(graph)
        graph.files = read_files(file, flatbuffer.read_limit)
        for tensor in graph.file_tensors:
            check_parameters(tensor)
    except (DamageError, struct.error) as error:
        reason = error if isinstance(error, DamageError) else "it points past its own end"
        raise InputError(f"{name} is damaged or cut off: {reason}. Copy or export it again.") from None
    except UnsupportedError as error:
        raise InputError(f"{name} {error}") from None
    graph.name, graph.source = name, source
    return graph


def _pick(items: Sequence[_T], index: int, what: str) -> _T:
    if not 0 <= index < len(items):
        raise DamageError(f"it refers to {what} {index} of {len(items)}")
    return items[index]


def _unknown(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"has {what}, which this release does not know. If the file is not damaged, upgrade fqtool and ai-edge-litert."
    )


def _code(raw: FlatTable) -> tuple[str, str | None, int]:
    """An operator's kind, custom code and version. The kind of an unknown one is its number."""
    number = max(raw.number(0, "b"), raw.number(3, "i"))
    kind = OPERATOR_KINDS.get(number, str(number))
    return kind, raw.text(1) if kind == "CUSTOM" else None, raw.number(2, "i", 1)


class _ModelReader:
    def __init__(self, file: Flatbuffer) -> None:
        self._file, self._model = file, file.root()
        self._keys: set[str] = set()
        self._tensors: list[Tensor] = []
        if (version := self._model.number(0, "I")) != VERSION:
            raise _unknown(f"version {version} of the format")
        self._subgraphs = self._model.tables(2, limits.SUBGRAPHS)
        limits.TENSORS.check(sum(each.count(0) for each in self._subgraphs))
        limits.OPERATORS.check(sum(each.count(3) for each in self._subgraphs))
        self._buffers = self._model.tables(4, limits.BUFFERS)
        self._codes = [_code(each) for each in self._model.tables(1, limits.ENTRIES)]
        self._ports = port_indices(file.content)

    def graph(self) -> Graph:
        model = self._model
        named = model.tables(6, limits.ENTRIES)
        return Graph(
            subgraphs=[self._subgraph(number, raw) for number, raw in enumerate(self._subgraphs)],
            signatures=[self._signature(raw) for raw in model.tables(7, limits.ENTRIES)],
            metadata={entry.text(0): self._bytes(self._buffer(entry.number(1, "I"))) for entry in named},
            description=model.text(3),
            file_tensors=self._tensors,
            unnamed_metadata=[self._bytes(self._buffer(index)) for index in model.integers(5, limits.ENTRIES)],
        )

    def _buffer(self, index: int) -> Array:
        return self._stored(_pick(self._buffers, index, "buffer"), 0, 1)

    def _stored(self, raw: FlatTable, inline_slot: int, offset_slot: int) -> Array:
        offset = raw.number(offset_slot, "Q")
        return self._file.view(offset, raw.number(offset_slot + 1, "Q")) if offset > 1 else raw.view(inline_slot)

    def _bytes(self, stored: Array) -> bytes:
        self._file.read_limit.spend(limits.COPIED_BYTES, stored.size)
        return stored.tobytes()

    def _subgraph(self, number: int, raw: FlatTable) -> Subgraph:
        raw_tensors = raw.tables(0, limits.TENSORS)
        tensors = [self._tensor(each, f"{number}:{index}") for index, each in enumerate(raw_tensors)]
        for tensor, each in zip(tensors, raw_tensors, strict=True):
            tensor.quantization = self._quantization(each.table(4), tensor, tensors)
        self._tensors += tensors
        for tensor in tensors:
            check_tensor(tensor)
            if tensor.data is not None and tensor.dtype.is_plain:
                tensor.data = tensor.data.view(tensor.dtype.numpy).reshape(-1 if tensor.sparsity else tensor.shape)
        inputs, outputs = ([_pick(tensors, index, "tensor") for index in side] for side in self._ports[number])
        operators = [self._operator(each, tensors) for each in raw.tables(3, limits.OPERATORS)]
        return Subgraph(raw.text(4), inputs, outputs, operators, debug_index=raw.number(5, "i", -1))

    def _tensor(self, raw: FlatTable, place: str) -> Tensor:
        name, dtype, buffer = raw.text(3), raw.number(1, "b"), raw.number(2, "I")
        if dtype not in _DTYPES:
            raise _unknown(f'a tensor, "{name}", of type {dtype}')
        if raw.number(10, "I"):
            raise UnsupportedError(f'keeps tensor "{name}" in another file. Export it with its weights inside.')
        key = name if name and name not in self._keys else f"{name}#{place}"
        self._keys.add(key)
        shape, signature = (raw.integers(slot, limits.RANK, each=True) for slot in (0, 7))
        stored = self._buffer(buffer) if buffer else None  # The runtime never reads buffer 0.
        variants = raw.tables(9, limits.ENTRIES) if raw.count(9) else ()
        return Tensor(
            name=name,
            dtype=_DTYPES[dtype],
            shape=shape,
            data=stored if stored is not None and stored.size else None,
            shape_signature=signature if signature and len(signature) == len(shape) else None,
            is_variable=bool(raw.number(5, "B")),
            sparsity=self._sparsity(raw.table(6)),
            has_rank=bool(raw.number(8, "B")),
            variants=[self._unpacked(each, _creator(schema.VariantSubTypeT)) for each in variants] or None,
            key=key,
        )

    def _sparsity(self, raw: FlatTable | None) -> Any:
        if raw is None:
            return None
        order, blocked = (list(raw.integers(slot, limits.ENTRIES)) for slot in (0, 1))
        entries = [self._unpacked(each, _creator(schema.DimensionMetadataT)) for each in raw.tables(2, limits.ENTRIES)]
        return schema.SparsityParametersT(order, blocked, entries)

    def _quantization(self, raw: FlatTable | None, tensor: Tensor, tensors: list[Tensor]) -> Quantization | None:
        if raw is None:
            return None
        scale = np.frombuffer(raw.copy(2, 4), np.float32)
        details = self._union(raw, 4, schema.QuantizationDetailsCreator, "quantization")
        # A scale of 0 is the runtime's way to say that an activation has none.
        if details is None and (not scale.size or (tensor.data is None and not scale.any())):
            return None
        zero_point = np.frombuffer(raw.copy(3, 8) or bytes(8), np.int64)
        if zero_point.size not in (1, scale.size):
            raise DamageError(f'tensor "{tensor.name}" has {scale.size} scales and {zero_point.size} zero points')
        indices = (details.scales, details.zeroPoints) if hasattr(details, "scales") else ()
        parts = tuple(None if index == -1 else _pick(tensors, index, "tensor") for index in indices)
        axis = raw.number(6, "i")
        if not 0 <= axis < len(tensor.shape) and (scale.size == 1 or len(tensor.shape) == 1):
            axis = 0  # Old converters gave a depthwise bias the axis of its weights.
        return Quantization(scale.copy(), np.full(scale.shape, zero_point), axis, details, parts)

    def _operator(self, raw: FlatTable, tensors: list[Tensor]) -> Operator:
        kind, custom_code, version = _pick(self._codes, raw.number(0, "I"), "operator code")
        if kind not in OPERATOR_CODES:
            raise _unknown(f"an operator with code {kind}")
        inputs, outputs, inner = (raw.integers(slot, limits.CONNECTIONS) for slot in (1, 2, 8))
        op = Operator(
            kind=kind,
            inputs=[None if index == -1 else _pick(tensors, index, "tensor") for index in inputs],
            outputs=[_pick(tensors, index, "tensor") for index in outputs],
            options=self._union(raw, 3, schema.BuiltinOptionsCreator, "options")
            or self._union(raw, 11, schema.BuiltinOptions2Creator, "options"),
            version=version,
            custom_code=custom_code,
            custom_options=self._bytes(self._stored(raw, 5, 9)) or None,
            intermediates=[_pick(tensors, index, "tensor") for index in inner],
            mutated_inputs=tuple(map(bool, raw.copy(7)[: len(inputs)])) or None,
            debug_index=raw.number(13, "i", -1),
        )
        check_operator(op)
        return op

    def _signature(self, raw: FlatTable) -> Signature:
        key, number = raw.text(2), raw.number(4, "I")

        def positions(slot: int, ports: list[int]) -> dict[str, int]:
            named = {entry.text(0): entry.number(1, "I") for entry in raw.tables(slot, limits.ENTRIES)}
            places = {index: position for position, index in reversed([*enumerate(ports)])}
            if not places.keys() >= set(named.values()):
                raise DamageError(f'signature "{key}" names a tensor that is no input or output')
            return {name: places[index] for name, index in named.items()}

        inputs, outputs = _pick(self._ports, number, "subgraph")
        return Signature(key, number, positions(0, inputs), positions(1, outputs))

    def _union(self, raw: FlatTable, slot: int, create: Callable[[int, Any], Any], what: str) -> Any:
        number = raw.number(slot, "B")
        if not number or (member := raw.table(slot + 1)) is None:
            return None
        if (unpacked := self._unpacked(member, lambda table: create(number, table))) is None:
            raise _unknown(f"{what} of kind {number}")
        return unpacked

    def _unpacked(self, raw: FlatTable, create: Callable[[Any], Any]) -> Any:
        """The generated bindings' object for a table that holds no vector of tables."""
        try:
            unpacked = create(raw.generated())
        except (TypeError, ValueError):
            raise DamageError("it points past its own end") from None
        if unpacked is not None:
            vectors = [each for each in vars(unpacked).values() if isinstance(each, bytes | np.ndarray)]
            self._file.read_limit.spend(limits.COPIED_BYTES, sum(map(len, vectors)))
        return unpacked


def _creator(native: Any) -> Callable[[Any], Any]:
    return lambda table: native.InitFromBuf(table.Bytes, table.Pos)
