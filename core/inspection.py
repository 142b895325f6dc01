"""Describe a model without running it: its inputs, outputs, operators, scales, size, memory and compatibility."""

import math
from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from fqtool.core.base.choices import TargetName
from fqtool.core.base.errors import InputError
from fqtool.core.base.options import parse_bytes
from fqtool.core.graph.links import is_stateful
from fqtool.core.graph.metadata import QuantizationMetadata
from fqtool.core.graph.model import Array, Graph, Operator, Tensor
from fqtool.core.graph.reader import Model, read_model
from fqtool.core.graph.signatures import calls
from fqtool.core.graph.vela import ETHOS_U, is_compiled
from fqtool.core.operators import compatibility
from fqtool.core.operators.arena import estimate_arena
from fqtool.core.operators.macs import model_macs, operator_macs
from fqtool.core.operators.target import Target
from fqtool.core.operators.targets import MICROCONTROLLERS, TARGETS, microcontroller_for, recorded_target
from fqtool.core.runtime.delegation import Delegation, find_delegation

SCHEMA = 1
_MOST_LOADED_VALUES = 250_000_000  # In all weights and activations.


@dataclass(frozen=True)
class TensorInfo:
    name: str
    subgraph: int
    type: str
    shape: tuple[int, ...]  # -1 marks a dynamic axis.
    granularity: str | None  # "tensor", "channel" or "block", if it is quantized.
    scale: float | None  # With the zero point, only where the tensor has one of each.
    zero_point: int | None
    scale_range: tuple[float, float] | None  # The minimum and maximum of its scales.
    bytes: int  # Of a constant's data, else 0.
    sparse: bool


@dataclass(frozen=True)
class SignatureInfo:
    key: str
    subgraph: int
    inputs: dict[str, str]  # The tensor's name for each of the signature's.
    outputs: dict[str, str]


@dataclass(frozen=True)
class OperatorInfo:
    """All the operators of one kind that compute in one type and keep their weights in one type."""

    op: str
    type: str
    weights: str | None
    count: int
    version: int  # The highest among them.
    bytes: int  # Of the constants that they are the first to read.
    macs: int = 0


@dataclass(frozen=True)
class TargetInfo:
    name: str
    runs: bool  # Nothing known stops it from loading and computing right.
    obstacles: tuple[str, ...]
    cautions: tuple[str, ...]
    arena_bytes: int | None = None  # For a microcontroller: an estimate of the tensor arena that the model uses,
    arena_needed_bytes: int | None = None  # and of the one to give it, as loading may take more.


@dataclass(frozen=True)
class MemoryLimit:
    kind: str  # "max-ram", for the arena, or "max-flash", for the file.
    measured: int
    limit: int
    passed: bool


@dataclass(frozen=True)
class Inspection:
    """What `fqtool inspect` shows."""

    description: str
    file_bytes: int
    bytes: dict[str, int]  # Where they go; the parts add up to `file_bytes`.
    subgraphs: int
    stateful: bool
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    signatures: tuple[SignatureInfo, ...]
    operators: tuple[OperatorInfo, ...]
    tensors: tuple[TensorInfo, ...]
    metadata: dict[str, int]  # The size of each entry.
    files: dict[str, int]  # The size of each appended file.
    target: TargetInfo | None
    normalized_inputs: tuple[str, ...] = ()  # Those that the application must normalise.
    delegation: Delegation | None = None
    macs: int | None = None  # In one run of the first subgraph. None if a compiler has hidden the layers.
    compiled_by: str | None = None
    limits: tuple[MemoryLimit, ...] = ()

    @property
    def passed(self) -> bool:
        """Whether it runs on the target, if one was given, and keeps within the limits."""
        return (not self.target or self.target.runs) and all(each.passed for each in self.limits)

    def to_dict(self) -> dict[str, Any]:
        """The content of `fqtool inspect --json`."""
        return {"schema": SCHEMA, **asdict(self)}


