"""Convert a SavedModel, with all its signatures."""

import tempfile
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.saved_model.loader_impl import parse_saved_model

from fqtool.core.base.errors import InputError, suggestion
from fqtool.core.base.notes import Note
from fqtool.core.conversion.rounding import QuantizerRewriter, needs_rewrite, rounds_by_hand
from fqtool.core.conversion.sources import ConversionRequest
from fqtool.core.conversion.tensorflow_inputs import check_known, fixed_shape
from fqtool.core.graph.model import Array
from fqtool.core.graph.writer import serialize


class SavedModel:
    def __init__(self, folder: str, request: ConversionRequest) -> None:
        graphs = parse_saved_model(folder).meta_graphs
        graph = next((graph for graph in graphs if "serve" in graph.meta_info_def.tags), graphs[0])
        check_known(graph.graph_def, request.path)
        self._folder, self._request, self._tags = folder, request, set(graph.meta_info_def.tags)
        self._needs_rewrite = needs_rewrite(graph.graph_def)
        self._loaded = tf.saved_model.load(folder, self._tags)
        self._signatures = dict(self._loaded.signatures)
        if rounds_by_hand(graph.graph_def) and "serving_default" in self._signatures:
            self._signatures.pop("serve", None)  # Keras exports its one function under both names.
        if not self._signatures:
            raise InputError(
                f"{request.path} has no signature, so there is nothing to call.\n"
                "  Save it with tf.saved_model.save(model, folder, signatures=...), or with Keras's model.export."
            )
        names = [name for function in self._loaded.signatures.values() for name in _specs(function)]
        for name in request.shapes:
            if name not in names:
                raise InputError(f'--input-shape names "{name}", no input of {request.path}. {suggestion(name, names)}')

    def convert(self) -> tuple[bytes, list[Note]]:
        try:
            return self._convert(single=False)
        except ConverterError:
            specs = [spec for function in self._loaded.signatures.values() for spec in _specs(function).values()]
            if not any(spec.shape.rank and spec.shape[0] is None for spec in specs):
                raise
        # Recurrent layers convert only when the size of their state is known.
        model, notes = self._convert(single=True)
        return model, [Note("the model takes one sample at a time: it does not convert with a dynamic batch."), *notes]

    def run(self, signature: str, inputs: Mapping[str, Array]) -> dict[str, Array]:
        function = self._loaded.signatures[signature]
        specs = _specs(function)
        results = function(**{name: tf.constant(value, specs[name].dtype) for name, value in inputs.items()})
        return {name: np.asarray(value) for name, value in results.items()}

    def _convert(self, *, single: bool) -> tuple[bytes, list[Note]]:
        if not (single or self._needs_rewrite or self._request.shapes):
            return _to_tflite(self._folder, self._tags), []
        rewriter, signatures = QuantizerRewriter(), {}
        for key, function in self._signatures.items():
            specs = {
                name: tf.TensorSpec(fixed_shape(name, spec.shape, self._request, single=single), spec.dtype, name)
                for name, spec in _specs(function).items()
            }
            body = _with_rewritten_quantizers(function, rewriter) if self._needs_rewrite else function
            signatures[key] = _traced(body, specs)
        holder = tf.Module()
        holder.loaded = self._loaded
        with tempfile.TemporaryDirectory() as folder:
            tf.saved_model.save(holder, folder, signatures)
            model = _to_tflite(folder, {"serve"}, single=single)
        return serialize(rewriter.finish(model)), rewriter.notes


def load(request: ConversionRequest) -> SavedModel:
    return SavedModel(str(request.path), request)


def _specs(function: Any) -> dict[str, Any]:
    return dict(function.structured_input_signature[1])


def _traced(body: Callable[..., Any], specs: Mapping[str, Any]) -> Any:
    return tf.function(lambda **inputs: body(**inputs), autograph=False).get_concrete_function(**specs)


def _with_rewritten_quantizers(function: Any, rewriter: QuantizerRewriter) -> Callable[..., Any]:
    """A signature with its variables frozen, and its quantizers in the form that the converter keeps."""
    specs = _specs(function)
    traced = _traced(function, specs)  # Takes its inputs, and gives its outputs, sorted by name.
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False, aggressive_inlining=True)
    graph_def = frozen.graph.as_graph_def()
    rewriter.apply(graph_def)

    def call(**inputs: Any) -> dict[str, Any]:
        wiring = {tensor.name: inputs[name] for name, tensor in zip(sorted(specs), frozen.inputs, strict=True)}
        results = tf.import_graph_def(graph_def, wiring, [tensor.name for tensor in frozen.outputs], name="")
        return dict(zip(sorted(traced.structured_outputs), results, strict=True))

    return call


def _to_tflite(folder: str, tags: set[str], *, single: bool = False) -> bytes:
    converter = tf.lite.TFLiteConverter.from_saved_model(folder, tags=tags)
    converter.allow_custom_ops = True  # They are found in the result, more reliably than in the log.
    converter._experimental_default_to_single_batch_in_tensor_list_ops = single
    return bytes(converter.convert())
