import json

from fqtool.core.operators.listing import supported_ops
from fqtool.core.operators.table import OPERATORS


def test_every_row_is_listed_for_some_target():
    assert {op.name for target in ("litert", "micro") for op in supported_ops(target)} == set(OPERATORS)


def test_json_follows_the_target(fqtool):
    def listed(*flags):
        found = json.loads(fqtool("ops", "--json", *flags).stdout)
        assert found["schema"] == 1
        return {op["name"]: op for op in found["operators"]}, found["refused_modes"]

    (litert, _), (old, _), (micro, refused) = (
        listed(),
        listed("--target", "tflite-runtime"),
        listed("--target", "micro"),
    )
    assert [each["GELU"]["types"] for each in (litert, old)] == [["int8", "int16"], ["int8"]]
    assert "GELU" not in micro
    assert "int4 per-block" in litert["FULLY_CONNECTED"]["dynamic"]
    assert old["FULLY_CONNECTED"]["dynamic"] == ["int8 per-tensor", "int4 per-tensor"]
    assert not any(op["dynamic"] for op in micro.values())
    assert (litert["RELU6"]["scales"], micro["RELU6"]["scales"]) == ("free", "same")
    assert set(refused) == {"dynamic", "float16", "sparse"}


def test_table_has_a_line_for_each_operator(fqtool):
    lines = fqtool("ops", "--target", "micro").stdout.splitlines()
    names = [op.name for op in supported_ops("micro")]
    assert lines[0].startswith(f"{len(names)} operators can be quantized for TFLite Micro")
    assert [line.split()[0] for line in lines[2 : 2 + len(names)]] == names
    assert lines[-1].startswith("No sparse models: ")
