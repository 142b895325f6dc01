"""The one module that imports an interpreter: LiteRT, tflite-runtime or TFLite Micro, behind one small interface."""

import ctypes
import mmap
import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module, metadata, util
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from fqtool.core.base.choices import Kernels, TargetName
from fqtool.core.base.errors import InputError, suggestion
from fqtool.core.base.supervision import DEADLINES
from fqtool.core.graph.model import Array
from fqtool.core.graph.reader import operator_kinds, read_model
from fqtool.core.runtime.timeout import InvokeTimeout

RUNTIME_VARIABLE = "FQTOOL_RUNTIME"
_RUNTIMES = ("ai-edge-litert", "tflite-runtime")
_RESOLVERS = {
    Kernels.XNNPACK: "AUTO",
    Kernels.BUILTIN: "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
    Kernels.REFERENCE: "BUILTIN_REF",
}
_LOOPS = {"WHILE", "STABLEHLO_WHILE"}
_MAIN = -1  # Subgraph 0, too. But tflite-runtime applies XNNPACK only when it is asked for this way.
_banner_suppressed = threading.Event()

Ports = Sequence[tuple[list[int], list[int]]]


class Node(NamedTuple):
    """An operator or a delegate's partition, with the indices of its tensors."""

    inputs: frozenset[int]
    outputs: frozenset[int]
    is_partition: bool


class Interpreter(Protocol):
    def call(self, subgraph: int, inputs: Sequence[Array]) -> list[Array]:
        """Run a subgraph. The results may be views that the next call of it overwrites."""

    def repeat(self, subgraph: int) -> None:
        """Run a subgraph again, on the inputs of its last call."""

    def nodes(self) -> list[Node]:
        """Those of the first subgraph: the file's operators in order, then what the runtime added."""


def runtime_name() -> str:
    """The package that runs models: the one that FQTOOL_RUNTIME names, else tflite-runtime if it was installed."""
    if chosen := os.environ.get(RUNTIME_VARIABLE):
        if chosen not in _RUNTIMES:
            raise InputError(f'{RUNTIME_VARIABLE} cannot be "{chosen}". {suggestion(chosen, _RUNTIMES)}')
        return chosen
    usable = util.find_spec("tflite_runtime") and np.__version__.startswith("1.")
    return "tflite-runtime" if usable else "ai-edge-litert"


def host_target() -> TargetName:
    """The runtime that runs models here."""
    return TargetName.TFLITE_RUNTIME if runtime_name() == "tflite-runtime" else TargetName.LITERT


def runtime_version(kernels: Kernels = Kernels.XNNPACK) -> str:
    """Such as "ai-edge-litert 2.4.1"."""
    name = "tflite-micro" if kernels is Kernels.MICRO else runtime_name()
    return f"{name} {metadata.version(name)}"


def has_micro() -> bool:
    return util.find_spec("tflite_micro") is not None


def load(model: Path | bytes, ports: Ports, kernels: Kernels, registerers: Sequence[Any] = ()) -> Interpreter:
    """An interpreter, ready to run. Raises RuntimeError or ValueError, with the runtime's message, if it fails."""
    if kernels is Kernels.MICRO and registerers:
        raise InputError("TFLite Micro cannot load --custom-op-library. Choose other kernels.")
    loaded = _Micro(model, ports) if kernels is Kernels.MICRO else _Lite(model, ports, kernels, registerers)
    needs_timeout = DEADLINES.is_watched and _has_loops(model)
    return _TimedInterpreter(loaded, InvokeTimeout(read_model(model))) if needs_timeout else loaded


def export_symbols() -> None:
    """Let libraries that are loaded from now on link against whatever the runtime exports."""
    if os.name == "posix" and (wrapper := getattr(_lite_module()._interpreter_wrapper, "__file__", None)):
        ctypes.CDLL(wrapper, ctypes.RTLD_GLOBAL)


def _has_loops(model: Path | bytes) -> bool:
    if isinstance(model, bytes):
        return not _LOOPS.isdisjoint(operator_kinds(model))
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return not _LOOPS.isdisjoint(operator_kinds(content))


def _lite_module() -> Any:
    return _module(f"{runtime_name().replace('-', '_')}.interpreter", "tflite-runtime")


@cache
def _module(name: str, extra: str) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            return import_module(name)
    except ImportError as error:
        raise InputError(f'cannot import {name} ({error}). Install fqtool with its "{extra}" extra.') from None


