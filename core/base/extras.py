"""The frameworks that only some commands need, and what to say when one is missing or fails."""

import re
from importlib.util import find_spec
from typing import Final, Literal

from fqtool.core.base.errors import InputError

Extra = Literal["tensorflow", "torch"]

_EXTRAS: Final = {"tensorflow": ("tensorflow", "TensorFlow"), "torch": ("litert_torch", "PyTorch with litert-torch")}
_LONGEST_CAUSE: Final = 400


def require(extra: Extra, purpose: str) -> None:
    """Fail with install instructions unless the extra is installed. Imports nothing."""
    module, title = _EXTRAS[extra]
    if find_spec(module) is None:
        raise InputError(
            f"{purpose} needs {title}, which is not installed.\n"
            f'  Run: pip install {module.replace("_", "-")}   (or, in a clone of fqtool: pip install ".[{extra}]")'
        )


def cause(error: BaseException) -> str:
    """The one line that matters in an exception's text, which for a converter can run to pages."""
    while error.__cause__ is not None and str(error.__cause__).strip():
        error = error.__cause__
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    if diagnosis := re.search(r"\berror: (?:loc\(.*?\)+: )?(.+)", text):  # The first of MLIR's diagnostics.
        line = diagnosis[1]
    elif inner := re.findall(r"^\s*(?:\w+\.)*\w*Error: (.+)", text, re.MULTILINE):  # The end of a quoted traceback.
        line = inner[-1]
    else:
        line = next((line for line in text.splitlines() if line.strip()), type(error).__name__)
    return shortened(line)


def shortened(line: str) -> str:
    line = " ".join(line.split()).rstrip(".:")
    return line if len(line) <= _LONGEST_CAUSE else f"{line[:_LONGEST_CAUSE]} [...]"
