import gc

import pytest

from support.frameworks import convert_in_process


@pytest.fixture
def keras(monkeypatch):
    import keras

    convert_in_process(monkeypatch)
    keras.utils.set_random_seed(0)
    yield keras
    gc.collect()
    gc.freeze()  # TensorFlow keeps millions of objects, which every later collection would walk again.


@pytest.fixture
def models(keras):
    from support import keras_models

    return keras_models