def inspect_model(
    model: Model,
    *,
    target: TargetName | str | None = None,
    max_ram: int | str | None = None,
    max_flash: int | str | None = None,
) -> Inspection:
    """Describe a .tflite file, given by its path or its content. With a `target`, also check compatibility with it.

    `max_ram` limits the tensor arena and `max_flash` the file, in bytes or as a text such as "256K". See `.passed`.
    """
    runtime = None if target is None else TARGETS[TargetName.parse(target, "target")]
    most_ram, most_flash = parse_bytes(max_ram, "--max-ram"), parse_bytes(max_flash, "--max-flash")
    graph = read_model(model)
    if most_ram is not None and runtime is None:
        runtime = microcontroller_for(graph)
        runtime = runtime.cpu or runtime  # Nobody asked whether an NPU takes all of it.
    if most_ram is not None and runtime and not runtime.memory:
        known = ", ".join(each.name for each in MICROCONTROLLERS)
        raise InputError(f"--max-ram limits a tensor arena, which {runtime.name} lacks. Give --target one of {known}.")
    verdict = _verdict(graph, runtime) if runtime else None
    arena = verdict.arena_needed_bytes if verdict else None
    sizes = {"max-ram": (arena, most_ram), "max-flash": (graph.source_bytes, most_flash)}
    limits = [MemoryLimit(kind, n, most, n <= most) for kind, (n, most) in sizes.items() if n and most is not None]
    size, record = graph.source_bytes, _record(graph)
    tensors = {t: _tensor(t, number) for number, each in enumerate(graph.subgraphs) for t in each.tensors()}
    called = [graph.subgraphs[number] for number in dict.fromkeys(call.subgraph for call in calls(graph))]
    return Inspection(
        description=graph.description,
        file_bytes=size,
        bytes=_bytes(graph, size),
        subgraphs=len(graph.subgraphs),
        stateful=is_stateful(graph),
        inputs=tuple(tensors[tensor] for each in called for tensor in each.inputs),
        outputs=tuple(tensors[tensor] for each in called for tensor in each.outputs),
        signatures=tuple(_signatures(graph)),
        operators=tuple(_operators(graph)),
        tensors=tuple(tensors.values()),
        metadata={key: len(content) for key, content in graph.metadata.items()},
        files={key: len(content) for key, content in graph.files.items()},
        target=verdict,
        normalized_inputs=tuple(each.name for each in record.normalizations),
        delegation=_delegation(graph, runtime or recorded_target(record.settings)),
        macs=None if is_compiled(graph) else model_macs(graph),
        compiled_by="Vela" if is_compiled(graph) else None,
        limits=tuple(limits),
    )


def _record(graph: Graph) -> QuantizationMetadata:
    try:
        return QuantizationMetadata.of(graph)
    except InputError:  # The rest of the model can still be described.
        return QuantizationMetadata()


def _delegation(graph: Graph, target: Target | None) -> Delegation | None:
    """This loads the model, which takes memory, and can abort the process where the target has an obstacle."""
    if not target or not target.delegate or is_compiled(graph):
        return None
    values = sum(math.prod(tensor.shape) for tensor in graph.tensors())
    is_safe = values <= _MOST_LOADED_VALUES and not compatibility.obstacles(graph, TARGETS[TargetName.LITERT])
    return find_delegation(graph) if is_safe else None


def _tensor(tensor: Tensor, subgraph: int) -> TensorInfo:
    found = tensor.quantization
    blocks = found.detail_tensors[0] if found and found.detail_tensors else None
    scales = blocks.data if blocks else found.scale if found else None
    scale_range = (float(scales.min()), float(scales.max())) if scales is not None and scales.size else None
    scale_range = scale_range if scale_range and all(map(math.isfinite, scale_range)) else None
    single = found if found and scale_range and found.scale.size == 1 else None
    return TensorInfo(
        name=tensor.name,
        subgraph=subgraph,
        type=str(tensor.dtype),
        shape=tensor.shape_signature or tensor.shape,
        granularity=compatibility.granularity_of(tensor) if found else None,
        scale=float(single.scale[0]) if single else None,
        zero_point=int(single.zero_point[0]) if single else None,
        scale_range=scale_range,
        bytes=0 if tensor.data is None else tensor.data.nbytes,
        sparse=tensor.sparsity is not None,
    )


