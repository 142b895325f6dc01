"""The public API. tests/stored/test_interface.py pins what has been released of it."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import fqtool
from support.interface import EXPORTS, FUNCTIONS


def test_every_export_is_documented_and_typed():
    assert set(fqtool.__all__) < set(dir(fqtool))
    assert [name for name, each in EXPORTS.items() if not each.__doc__] == []
    assert Path(fqtool.__file__).with_name("py.typed").exists()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_typed(name):
    signature = inspect.signature(FUNCTIONS[name])
    assert [key for key, each in signature.parameters.items() if each.annotation is each.empty] == []
    assert signature.return_annotation is not signature.empty


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="quantise"):
        _ = fqtool.quantise


def test_importing_is_light_and_verify_is_the_subpackage():
    script = (
        "import sys, fqtool; assert 'numpy' not in sys.modules; assert fqtool.verify is sys.modules['fqtool.verify']; "
        "from fqtool import *; assert callable(fqtool.quantize) and not callable(fqtool.verify); "
        "assert not {'tensorflow', 'torch', 'typer'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
