import numpy as np
import pytest

from fqtool import InputError, quantize, verify_models


@pytest.mark.tensorflow
def test_the_original_may_be_a_keras_model(tmp_path):
    import keras

    keras.utils.set_random_seed(0)
    source, data = tmp_path / "model.keras", np.random.default_rng(0).standard_normal((32, 4), np.float32)
    keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)]).save(source)
    quantized, baseline = quantize(source, calib=data).model, tmp_path / "baseline.json"
    first = verify_models(source, quantized, data, baseline=baseline, update_baseline=True)
    again = verify_models(source, quantized, data, baseline=baseline)
    assert (again.passed, again.reference, again.reference_digest) == (True, str(source), first.reference_digest)


def test_tensor_names_are_only_for_a_frozen_graph(cnn):
    with pytest.raises(InputError, match="frozen GraphDef"):
        verify_models(*cnn.pair, cnn.data, outputs="scores")