class _TimedInterpreter:
    """Only a loop can run for ever. A native call cannot be stopped from inside, so the supervisor times each call."""

    def __init__(self, interpreter: Interpreter, timeout: InvokeTimeout) -> None:
        self._interpreter, self._timeout, self._seconds = interpreter, timeout, 0.0

    def call(self, subgraph: int, inputs: Sequence[Array]) -> list[Array]:
        self._seconds = self._timeout.seconds(inputs)
        with DEADLINES.entry(self._seconds):
            return self._interpreter.call(subgraph, inputs)

    def repeat(self, subgraph: int) -> None:
        with DEADLINES.entry(self._seconds):
            self._interpreter.repeat(subgraph)

    def nodes(self) -> list[Node]:
        return self._interpreter.nodes()


class _Lite:
    def __init__(self, model: Path | bytes, ports: Ports, kernels: Kernels, registerers: Sequence[Any]) -> None:
        module = _lite_module()
        self._owner = module.InterpreterWithCustomOps(
            custom_op_registerers=list(registerers),
            experimental_op_resolver_type=module.OpResolverType[_RESOLVERS[kernels]],
            num_threads=1,
            # As text, a path that is not UTF-8 would be refused.
            **({"model_content": model} if isinstance(model, bytes) else {"model_path": os.fsencode(model)}),
        )
        # The public class can neither run a subgraph that has no signature nor return zero-copy views of its tensors.
        self._native = self._owner._interpreter
        self._ports, self._kernels = ports, kernels
        self._shapes: dict[int, list[tuple[int, ...]]] = {}
        # A dynamic height or width is stored as 1, which may be too small, so such a model allocates on its first call.
        if not any((each["shape_signature"][1:] < 0).any() for each in self._owner.get_input_details()):
            with _suppress_xnnpack_banner(kernels):
                self._native.AllocateTensors(_MAIN)

    def call(self, subgraph: int, inputs: Sequence[Array]) -> list[Array]:
        native, (input_indices, output_indices) = self._native, self._ports[subgraph]
        shapes = [value.shape for value in inputs]
        if self._shapes.get(subgraph) != shapes:
            self._shapes.pop(subgraph, None)
            for index, shape in zip(input_indices, shapes, strict=True):
                native.ResizeInputTensor(index, np.array(shape, np.int32), False, subgraph)
            with _suppress_xnnpack_banner(self._kernels):
                native.AllocateTensors(subgraph or _MAIN)
            self._shapes[subgraph] = shapes
        for index, value in zip(input_indices, inputs, strict=True):
            native.SetTensor(index, value, subgraph)
        native.Invoke(subgraph)
        return [self._read(index, subgraph) for index in output_indices]

    def repeat(self, subgraph: int) -> None:
        self._native.Invoke(subgraph)

    def nodes(self) -> list[Node]:
        native = self._native
        with _suppress_xnnpack_banner(self._kernels):
            native.AllocateTensors(_MAIN)
        return [
            Node(frozenset(native.NodeInputs(n)), frozenset(native.NodeOutputs(n)), native.NodeName(n) == "DELEGATE")
            for n in range(native.NumNodes())
        ]

    def _read(self, index: int, subgraph: int) -> Array:
        dtype = np.dtype(self._native.TensorType(index, subgraph))
        try:
            if dtype.kind in "biufc":  # Asking for a view of text crashes the runtime.
                view: Array = self._native.tensor(self._native, index, subgraph)
                return view
        except ValueError:  # A tensor without elements has no buffer to view.
            if 0 in (shape := tuple(self._native.TensorSize(index, subgraph))):
                return np.empty(shape, dtype)
        return np.asarray(self._native.GetTensor(index, subgraph))


class _Micro:
    def __init__(self, model: Path | bytes, ports: Ports) -> None:
        runtime = _module("tflite_micro.python.tflite_micro.runtime", "micro")
        content = model if isinstance(model, bytes) else model.read_bytes()
        self._native = runtime.Interpreter.from_bytes(content, arena_size=(1 << 27) + 2 * len(content))
        self._outputs = len(ports[0][1])

    def call(self, subgraph: int, inputs: Sequence[Array]) -> list[Array]:
        if subgraph:
            raise ValueError("TFLite Micro runs only the first subgraph")
        for position, value in enumerate(inputs):
            self._native.set_input(value, position)
        self._native.invoke()
        return [self._native.get_output(position) for position in range(self._outputs)]

    def repeat(self, subgraph: int) -> None:
        self._native.invoke()

    def nodes(self) -> list[Node]:
        raise ValueError("TFLite Micro does not show its nodes")


@contextmanager
def _suppress_xnnpack_banner(kernels: Kernels) -> Iterator[None]:
    """Suppress the line that XNNPACK's native code writes to standard error on first use."""
    if kernels is not Kernels.XNNPACK or _banner_suppressed.is_set():
        yield
        return
    _banner_suppressed.set()
    saved, devnull = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(devnull, 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(devnull)
