"""Convert a .keras or .h5 file, by way of a SavedModel."""

import tempfile
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fqtool.core.base.errors import InputError
from fqtool.core.base.notes import Note
from fqtool.core.conversion.child import cause
from fqtool.core.conversion.from_saved_model import SavedModel
from fqtool.core.conversion.sources import ConversionRequest
from fqtool.core.graph.model import Array


class KerasModel:
    def __init__(self, request: ConversionRequest) -> None:
        self._request = request
        try:
            self._model = keras.saving.load_model(request.path, compile=False, safe_mode=True)
            self._specs = [tf.TensorSpec(each.shape, each.dtype, each.name) for each in self._model.inputs]
        except (AttributeError, TypeError, ValueError) as error:
            reason = cause(error).partition(". ")[0]  # The rest is advice for a program that calls Keras.
            raise InputError(
                f"cannot load {request.path} as a Keras model: {reason}.\n"
                "  If it has layers or code of your own, or only weights, load it in your own program, "
                'call model.export("folder"), and convert that folder.'
            ) from None

    def convert(self) -> tuple[bytes, list[Note]]:
        archive = keras.export.ExportArchive()
        archive.track(self._model)
        archive.add_endpoint("serving_default", lambda *values: self._call(values), input_signature=self._specs)
        with tempfile.TemporaryDirectory() as folder:
            archive.write_out(folder)
            return SavedModel(folder, self._request).convert()

    def run(self, signature: str, inputs: Mapping[str, Array]) -> dict[str, Array]:
        # The Keras model itself, so that the check covers the export too.
        results = self._call([tf.constant(inputs[spec.name], spec.dtype) for spec in self._specs])
        return {name: np.asarray(value) for name, value in results.items()}

    def _call(self, values: Any) -> dict[str, Any]:
        """The outputs under the names of their dictionary, or else of their layers."""
        structure = getattr(self._model, "_inputs_struct", None)  # A Sequential model has none.
        given = values[0] if structure is None else keras.tree.pack_sequence_as(structure, list(values))
        results = self._model(given, training=False)
        if isinstance(results, Mapping) and not any(map(keras.tree.is_nested, results.values())):
            return dict(results)
        flat = keras.tree.flatten(results)
        names = list(getattr(self._model, "output_names", None) or [self._model.layers[-1].name])
        if len(set(names)) != len(flat):
            names = [f"output_{number}" for number in range(len(flat))]
        return dict(zip(names, flat, strict=True))


load = KerasModel
