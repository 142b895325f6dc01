"""The public API. What is pinned here has been released: add to it, and never rename, reorder or remove."""

import ast
import dataclasses
import inspect
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import pytest

import fqtool
from fqtool.core.samples.options import DataOptions
from fqtool.verify.testing import assert_verified

DATA = "resize scale mean std bgr max_samples"
RANGE = "inputs min max num_bits narrow_range name"

# Parameters before the star may be given by position.
FUNCTIONS = {
    "quantize": (
        "model output * calib inference_type fully_quantize disable_per_channel input_type output_type mode "
        "weight_bits block_size target keep_float effort output_range min_sqnr min_agreement labels max_accuracy_drop "
        "recipe save_recipe enable_numeric_verify log_if_failed tolerance check inputs outputs custom_op_library "
        f"on_progress {DATA}"
    ),
    "verify_models": (
        "original quantized data * labels report min_sqnr tolerance atol rtol min_agreement max_accuracy_drop "
        "tensor_min_sqnr tensor_tolerance output_range baseline update_baseline max_drift kernels device_outputs "
        f"custom_op_library config on_progress {DATA}"
    ),
    "calibrate": f"model output * calib merge keep_samples custom_op_library on_progress {DATA}",
    "sparsify": f"model output * prune data target custom_op_library on_progress {DATA}",
    "convert": (
        "source output * inputs outputs input_shape checkpoint custom_opdefs allow_custom_ops data check min_sqnr log "
        "on_progress"
    ),
    "inspect_model": "model * target",
    "supported_ops": "target *",
    "register_custom_opdefs": "custom_opdefs_list *",
    "quantize_training": "graph num_bits op_type *",
    "fake_quant_with_min_max_args": f"{RANGE} * out",
    "fake_quant_with_min_max_args_gradient": f"gradients {RANGE} * out",
    "fake_quant_with_min_max_vars": f"{RANGE} * out",
    "fake_quant_with_min_max_vars_gradient": f"gradients {RANGE} * out",
    "fake_quant_with_min_max_vars_per_channel": f"{RANGE} * axis out",
    "fake_quant_with_min_max_vars_per_channel_gradient": f"gradients {RANGE} * axis out",
    "quantize_and_dequantize_v2": (
        "input input_min input_max signed_input num_bits range_given round_mode name narrow_range axis * out"
    ),
    "quantize_and_dequantize_v2_gradient": "gradients input input_min input_max axis name * out",
    "assert_verified": "original quantized data *",
}
RESULTS = {
    "Calibration": "model_sha256 notes samples kept_samples save",
    "Conversion": "model notes outputs samples",
    "Inspection": (
        "description file_bytes bytes subgraphs stateful inputs outputs signatures operators tensors metadata files "
        "target to_dict"
    ),
    "Note": "text warning",
    "Quantized": "model source_bytes samples operators float_operators sqnr_db trials notes recipe save",
    "Report": (
        "passed reference quantized samples conditions gates findings outputs accuracy worst_samples matched notes "
        "tensors to_dict save"
    ),
    "Sparsified": "model source_bytes weights outputs notes",
}
ERRORS = {"InputError": ValueError, "BudgetError": Exception}


def public(name):
    return assert_verified if name == "assert_verified" else getattr(fqtool, name)


def test_every_export_is_pinned_and_documented():
    assert {*fqtool.__all__, "assert_verified"} == {*FUNCTIONS, *RESULTS, *ERRORS}
    assert set(fqtool.__all__) < set(dir(fqtool))
    assert [name for name in fqtool.__all__ if not public(name).__doc__] == []


def test_type_checkers_see_the_same_exports():
    nodes = ast.walk(ast.parse(Path(fqtool.__file__).read_text("utf-8")))
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("fqtool.")]
    seen = {(node.module, alias.name, alias.asname) for node in imports for alias in node.names}
    assert seen == {(f"fqtool.{module}", name, name) for module, names in fqtool._EXPORTS.items() for name in names}
    assert Path(fqtool.__file__).with_name("py.typed").exists()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_keeps_its_parameters(name):
    pinned, parameters = FUNCTIONS[name].split(), inspect.signature(public(name)).parameters
    by_position = list(takewhile("*".__ne__, pinned))
    assert [key for key, each in parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD] == by_position
    forwarded = [field.name for field in dataclasses.fields(DataOptions)] if "data_options" in parameters else []
    assert set(pinned) - {"*", *parameters, *forwarded} == set()
    added = [each for key, each in parameters.items() if key not in pinned and each.kind is not each.VAR_KEYWORD]
    assert [each.name for each in added if each.default is each.empty] == []


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_typed(name):
    signature = inspect.signature(public(name))
    assert [key for key, each in signature.parameters.items() if each.annotation is each.empty] == []
    assert signature.return_annotation is not signature.empty


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_keeps_its_attributes(name):
    present = {*dir(public(name)), *(field.name for field in dataclasses.fields(public(name)))}
    assert set(RESULTS[name].split()) - present == set()


@pytest.mark.parametrize("name", ERRORS)
def test_an_error_keeps_its_base(name):
    assert issubclass(public(name), ERRORS[name])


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
