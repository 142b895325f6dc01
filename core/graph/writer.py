"""Write a Graph as a .tflite file. The same graph always gives the same bytes.

The tables come first and the constants follow, streamed, so that writing a model never copies its weights.
"""

import io
import struct
from collections.abc import Callable, Hashable, Sequence
from copy import copy
from typing import Any, BinaryIO

import flatbuffers
import numpy as np

from fqtool.core.graph.appended import write_files
from fqtool.core.graph.model import Array, Graph, Operator, Quantization, Signature, Subgraph, Tensor
from fqtool.core.graph.pages import release_pages
from fqtool.core.graph.schema import IDENTIFIER, OPERATOR_CODES, OPTION_2_TYPES, OPTION_TYPES, VERSION, schema

FLATBUFFER_LIMIT = 2**31 - 2**26  # The format ends at 2 GiB; this leaves room for the tables.
_ALIGNMENT = 16
_LAST_OLD_CODE = 127
_FEWEST_SHARED = 16  # Channels. Shorter vectors save little.


def serialize(graph: Graph) -> bytes:
    """The content of the graph's .tflite file."""
    file = io.BytesIO()
    write_model(graph, file)
    return file.getvalue()


def write_model(graph: Graph, file: BinaryIO, *, inline_limit: int = FLATBUFFER_LIMIT) -> None:
    """Write to the start of a file. Past `inline_limit` bytes of constants, they are stored by offset and size."""
    for chunk in _Writer(graph).chunks(inline_limit):
        file.write(chunk)
        release_pages(chunk)
    if graph.files:
        write_files(graph.files, file)


