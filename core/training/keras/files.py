"""Load and save Keras models."""

import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import keras

from fqtool.core.base.errors import InputError
from fqtool.core.base.extras import cause
from fqtool.core.base.files import PathLike, writing
from fqtool.core.training.keras import layers  # noqa: F401 (it registers them)


def load_model(path: PathLike, way_out: str) -> Any:
    """`way_out` says what to do with the model once the user's own program has loaded it."""
    try:
        model = keras.saving.load_model(Path(path), compile=False, safe_mode=True)
        _ = model.inputs  # Only a model that was built from keras.Input has them.
    except Exception as error:  # For a damaged archive, zipfile, json and h5py each have their own.
        if newer := re.search(r"the model's fqtool layers have version .*?Upgrade fqtool\.", str(error)):
            raise InputError(f"cannot load {path}: {newer[0]}") from None  # Keras wraps it in errors of its own.
        reason = cause(error).partition(". ")[0]  # The rest is advice for a program that calls Keras.
        raise InputError(
            f"cannot load {path} as a Keras model: {reason}.\n"
            f"  If it has layers or code of your own, or only weights, load it in your own program, {way_out}."
        ) from None
    return model


def save_model(model: Any, path: PathLike) -> None:
    with writing(path) as file, tempfile.TemporaryDirectory() as folder:
        model.save(saved := Path(folder, "model.keras"))  # Keras wants a name with that ending.
        with saved.open("rb") as content:
            shutil.copyfileobj(content, file)
