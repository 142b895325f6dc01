"""Estimate TFLite Micro's tensor arena, by planning the memory as its allocator does.

The arena holds the activations, which share space where their lifetimes allow, and what the interpreter and the kernels
keep. The estimate errs upwards, so that an arena of that size is enough.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from fqtool.core.graph.links import Links, callees, variable_name
from fqtool.core.graph.model import Graph, Operator, Tensor
from fqtool.core.operators.kernel_memory import KernelMemory, tensor_bytes

_OFFLINE_PLAN = "OfflineMemoryAllocation"
_ALIGNMENT = 16
# The bytes that a 64-bit build keeps for itself, and for each of these.
_INTERPRETER, _SUBGRAPH, _TENSOR, _OPERATOR, _PORT, _SCRATCH_HANDLE, _VARIABLE = 528, 32, 24, 64, 96, 8, 96
# Those that it needs only while it loads the model, in the space of the activations.
_LOADING, _PLANNED_TENSOR, _PLANNED_BUFFER, _PREPARED_TENSOR = 192, 32, 48, 112

Lifetime = tuple[int, int]


class Arena(NamedTuple):
    used: int  # Once the model is loaded, which is the figure that TFLite Micro reports.
    needed: int  # To load it. That is more where the activations are very small.


def estimate_arena(graph: Graph, memory: Callable[[Operator], KernelMemory]) -> Arena:
    """For a graph that was read from a file."""
    kernels = {op: memory(op) for op in graph.operators()}
    tensors, lifetimes = graph.file_tensors, _lifetimes(graph)
    offsets = _offline_offsets(graph)
    scratch = [(size, lifetimes[op]) for op, kernel in kernels.items() for size in kernel.scratch if op in lifetimes]
    planned = [t for t in tensors if t.data is None and not t.is_variable and t not in offsets]
    buffers = [*((tensor_bytes(t), lifetimes.get(t, (-1, -1))) for t in planned), *scratch]
    shared = max((_aligned(at + tensor_bytes(t)) for t, at in offsets.items()), default=0) + _greedy_plan(buffers)
    planning = _PLANNED_TENSOR * (len(tensors) + len(scratch)) + _PLANNED_BUFFER * (len(buffers) + len(offsets))
    loading = _LOADING + _SCRATCH_HANDLE * len(scratch) + max([planning, *map(_prepared_bytes, kernels)])
    main = graph.subgraphs[0]
    kept = _INTERPRETER + _SUBGRAPH * len(graph.subgraphs) + _PORT * (len(main.inputs) + len(main.outputs))
    kept += _TENSOR * len(tensors) + _SCRATCH_HANDLE * len(scratch)
    kept += sum(_OPERATOR + each.persistent for each in kernels.values())
    kept += sum(_aligned(tensor_bytes(t)) for t in tensors if t.is_variable)
    kept += sum(_VARIABLE + _aligned(size) for size in variable_sizes(graph).values())
    return Arena(_aligned(shared + kept), _aligned(max(shared, loading) + kept))


def variable_sizes(graph: Graph) -> dict[Hashable, int]:
    """The bytes of each resource variable."""
    producers = Links(graph).producer
    sizes: dict[Hashable, int] = {variable_name(op): 0 for op in graph.operators() if op.kind == "VAR_HANDLE"}
    for op in graph.operators():
        if op.kind == "ASSIGN_VARIABLE":
            sizes[variable_name(producers.get(op.present[0])) or op] = tensor_bytes(op.present[-1])
    return sizes


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


def _prepared_bytes(op: Operator) -> int:
    """A kernel sees a full copy of each tensor's description while it is prepared, with the zero points."""
    tensors = (*op.present, *op.outputs, *op.intermediates)
    return sum(_PREPARED_TENSOR + (4 * t.quantization.scale.size if t.quantization else 0) for t in tensors)


def _offline_offsets(graph: Graph) -> dict[Tensor, int]:
    """Where a compiler, such as Vela, has placed tensors itself. Three words of header precede an offset for each."""
    content = graph.metadata.get(_OFFLINE_PLAN, b"")
    offsets = np.frombuffer(content, "<i4", len(content) // 4)[3:].tolist()
    return {tensor: at for tensor, at in zip(graph.file_tensors, offsets, strict=False) if at >= 0}


def _lifetimes(graph: Graph) -> dict[Tensor | Operator, Lifetime]:
    """The first and the last step that needs each tensor, or each operator's scratch buffers."""
    found: dict[Tensor | Operator, Lifetime] = {}
    step = 0

    def use(items: Sequence[Tensor | Operator]) -> None:
        found.update({item: (found.get(item, (step,))[0], step) for item in items})

    def visit(number: int) -> None:
        nonlocal step
        use(graph.subgraphs[number].inputs)
        for op in graph.subgraphs[number].operators:
            step += 1
            use([op, *op.outputs])
            for callee in callees(op):
                step += 1
                visit(callee)
            use([op, *op.present, *op.outputs])
        use(graph.subgraphs[number].outputs)

    visit(0)
    return found


def _greedy_plan(buffers: list[tuple[int, Lifetime]]) -> int:
    """From the largest on, each buffer takes the first gap among those that are in use at the same time."""
    ordered = sorted(((_aligned(size), life) for size, life in reversed(buffers) if size), key=lambda each: -each[0])
    first, last = np.array([life for _, life in ordered], np.int64).reshape(-1, 2).T
    placed: list[tuple[int, int]] = []
    for count, (size, (start, stop)) in enumerate(ordered):
        offset, concurrent = 0, np.flatnonzero((first[:count] <= stop) & (last[:count] >= start))
        for low, high in sorted(placed[other] for other in concurrent):
            if low - offset >= size:
                break
            offset = max(offset, high)
        placed.append((offset, offset + size))
    return max((high for _, high in placed), default=0)
