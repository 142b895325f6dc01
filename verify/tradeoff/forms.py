"""The forms of a model that suit a target, each as options of `quantize` and as the command that makes it."""

import os
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fqtool.core.base.choices import fold
from fqtool.core.base.options import as_items
from fqtool.core.graph.dtypes import INT4, INT8
from fqtool.core.operators.target import Target

Keywords = Mapping[str, Any]

_INTEGER: Keywords = {"fully_quantize": True}
_INT16: Keywords = {"inference_type": "int16"}
_FOUR_BITS: Keywords = {"weight_bits": 4}


@dataclass(frozen=True)
class Form:
    name: str
    attempts: tuple[Keywords, ...]  # The first that succeeds is taken.
    needs_calib: bool = True


def _all_integer(name: str, keywords: Keywords) -> Form:
    """A custom operator stays in float, but the rest can still be integer."""
    port = keywords.get("inference_type", "int8")
    return Form(name, ({**keywords, **_INTEGER}, {**keywords, "input_type": port, "output_type": port}))


def forms_for(target: Target) -> list[Form]:
    if target.memory:  # A microcontroller, on which float is slow or absent.
        four_bits = [] if INT4 in target.absent_types else [_all_integer("4-bit", _FOUR_BITS)]
        return [_all_integer("all-integer", {}), _all_integer("int16", _INT16), *four_bits]
    return [
        Form("int8", ({"mode": "static"},)),
        _all_integer("all-integer", {"inference_type": "uint8"} if INT8 in target.refused_ports else {}),
        Form("int16", (_INT16,)),
        Form("dynamic", ({"mode": "dynamic"},), needs_calib=False),
        Form("float16", ({"inference_type": "float16"},), needs_calib=False),
        Form("4-bit", ({"mode": "dynamic", **_FOUR_BITS, "block_size": 32},), needs_calib=False),
    ]


def command(model: object, keywords: Keywords, output: str) -> str:
    """A model or samples that were given as Python objects appear as MODEL and DATA."""
    flags = [word for name, value in keywords.items() for word in _flag(name, value)]
    return shlex.join(["fqtool", "quantize", _path(model, "MODEL"), *flags, "-o", _path(output, "")])


def _path(given: object, otherwise: str) -> str:
    text = os.fspath(given) if isinstance(given, str | os.PathLike) else otherwise
    return f"./{text}" if text.startswith("-") else text


def _flag(name: str, value: Any) -> Iterator[str]:
    flag = f"--{fold(name)}"
    if value is None or isinstance(value, bool):
        yield from [flag] * bool(value)
    elif name == "calib":
        yield from (flag, _path(value, "DATA"))
    elif name in ("scale", "mean", "std"):
        yield from (flag, ",".join(repr(number).removesuffix(".0") for number in value))
    else:
        yield from (word for item in as_items(value) for word in (flag, _item(item)))


def _item(item: Any) -> str:
    """A pair is a task or a range for one output."""
    if not isinstance(item, tuple):
        return str(item)
    name, value = item
    return f"{name}={value if isinstance(value, str) else ':'.join('' if end is None else str(end) for end in value)}"
