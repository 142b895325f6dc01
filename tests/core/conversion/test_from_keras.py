import numpy as np
import pytest

from fqtool.core.base.errors import InputError
from fqtool.core.conversion import convert
from support.graphs import call

pytestmark = [pytest.mark.tensorflow, pytest.mark.usefixtures("in_process")]


@pytest.fixture
def keras():
    import keras

    keras.utils.set_random_seed(0)
    return keras


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_a_sequential_model(keras, tmp_path, name):
    layers = keras.layers
    stack = [layers.Conv2D(3, 3), layers.BatchNormalization(), layers.Dropout(0.5), layers.Flatten()]
    model = keras.Sequential([keras.Input((5, 5, 1), name="image"), *stack, layers.Dense(2, name="scores")])
    model.save(tmp_path / name)
    image = np.random.default_rng(0).random((2, 5, 5, 1), np.float32)
    np.testing.assert_allclose(call(convert(tmp_path / name).model, image=image)["scores"], model(image), atol=1e-5)


@pytest.mark.parametrize("as_dict", [False, True])
def test_several_inputs_and_outputs(keras, tmp_path, as_dict):
    z, a = keras.Input((2,), name="z"), keras.Input((2,), name="a")
    gap, total = keras.layers.Subtract(name="gap")([z, a]), keras.layers.Add(name="both")([z, a])
    ports = ({"z": z, "a": a}, {"gap": gap, "both": total}) if as_dict else ([z, a], [gap, total])
    keras.Model(*ports).save(tmp_path / "model.keras")
    results = call(convert(tmp_path / "model.keras").model, z=np.float32([[5, 7]]), a=np.float32([[1, 2]]))
    np.testing.assert_equal(results, {"gap": [[4, 5]], "both": [[6, 9]]})


def test_a_recurrent_model_gets_a_batch_of_one(keras, tmp_path):
    layers = keras.layers
    tokens = keras.Input((4,), dtype="int32", name="tokens")
    model = keras.Model(tokens, layers.LSTM(3, name="state")(layers.Embedding(10, 5)(tokens)))
    model.save(tmp_path / "model.keras")
    done, sample = convert(tmp_path / "model.keras"), np.int32([[9, 2, 0, 4]])
    np.testing.assert_allclose(call(done.model, tokens=sample)["state"], model(sample), atol=1e-5)
    assert "one sample at a time" in done.notes[0].text


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_code_inside_a_file_is_not_run(keras, tmp_path, name):
    keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x + 1)]).save(tmp_path / name)
    with pytest.raises(InputError, match=r"cannot load .* as a Keras model[\s\S]*model\.export"):
        convert(tmp_path / name)


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_a_damaged_file(tmp_path, name):
    (tmp_path / name).write_bytes(b"half a model")
    with pytest.raises(InputError, match=r"cannot load .* as a Keras model"):
        convert(tmp_path / name)
