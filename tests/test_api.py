"""The public API. tests/stored/test_interface.py pins what has been released of it."""

import inspect
import subprocess
import sys
from pathlib import Path
from typing import get_type_hints

import pytest
import typer

import fqtool
from fqtool.cli.app import app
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


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_hints_resolve_and_a_misspelt_keyword_names_the_function(name):
    parameters = inspect.signature(FUNCTIONS[name]).parameters
    assert get_type_hints(FUNCTIONS[name]).keys() == {*parameters, "return"}
    required = [None for each in parameters.values() if each.default is each.empty]
    with pytest.raises(TypeError, match=rf"^{name}\(\) got an unexpected keyword argument 'resise'"):
        FUNCTIONS[name](*required, resise="stretch")


@pytest.mark.parametrize(
    ("command", "function", "own"),
    [
        ("quantize", "quantize", {"no_check"}),
        ("verify", "verify_models", {"no_config", "as_json"}),
        ("compare", "compare", {"as_json"}),
        ("calibrate", "calibrate", {"files"}),
        ("sparsify", "sparsify", set()),
        ("export", "export", set()),
    ],
)
def test_each_flag_is_a_keyword_of_the_same_name(command, function, own):
    flags = {each.name for each in typer.main.get_command(app).commands[command].params}
    assert flags - inspect.signature(FUNCTIONS[function]).parameters.keys() == {"quiet", *own}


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
