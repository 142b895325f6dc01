"""Definitions of custom operators, which tell TensorFlow their inputs, outputs and attributes."""

import re
from collections.abc import Iterable
from typing import Any

from fqtool.core.base.errors import InputError
from fqtool.core.base.extras import require
from fqtool.core.base.files import PathLike, reading
from fqtool.core.conversion.child import FrameworkError, child_process

_registered: dict[str, str] = {}  # The text of each definition in this process, by the operator's name.


def register_custom_opdefs(custom_opdefs_list: Iterable[str]) -> bool:
    """Make custom operators known to TensorFlow in this process, and to every later `convert`.

    Each string is an `OpDef`, or an `OpList` of several, in protobuf's text format. Registering a definition again
    changes nothing. Returns True, as TensorFlow's function does; on an error, none is registered.
    """
    texts = list(custom_opdefs_list) if isinstance(custom_opdefs_list, Iterable) else [None]
    if isinstance(custom_opdefs_list, str | bytes) or not all(isinstance(text, str) for text in texts):
        raise InputError("register_custom_opdefs takes a list of strings, each an OpDef in protobuf's text format.")
    require("tensorflow", "register_custom_opdefs")
    if new := list(_new_definitions(texts).values()):
        try:
            # TensorFlow aborts the process on a definition that parses but makes no sense, so let a child try first.
            with child_process() as child:
                child.create(register_here, new)
        except FrameworkError as error:
            raise refusal(error) from None
        register_here(new)
    return True


def refusal(error: FrameworkError) -> InputError:
    found = re.search(r"INVALID_ARGUMENT: (.*?)(; in OpDef|$)", str(error))
    reason = found[1] if found else error
    return InputError(f"TensorFlow refuses a custom operator's definition: {reason}.\n  Correct the OpDef.")


def opdefs_for(files: Iterable[PathLike]) -> tuple[str, ...]:
    """The definitions that a conversion has: those registered, and those in its files."""
    texts = list(_registered.values())
    for path in files:
        with reading(path) as file:
            texts.append(f"# from {' '.join(str(path).splitlines())}\n{file.read().decode('utf-8-sig', 'replace')}")
    return tuple(texts)


def register_here(texts: Iterable[str]) -> "Registry":
    from tensorflow.lite.python import convert

    new = _new_definitions(texts)
    convert.register_custom_opdefs(list(new.values()))
    _registered.update(new)
    return Registry()


class Registry:
    """Lets the parent ask a child which operators it has registered."""

    def names(self) -> list[str]:
        return list(_registered)


def _new_definitions(texts: Iterable[str]) -> dict[str, str]:
    from tensorflow.python.framework import op_def_registry

    new: dict[str, str] = {}
    for number, text in enumerate(texts, 1):
        for opdef in _parse(text, number):
            known = new.get(opdef.name) or _registered.get(opdef.name)
            if known is None and op_def_registry.get(opdef.name) is None:
                new[opdef.name] = str(opdef)
            elif (known or str(op_def_registry.get(opdef.name))) != str(opdef):
                advice = "Rename yours, or leave it out."
                raise InputError(f'the operator "{opdef.name}" already has another definition. {advice}')
    return new


def _parse(text: str, number: int) -> list[Any]:
    from google.protobuf import text_format
    from tensorflow.core.framework import op_def_pb2

    origin = re.match("# from (.*)\n", text)
    body = text[origin.end() :] if origin else text
    is_list = re.match(r"(\s|#.*\n)*op\b", body)
    try:
        parsed = text_format.Parse(body, op_def_pb2.OpList() if is_list else op_def_pb2.OpDef())
        opdefs = list(parsed.op) if is_list else [parsed]
        if all(opdef.name for opdef in opdefs):
            return opdefs
        problem = "it gives no name"
    except text_format.ParseError as error:
        problem = str(error)[:200].rstrip(".")
    raise InputError(
        f"{origin[1] if origin else f'custom op definition {number}'} is not an OpDef: {problem}.\n"
        "  Write one like: name: 'Cube' input_arg { name: 'x' type: DT_FLOAT } output_arg { name: 'y' type: DT_FLOAT }"
    )
