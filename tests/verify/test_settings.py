from collections.abc import Callable, Iterable, Mapping

import pytest

from fqtool import InputError
from fqtool.core.base.choices import Kernels
from fqtool.core.base.files import PathLike
from fqtool.verify.settings.file import find_settings, read_settings
from fqtool.verify.settings.keys import SettingKey, setting_key

OURS = '[tool.fqtool]\ndata = "eval.npz"\n'
MODEL = 'original = "a.tflite"\nquantized = "b.tflite"\n'
OTHER_TOOLS = """
[project]
dependencies = ["fqtool"]
[tool.poetry.dependencies]
fqtool = { version = "1", extras = ["tensorflow"] }
[tool.uv.sources.fqtool]
path = "../fqtool"
[tool.coverage.report]
precision = 2
[tool.mytool]
data = "data"
tolerance = 3
[tool.mytool.models.big]
baseline = "big.json"
"""


@pytest.fixture
def settings(tmp_path):
    def read(name, text):
        (tmp_path / ".git").mkdir()
        (tmp_path / name).write_text(text)
        path = find_settings(tmp_path)
        return path and read_settings(path)

    return read


@pytest.mark.parametrize("name", ["fqtool.toml", "pyproject.toml"])
@pytest.mark.parametrize(
    "text",
    [
        *(
            f"[{heading}]\nmin-sqnr = 30"
            for heading in ("fqtool", "tools.fqtool", "tool.fqtol", "tool.FQTool", "tool.fq-tool", "verify")
        ),
        "[tool.fqtool.verify]\nmin-sqnr = 30",
        f"[tool.fqtol.models.a]\n{MODEL}",
        f"[tool.fqtool.model.a]\n{MODEL}",
        f"[tool.fqtool.models]\n{MODEL}",
        f"[[tool.fqtool.models]]\n{MODEL}",
        f"[tool.fqtool]\n{MODEL}",
        f"min-sqnr = 30\n{OURS}",
        f"{OURS}[tool.ruff]\nmin_sqnr = 30",
        f"{OURS}[tensor-min-sqnr]\nstem = 30",
        f'{OURS}[models.a]\nquantized = "b.tflite"',
        f"{OURS}[tool.fqtool.models.a]\n{MODEL}min-snr = 30",
        f'{OURS}[tool.fqtool.models.a]\n{MODEL}scale = "half"',
        f'{OURS}[tool.fqtool.models.a]\nquantized = "b.tflite"',
        "[tool.fqtool\nmin-sqnr = 30",
    ],
)
def test_settings_that_would_be_ignored_or_cannot_be_used_are_refused(settings, name, text):
    with pytest.raises(InputError, match=name):
        settings(name, text)


def test_other_tools_keep_their_sections(settings, tmp_path):
    assert settings("pyproject.toml", OTHER_TOOLS + OURS).top == {"data": str(tmp_path / "eval.npz")}


@pytest.mark.parametrize("text", [OTHER_TOOLS, "[tool.report]\nwidth = 3", "[project\nname = 'damaged'"])
def test_a_pyproject_without_our_settings_is_passed_over(settings, text):
    assert settings("pyproject.toml", text) is None


@pytest.mark.parametrize(
    ("hint", "key"),
    [
        (float | None, SettingKey(float)),
        (Kernels | str | None, SettingKey(Kernels)),
        (Iterable[str] | str | None, SettingKey(list[str] | str)),
        (PathLike | Iterable[int] | None, SettingKey(str, is_path=True)),
        (PathLike | Callable | Iterable[PathLike | Callable] | None, SettingKey(str | list[str], is_path=True)),
        (Mapping[str, Kernels | str] | Kernels | str | None, SettingKey(dict[str, str] | str, is_by_name=True)),
    ],
)
def test_an_option_becomes_a_key_by_its_type(hint, key):
    assert setting_key(hint) == key