class _Buffers:
    """The distinct constants of a model, numbered from 1."""

    def __init__(self) -> None:
        self.contents: list[Array] = []
        self._alike: dict[tuple[int, bytes], list[int]] = {}

    def number(self, data: Array | bytes | None) -> int:
        if data is None:
            return 0
        raw = np.frombuffer(data, np.uint8) if isinstance(data, bytes) else np.ravel(data).view(np.uint8)
        # A sample of the bytes finds the few candidates, so that large weights are not hashed.
        alike = self._alike.setdefault((raw.size, raw[:256].tobytes() + raw[:: raw.size // 61 + 1].tobytes()), [])
        for number in alike:
            if np.array_equal(self.contents[number - 1], raw):
                return number
        self.contents.append(raw)
        alike.append(len(self.contents))
        return len(self.contents)


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._builder = flatbuffers.Builder(1 << 16)
        self._buffers = _Buffers()
        self._codes: dict[tuple[str, str | None, int], int] = {}
        self._written: dict[Hashable, int] = {}

    def chunks(self, inline_limit: int) -> list[Any]:
        graph = self._graph
        numbers = [{tensor: n for n, tensor in enumerate(each.tensors())} for each in graph.subgraphs]
        subgraphs = [self._subgraph(*pair) for pair in zip(graph.subgraphs, numbers, strict=True)]
        metadata = [
            self._table("Metadata", Name=self._string(name), Buffer=self._buffers.number(content))
            for name, content in graph.metadata.items()
        ]
        unnamed = [self._buffers.number(content) for content in graph.unnamed_metadata]
        contents = self._buffers.contents
        inline = sum(raw.size + _ALIGNMENT for raw in contents) <= inline_limit
        buffers = [self._buffer(raw.size, inline) for raw in contents]
        model = self._table(
            "Model",
            Version=VERSION,
            OperatorCodes=self._tables([self._code(*code) for code in self._codes]),
            Subgraphs=self._tables(subgraphs),
            Description=self._string(graph.description) if graph.description else None,
            Buffers=self._tables([self._table("Buffer"), *(table for table, _ in buffers)]),
            MetadataBuffer=self._vector(unnamed or None),
            Metadata=self._tables(metadata) if metadata else None,
            SignatureDefs=self._tables([self._signature(each, numbers[each.subgraph]) for each in graph.signatures]),
        )
        self._builder.Finish(model, IDENTIFIER)
        head = bytearray(self._builder.Output())
        chunks: list[Any] = [head]
        end = len(head)
        for raw, (_, slot) in zip(contents, buffers, strict=True):
            start, field = end + 4 + -(end + 4) % _ALIGNMENT, len(head) - slot
            if inline:  # A vector is its length and then its bytes, found by its distance from the field.
                struct.pack_into("<I", head, field, start - 4 - field)
            else:
                struct.pack_into("<Q", head, field, start)
            chunks += [bytes(start - 4 - end) + struct.pack("<I", raw.size if inline else 0), raw]
            end = start + raw.size
        return chunks

    def _buffer(self, size: int, inline: bool) -> tuple[int, int]:
        """A buffer's table, and its field that is to point at the data, counted from the end of the tables."""
        builder, placeholder = self._builder, 1
        schema.BufferStart(builder)
        if inline:
            builder.PrependUint32Slot(0, placeholder, 0)
        else:
            schema.BufferAddSize(builder, size)
            schema.BufferAddOffset(builder, placeholder)
        slot = builder.Offset()
        return schema.BufferEnd(builder), slot

    def _subgraph(self, subgraph: Subgraph, numbers: dict[Tensor, int]) -> int:
        return self._table(
            "SubGraph",
            Tensors=self._tables([self._tensor(tensor, numbers) for tensor in numbers]),
            Inputs=self._indices(subgraph.inputs, numbers),
            Outputs=self._indices(subgraph.outputs, numbers),
            Operators=self._tables([self._operator(op, numbers) for op in subgraph.operators]),
            Name=self._string(subgraph.name),
            DebugMetadataIndex=subgraph.debug_index,
        )

    def _tensor(self, tensor: Tensor, numbers: dict[Tensor, int]) -> int:
        return self._table(
            "Tensor",
            Shape=self._vector(tensor.shape),
            Buffer=self._buffers.number(tensor.data),
            Name=self._string(tensor.name),
            Quantization=tensor.quantization and self._quantization(tensor.quantization, numbers),
            Sparsity=tensor.sparsity and tensor.sparsity.Pack(self._builder),
            ShapeSignature=self._vector(tensor.shape_signature),
            VariantTensors=tensor.variants and self._tables([each.Pack(self._builder) for each in tensor.variants]),
            Type=int(tensor.dtype),
            IsVariable=tensor.is_variable,
            HasRank=tensor.has_rank,
        )

    def _quantization(self, quantization: Quantization, numbers: dict[Tensor, int]) -> int:
        details = copy(quantization.details)
        if quantization.detail_tensors:
            details.scales, details.zeroPoints = (numbers[t] if t else -1 for t in quantization.detail_tensors)
        fields = {
            "Scale": self._per_channel(quantization.scale, np.float32),
            "ZeroPoint": self._per_channel(quantization.zero_point, np.int64),
            "Details": details and details.Pack(self._builder),
            "QuantizedDimension": quantization.axis,
            "DetailsType": details and getattr(schema.QuantizationDetails, _table_name(details)),
        }
        return self._once(tuple(fields.items()), lambda: self._table("QuantizationParameters", **fields))

    def _operator(self, op: Operator, numbers: dict[Tensor, int]) -> int:
        options: dict[str, int] = {}
        if op.options is not None:
            name = _table_name(op.options)
            field = "BuiltinOptions" if name in OPTION_TYPES else "BuiltinOptions2"
            types = OPTION_TYPES if name in OPTION_TYPES else OPTION_2_TYPES
            options = {field: op.options.Pack(self._builder), f"{field}Type": types[name]}
        return self._table(
            "Operator",
            OpcodeIndex=self._codes.setdefault((op.kind, op.custom_code, op.version), len(self._codes)),
            Inputs=self._indices(op.inputs, numbers),
            Outputs=self._indices(op.outputs, numbers),
            CustomOptions=self._vector(op.custom_options and np.frombuffer(op.custom_options, np.uint8), np.uint8),
            MutatingVariableInputs=self._vector(op.mutated_inputs, np.uint8),
            Intermediates=self._indices(op.intermediates, numbers) if op.intermediates else None,
            DebugMetadataIndex=op.debug_index,
            **options,
        )

    def _code(self, kind: str, custom_code: str | None, version: int) -> int:
        return self._table(
            "OperatorCode",
            CustomCode=None if custom_code is None else self._string(custom_code),
            Version=version,
            BuiltinCode=OPERATOR_CODES[kind],
            DeprecatedBuiltinCode=min(OPERATOR_CODES[kind], _LAST_OLD_CODE),
        )

    def _signature(self, signature: Signature, numbers: dict[Tensor, int]) -> int:
        subgraph = self._graph.subgraphs[signature.subgraph]

        def entries(positions: dict[str, int], ports: list[Tensor]) -> int:
            indices = {name: numbers[ports[position]] for name, position in positions.items()}
            maps = [self._table("TensorMap", Name=self._string(name), TensorIndex=n) for name, n in indices.items()]
            return self._tables(maps)

        return self._table(
            "SignatureDef",
            Inputs=entries(signature.inputs, subgraph.inputs),
            Outputs=entries(signature.outputs, subgraph.outputs),
            SignatureKey=self._string(signature.key),
            SubgraphIndex=signature.subgraph,
        )

    def _table(self, table: str, /, **fields: Any) -> int:
        getattr(schema, f"{table}Start")(self._builder)
        for name, value in fields.items():
            if value is not None:
                getattr(schema, f"{table}Add{name}")(self._builder, value)
        return int(getattr(schema, f"{table}End")(self._builder))

    def _tables(self, offsets: Sequence[int]) -> int:
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def _indices(self, tensors: Sequence[Tensor | None], numbers: dict[Tensor, int]) -> int | None:
        return self._vector([-1 if tensor is None else numbers[tensor] for tensor in tensors])

    def _vector(self, values: Any, dtype: type = np.int32) -> int | None:
        return None if values is None else int(self._builder.CreateNumpyVector(np.asarray(values, dtype)))

    def _per_channel(self, values: Array, dtype: type) -> int | None:
        """Only these are shared, as a tool that edits a vector in place changes it for every tensor that has it."""
        if values.size < _FEWEST_SHARED:
            return self._vector(values, dtype) if values.size else None
        array: Array = np.asarray(values, dtype)
        return self._once((dtype, array.tobytes()), lambda: self._builder.CreateNumpyVector(array))

    def _string(self, text: str) -> int:
        return self._once(text, lambda: self._builder.CreateString(text.encode("utf-8", "surrogateescape")))

    def _once(self, content: Hashable, write: Callable[[], int]) -> int:
        if content not in self._written:
            self._written[content] = write()
        return self._written[content]


def _table_name(native: object) -> str:
    return type(native).__name__.removesuffix("T")