def _signatures(graph: Graph) -> list[SignatureInfo]:
    def names(positions: dict[str, int], tensors: list[Tensor]) -> dict[str, str]:
        return {name: tensors[position].name for name, position in positions.items()}

    pairs = [(each, graph.subgraphs[each.subgraph]) for each in graph.signatures]
    return [
        SignatureInfo(each.key, each.subgraph, names(each.inputs, body.inputs), names(each.outputs, body.outputs))
        for each, body in pairs
    ]


class _UniqueBytes:
    """Counts the bytes of an array only the first time: tensors may share a buffer."""

    def __init__(self) -> None:
        self._seen: set[int] = set()

    def __call__(self, data: Array | None) -> int:
        if data is None or data.ctypes.data in self._seen:
            return 0
        self._seen.add(data.ctypes.data)
        return data.nbytes


def _operators(graph: Graph) -> list[OperatorInfo]:
    groups: dict[tuple[str, str, str | None], list[Operator]] = {}
    sizes, unique_bytes = Counter[Operator](), _UniqueBytes()
    for op in graph.operators():
        constants = [tensor for tensor in op.present if tensor.data is not None]
        sizes[op] = sum(unique_bytes(tensor.data) for tensor in constants)
        matrices = [t for t in constants if len(t.shape) > 1 and (t.quantization or t.dtype.numpy.kind == "f")]
        dtype = op.outputs[0].dtype if op.kind == "QUANTIZE" else compatibility.data_type(op)
        groups.setdefault((op.label, str(dtype), str(matrices[0].dtype) if matrices else None), []).append(op)
    rows = [
        OperatorInfo(
            *key, len(ops), max(op.version for op in ops), sum(sizes[op] for op in ops), sum(map(operator_macs, ops))
        )
        for key, ops in groups.items()
    ]
    return sorted(rows, key=lambda row: (-row.bytes, -row.count, row.op))


def _bytes(graph: Graph, size: int) -> dict[str, int]:
    parts, unique_bytes = Counter[str](), _UniqueBytes()
    for tensor in graph.tensors():
        parts[f"{tensor.dtype} constants"] += unique_bytes(tensor.data)
    parts["metadata"] = sum(map(len, {*graph.metadata.values(), *graph.unnamed_metadata}))
    # The file may deduplicate or compress these parts, so each is capped at the bytes not yet accounted for.
    quantizations = [tensor.quantization for tensor in graph.tensors() if tensor.quantization]
    vectors = {np.asarray(vector).tobytes() for each in quantizations for vector in (each.scale, each.zero_point)}
    for part, most in {
        "scales and zero points": sum(map(len, vectors)),
        "tensor names": sum(len(name.encode(errors="surrogateescape")) for name in {t.name for t in graph.tensors()}),
        "appended files": sum(map(len, graph.files.values())),
        "structure": size,
    }.items():
        parts[part] = min(most, size - parts.total())
    return {part: count for part, count in parts.most_common() if count}


def _verdict(graph: Graph, target: Target) -> TargetInfo:
    checks = (compatibility.obstacles, compatibility.unregistered, compatibility.cpu_fallbacks)
    found, cautions = [each for check in checks for each in check(graph, target)], compatibility.cautions(graph, target)
    if ETHOS_U in target.custom and not is_compiled(graph):
        cautions.append("the arena and the file's size are those on the CPU. For the NPU's, inspect what Vela writes")
    used, needed = estimate_arena(graph, target.memory) if target.memory else (None, None)
    return TargetInfo(target.name, not found, tuple(found), tuple(cautions), used, needed)
