"""The training rewrite for each form that a model comes in: a Keras model, a Graph, a GraphDef, bytes or a file."""

import sys
import warnings
from collections.abc import Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, TypeVar

from fqtool.core.base.errors import InputError, suggestion
from fqtool.core.base.extras import require
from fqtool.core.base.files import PathLike, check_output, reading
from fqtool.core.base.notes import Note
from fqtool.core.training.graph_def import check_graph_def, is_text, parse_graph_def, write_graph_def
from fqtool.core.training.keras import has_fake_quant
from fqtool.core.training.quantizer import FAKE_QUANT, QUANTIZE_AND_DEQUANTIZE
from fqtool.core.training.rewrite import Rewrite, rewrite

if TYPE_CHECKING:
    from fqtool.core.training.keras.rewrite import Rewritten

KERAS_SUFFIXES: Final = (".keras", ".h5", ".hdf5")
GraphT = TypeVar("GraphT")

_BITS: Final[Mapping[str, range]] = {QUANTIZE_AND_DEQUANTIZE: range(1, 64), FAKE_QUANT: range(2, 17)}
_PURPOSE: Final = "the training rewrite"


def quantize_training(graph: GraphT, num_bits: int = 8, op_type: str = QUANTIZE_AND_DEQUANTIZE) -> GraphT:
    """Rewrite a model's forward pass so that it trains with fake-quantized weights and activations.

    `graph` is a Keras 3 model, a `tf.Graph`, a `GraphDef` or a serialized `GraphDef`. It is left as it is, and the
    result is a new one of the same kind. Layers that cannot be rewritten are named in a `UserWarning`.

    For Keras, `num_bits` is the weights', 4 or 8, and activations have 8. For the others it is that of both, and
    `op_type` is "QuantizeAndDequantizeV2" (1 to 63 bits) or "FakeQuantWithMinMaxVars" (2 to 16).
    """
    result: GraphT
    if (keras := sys.modules.get("keras")) and isinstance(graph, keras.Model):
        _check_keras_options(num_bits, op_type)
        _require_keras()
        from fqtool.core.training.keras.rewrite import rewrite_model

        rewritten_model = rewrite_model(graph, int(num_bits), f'the model "{graph.name}"')
        _warn(rewritten_model.notes, stacklevel=3)
        result = rewritten_model.model
        return result
    op_type = _check_options(num_bits, op_type)
    if graph is None:
        raise InputError("the graph is missing. Pass a Keras 3 model, a tf.Graph, a GraphDef or its bytes.")
    require("tensorflow", _PURPOSE)
    import tensorflow as tf

    def rewritten(graph_def: Any) -> Any:
        check_graph_def(graph_def, "the graph")
        done = rewrite(graph_def, int(num_bits), op_type, "the graph")
        _warn(done.notes, stacklevel=4)
        return done.graph

    if isinstance(graph, bytes | bytearray | memoryview):
        result = rewritten(parse_graph_def(bytes(graph), "the graph")).SerializeToString(deterministic=True)
    elif isinstance(graph, tf.compat.v1.GraphDef):
        result = rewritten(graph)
    elif isinstance(graph, tf.Graph):
        with graph.as_default():
            meta = tf.compat.v1.train.export_meta_graph(graph=graph)  # Carries the collections along.
        meta.graph_def.CopyFrom(rewritten(meta.graph_def))
        result = _import(meta, graph.seed)
    else:
        raise InputError(
            f"the graph is a {type(graph).__name__}. Pass a Keras 3 model, a tf.Graph, a GraphDef or its bytes."
        )
    return result


def _warn(notes: Iterable[Note], stacklevel: int) -> None:
    for note in notes:
        if note.warning:
            warnings.warn(note.text, stacklevel=stacklevel)


def _import(meta: Any, seed: int | None) -> Any:
    import tensorflow as tf
    from tensorflow.python.framework import meta_graph

    with tf.Graph().as_default() as graph:
        graph.seed = seed
        # The public import_meta_graph would add a second Saver, which knows nothing of the ranges.
        meta_graph.import_scoped_meta_graph(meta)
    return graph


def rewrite_file(source: PathLike, output: PathLike, *, num_bits: int, op_type: str) -> Rewrite:
    """Rewrite the GraphDef in one file into another. Each is text if it ends in .pbtxt, else binary."""
    op_type = _check_options(num_bits, op_type)
    with reading(source) as file:
        content = file.read()
    if Path(source).name.startswith("saved_model.pb"):
        raise InputError(f"{source} is a SavedModel, not a GraphDef. Write the graph with tf.io.write_graph.")
    if Path(source).suffix.lower() == ".tflite":
        raise InputError(
            f"{source} is a TFLite model, which cannot be trained. Give the Keras model that it came from."
        )
    if Path(source).suffix.lower() in (".pt", ".pth", ".pt2"):
        raise InputError(f"{source} is a PyTorch model. Train it with PyTorch's own PT2E, as docs/qat.md shows.")
    check_output(output, source)
    require("tensorflow", _PURPOSE)
    done = rewrite(parse_graph_def(content, str(source), text=is_text(source)), num_bits, op_type, str(source))
    write_graph_def(done.graph, output)
    return done


def rewrite_keras_file(source: PathLike, output: PathLike, *, num_bits: int, op_type: str) -> "Rewritten":
    _check_keras_options(num_bits, op_type)
    with reading(source):
        check_output(output, source)
    if Path(output).suffix != ".keras":
        raise InputError(f"Keras would not load {output}. Give the output a name that ends in .keras.")
    require("tensorflow", _PURPOSE)
    _require_keras()
    from fqtool.core.training.keras.files import load_model, save_model
    from fqtool.core.training.keras.rewrite import rewrite_model

    done = rewrite_model(load_model(source, "and pass it to fqtool.quantize_training"), num_bits, str(source))
    save_model(done.model, output)
    return done


def _require_keras() -> None:
    import keras

    if not has_fake_quant(keras):
        raise InputError(f"{_PURPOSE} needs Keras 3.9 or later. Run: pip install --upgrade keras")


def _check_keras_options(num_bits: int, op_type: str) -> None:
    if not isinstance(num_bits, Integral) or num_bits not in (4, 8):
        raise InputError(f"num_bits is {num_bits!r}, but TFLite stores a Keras model's weights in 4 or 8. Give one.")
    if op_type != QUANTIZE_AND_DEQUANTIZE:
        raise InputError("op_type is for TensorFlow graphs. Leave it out for a Keras model.")


def _check_options(num_bits: int, op_type: str) -> str:
    """Returns `op_type` as TensorFlow spells it."""
    known = next((name for name in _BITS if name.lower() == str(op_type).lower()), None)
    if known is None:
        raise InputError(f'op_type "{op_type}" is unknown. {suggestion(str(op_type), _BITS)}')
    allowed = _BITS[known]
    if isinstance(num_bits, bool) or not isinstance(num_bits, Integral) or num_bits not in allowed:
        raise InputError(f"num_bits is {num_bits!r}, but {known} takes {allowed[0]} to {allowed[-1]}.")
    return known
