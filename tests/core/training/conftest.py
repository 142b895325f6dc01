import pytest


@pytest.fixture
def tf():
    """TensorFlow's graph API, inside a fresh default graph."""
    import tensorflow

    with tensorflow.Graph().as_default():
        yield tensorflow.compat.v1
