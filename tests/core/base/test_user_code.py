import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from fqtool.core.base.errors import InputError
from fqtool.core.base.user_code import load_function, running

SOURCE = """\
import subprocess, sys
print("importing")
LIMIT = 3
def ratio(a, b):
    from beside_the_metric import FACTOR
    print("dividing")
    return FACTOR * a / b
def shell():
    subprocess.run([sys.executable, "-c", "print('child')"], check=True)
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "beside_the_metric.py").write_text("FACTOR = 2")
    (tmp_path / "metric.py").write_text(SOURCE)
    return tmp_path / "metric.py"


def call(spec, *arguments):
    function = load_function(spec, "--metric")
    with running(spec):
        return function(*arguments)


def test_what_the_code_prints_goes_to_standard_error(file, capfd):
    assert call(f"{file}:ratio", 3, 2) == 3
    call(f"{file}:shell")
    print("result")
    out, err = capfd.readouterr()
    assert (out, err.split()) == ("result\n", ["importing", "dividing", "importing", "child"])
    assert str(file.parent.resolve()) not in sys.path


def test_threads_leave_standard_output_as_it_was(file, capfd):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: call(f"{file}:ratio", number, 2), range(40)))
    print("result")
    assert capfd.readouterr().out == "result\n"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (":ratio", r"metric\.py:ratio failed on line 7: ZeroDivisionError: division by zero"),
        (":ration", 'Did you mean "ratio"'),
        (":LIMIT", "Name a function"),
        ("", "--metric .* is not FILE.py:FUNCTION"),
        ("x:ratio", "is not FILE.py:FUNCTION"),
    ],
)
def test_failures_are_bad_input(file, name, message):
    with pytest.raises(InputError, match=message):
        call(f"{file}{name}", 1, 0)
