"""Convert a .keras or .h5 file, by way of a SavedModel."""

import tempfile
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fqtool.core.base.notes import Note
from fqtool.core.conversion.from_saved_model import SavedModel
from fqtool.core.conversion.sources import ConversionRequest
from fqtool.core.graph.model import Array
from fqtool.core.training.keras.files import load_model
from fqtool.core.training.keras.layers import FakeQuant


class KerasModel:
    def __init__(self, request: ConversionRequest) -> None:
        self._request = request
        self._model = load_model(request.path, 'call model.export("folder"), and convert that folder')
        self._specs = [tf.TensorSpec(each.shape, each.dtype, each.name) for each in self._model.inputs]

    def convert(self) -> tuple[bytes, list[Note]]:
        archive = keras.export.ExportArchive()
        archive.track(self._model)
        archive.add_endpoint("serving_default", lambda *values: self._call(values), input_signature=self._specs)
        with tempfile.TemporaryDirectory() as folder:
            archive.write_out(folder)
            model, notes = SavedModel(folder, self._request).convert()
        if any(isinstance(each, FakeQuant) and each.is_untrained for each in self._model._flatten_layers()):
            notes.append(Note(f"{self._request.path} has learned no ranges yet. Train it with fit first.", True))
        return model, notes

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
