"""Read a float model from a .tflite file, or from any source that `convert` takes."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

from fqtool.core.base.errors import InputError
from fqtool.core.base.notes import Note, Progress, no_progress
from fqtool.core.base.options import as_list
from fqtool.core.graph.model import Graph
from fqtool.core.graph.reader import Model, read_model
from fqtool.core.graph.vela import refuse_compiled

TensorNames = Iterable[str] | str | None


def read_source(
    model: Model, inputs: TensorNames = None, outputs: TensorNames = None, on_progress: Progress = no_progress
) -> tuple[Graph, Sequence[Note]]:
    """The graph, and the converter's notes. `inputs` and `outputs` are for a frozen GraphDef."""
    if isinstance(model, str | os.PathLike) and not str(model).endswith(".tflite"):
        from fqtool.core.conversion import convert, is_source  # Not on the path of every run.

        if is_source(model):
            converted = convert(model, inputs=as_list(inputs), outputs=as_list(outputs), on_progress=on_progress)
            return replace(read_model(converted.model), name=str(model)), converted.notes
    if inputs or outputs:
        raise InputError("--inputs and --outputs name tensors of a frozen GraphDef. Drop them for a .tflite model.")
    graph = read_model(model)
    refuse_compiled(graph, "Give the float model that it was made from.")
    return graph, ()
