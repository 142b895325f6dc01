import pytest

from support.frameworks import convert_in_process


@pytest.fixture
def keras(monkeypatch):
    import keras

    convert_in_process(monkeypatch)
    keras.utils.set_random_seed(0)
    return keras


@pytest.fixture
def models(keras):
    from support import keras_models

    return keras_models
