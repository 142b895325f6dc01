"""The frameworks that only some commands need, and what to say when one is missing."""

from importlib.util import find_spec
from typing import Final, Literal

from fqtool.core.base.errors import InputError

Extra = Literal["tensorflow", "torch"]

_EXTRAS: Final = {"tensorflow": ("tensorflow", "TensorFlow"), "torch": ("litert_torch", "PyTorch with litert-torch")}


def require(extra: Extra, purpose: str) -> None:
    """Fail with install instructions unless the extra is installed. Imports nothing."""
    module, title = _EXTRAS[extra]
    if find_spec(module) is None:
        raise InputError(
            f"{purpose} needs {title}, which is not installed.\n"
            f'  Run: pip install {module.replace("_", "-")}   (or, in a clone of fqtool: pip install ".[{extra}]")'
        )
