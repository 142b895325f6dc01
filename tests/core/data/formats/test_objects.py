import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fqtool.core.base.errors import InputError
from support.data_files import model, ramp, read, spec, takes

DATA = ramp(4, 3)


def reusing_one_buffer():
    buffer = np.empty((1, 3), np.float32)
    for row in DATA:
        buffer[:] = row
        yield [buffer]


class Indexed:
    def __getitem__(self, index):
        return DATA[index]


FORMS = {
    "array": lambda: DATA,
    "rows": lambda: list(DATA),
    "nested lists": DATA.tolist,
    "mapping of lists": lambda: {"x": DATA.tolist()},
    "lists": lambda: ([row[None]] for row in DATA),
    "tuples": lambda: ((row,) for row in DATA),
    "dicts": lambda: ({"x": row[None]} for row in DATA),
    "signatures": lambda: (("serving_default", {"x": row[None]}) for row in DATA),
    "batches": lambda: iter([[DATA[:3]], [DATA[3:]]]),
    "one buffer": reusing_one_buffer,
    "indexed": Indexed,
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_and_functions_that_give_them(form):
    assert_array_equal(read(FORMS[form](), takes(1, 3)).x, DATA)
    assert_array_equal(read(FORMS[form], takes(1, 3)).x, DATA)


def test_a_list_feeds_the_inputs_in_order():
    result = read([[DATA[0], 2.5, True]], model(spec("x", 1, 3), spec("gain"), spec("flag", 1, dtype=bool)))
    assert [value.tolist() for value in result.samples[0].values] == [[[0, 1, 2]], 2.5, [True]]


@pytest.mark.parametrize("wrap", [list, lambda rows: {"x": rows}, lambda rows: np.array(rows, object)])
def test_samples_of_different_lengths(wrap):
    result = read(wrap([ramp(2, 3), ramp(5, 3)]), takes(None, None, 3))
    assert [value.shape for value in result.column()] == [(1, 2, 3), (1, 5, 3)]


def test_a_batch_for_a_dynamic_batch_stays_one_call():
    assert [value.shape for value in read([[DATA]], takes(None, 3)).column()] == [(4, 3)]


@pytest.mark.parametrize(
    "data", [3, None, b"bytes", [None], [[[1, 2], [3]]], {"x": object()}, {"x": [DATA, DATA[:1]], "y": 1}]
)
def test_things_that_are_not_data(data):
    with pytest.raises(InputError):
        read(data, takes(1, 3))


def test_a_function_in_a_file_may_import_its_neighbours(tmp_path):
    (tmp_path / "beside_the_data.py").write_text("ROWS = 4")
    (tmp_path / "feed.py").write_text(
        "import numpy as np\n"
        "def representative_dataset():\n"
        "    from beside_the_data import ROWS\n"
        "    yield from np.arange(ROWS * 3).reshape(ROWS, 1, 3)\n"
        "if __name__ == '__main__':\n"
        "    raise SystemExit\n"
    )
    for reference in ("feed.py:representative_dataset", "feed.py"):
        assert_array_equal(read(str(tmp_path / reference), takes(1, 3)).x, DATA)
    assert str(tmp_path.resolve()) not in sys.path


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def sample(): pass", 'Did you mean "sample"'),
        ("def samples(): pass", "returned nothing"),
        ("def samples():\n    yield [1, 2, 3]\n    1 / 0", "failed on line 3: ZeroDivisionError"),
        ("def samples(count): pass", "no arguments"),
        ("def samples(:", "SyntaxError"),
        ("raise SystemExit(1)", "SystemExit"),
    ],
)
def test_a_failing_file(tmp_path, source, message):
    (tmp_path / "feed.py").write_text(source)
    with pytest.raises(InputError, match=message):
        read(f"{tmp_path / 'feed.py'}:samples", takes(1, 3))


@pytest.mark.tensorflow
def test_tensorflow_tensors_and_datasets():
    import tensorflow as tf

    rows = tf.data.Dataset.from_tensor_slices(DATA)
    for data in (tf.constant(DATA), rows, rows.batch(3), rows.map(lambda row: {"x": row}), lambda: ([x] for x in rows)):
        assert_array_equal(read(data, takes(1, 3)).x, DATA)
    assert read(tf.data.Dataset.from_tensor_slices(["a", "bc"]), takes(1, dtype=np.bytes_)).x.tolist() == [b"a", b"bc"]


@pytest.mark.torch
def test_pytorch_tensors_and_loaders():
    import torch

    tensor = torch.tensor(DATA, requires_grad=True)
    dataset = torch.utils.data.TensorDataset(tensor)
    for data in (tensor, dataset, torch.utils.data.DataLoader(dataset, batch_size=3)):
        assert_array_equal(read(data, takes(1, 3)).x, DATA)
