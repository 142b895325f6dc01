"""The kinds of model that can be converted, and what a converter for one of them does."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Final, Protocol

from fqtool.core.base.errors import InputError
from fqtool.core.base.extras import Extra
from fqtool.core.base.files import PathLike, reading
from fqtool.core.base.notes import Note
from fqtool.core.graph.model import Array


@dataclass(frozen=True)
class Kind:
    title: str
    extra: Extra
    module: str  # Its function `load(request)` gives a Source.
    options: tuple[str, ...] = ()  # The flags that only some kinds take.


_TF_FLAGS: Final = ("--input-shape", "--custom-opdefs")
SAVED_MODEL: Final = Kind("SavedModel", "tensorflow", "from_saved_model", _TF_FLAGS)
KERAS: Final = Kind("Keras model", "tensorflow", "from_keras", _TF_FLAGS)
_GRAPH_DEF_FLAGS: Final = (*_TF_FLAGS, "--inputs", "--outputs", "--checkpoint")
GRAPH_DEF: Final = Kind("GraphDef", "tensorflow", "from_graph_def", _GRAPH_DEF_FLAGS)
PYTORCH: Final = Kind("PyTorch program", "torch", "from_pytorch")

SAVED_MODEL_FILES: Final = ("saved_model.pb", "saved_model.pbtxt")
_SUFFIXES: Final = {
    ".keras": KERAS,
    ".h5": KERAS,
    ".hdf5": KERAS,
    ".pb": GRAPH_DEF,
    ".pbtxt": GRAPH_DEF,
    ".pt2": PYTORCH,
}
_ACCEPTED: Final = "Give a SavedModel folder, a .keras or .h5 file, a GraphDef (.pb, .pbtxt) or a PyTorch .pt2 file."


@dataclass(frozen=True)
class ConversionRequest:
    """What to convert. Every field can be sent to another process."""

    kind: Kind
    path: Path
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    checkpoint: str | None = None
    opdefs: tuple[str, ...] = ()


class Source(Protocol):
    """A model that is loaded in its own framework."""

    def convert(self) -> tuple[bytes, list[Note]]:
        """A .tflite model with at least one signature."""

    def run(self, signature: str, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """The framework's own outputs, by the names in that signature."""


def load(request: ConversionRequest) -> Source:
    source: Source = import_module(f"fqtool.core.conversion.{request.kind.module}").load(request)
    return source


def is_source(path: object) -> bool:
    """Whether `path` is a model that `convert` takes. A .tflite model is not, whatever its name."""
    if not isinstance(path, str | os.PathLike):
        return False
    try:
        identify(path)
    except (InputError, OSError):
        return False
    return True


def identify(source: PathLike) -> tuple[Kind, Path]:
    """The kind of a model, and the file or folder from which its framework loads it."""
    path = Path(source)
    if path.is_dir():
        if any((path / name).is_file() for name in SAVED_MODEL_FILES):
            return SAVED_MODEL, path
        raise InputError(f"{source} is a folder without a saved_model.pb. {_ACCEPTED}")
    with reading(source) as file:
        head = file.read(8)
    suffix = path.suffix.lower()
    if not head:
        raise InputError(f"{source} is empty. Save the model again.")
    if head[4:] == b"TFL3":
        raise InputError(f"{source} is a TFLite model already. Give it to `fqtool quantize` as it is.")
    if path.name in SAVED_MODEL_FILES:
        return SAVED_MODEL, path.parent
    if suffix in (".pt", ".pth", ".safetensors"):
        raise InputError(
            f"{source} is not an exported PyTorch program. Load the model in your own code, and save one with\n"
            '  torch.export.save(torch.export.export(model.eval(), (example,)), "model.pt2")'
        )
    if suffix not in _SUFFIXES:
        raise InputError(f"{source} is of no kind that can be converted. {_ACCEPTED}")
    return _SUFFIXES[suffix], path
