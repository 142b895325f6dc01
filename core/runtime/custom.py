"""Load the kernels of custom operators from users' shared libraries.

The interpreter hands its C++ resolver to "registerer" functions, which add kernels to it. The LiteRT wheel exports
none of the resolver's methods, though, so a small library has nothing to call. For those, the resolver's own lookup
is extended: each custom operator is first looked up in the libraries, as `Register_NAME`.
"""

import ctypes
import os
import re
from collections.abc import Callable, Iterable
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int32, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from fqtool.core.base.errors import InputError
from fqtool.core.base.files import PathLike, reading
from fqtool.core.base.options import as_list
from fqtool.core.graph.schema import OPERATOR_CODES
from fqtool.core.runtime.interpreter import export_symbols

Registerer = Callable[[int], None]

_FindOp = CFUNCTYPE(c_void_p, c_void_p, c_char_p, c_int)
_ALWAYS_REGISTERED = b"NumericVerify"
_SLOTS_BEFORE, _SLOTS = 2, 12  # Of the resolver's vtable: its type information, then its methods.


class _Registration(ctypes.Structure):
    """TfLiteRegistration. Its later fields differ between releases, and all mean "unused" when zero."""

    _fields_ = (
        ("callbacks", c_void_p * 4),  # init, free, prepare and invoke
        ("profiling_string", c_void_p),
        ("builtin_code", c_int32),
        ("custom_name", c_char_p),
        ("version", c_int),
        ("later", c_void_p * 16),
    )


def load_libraries(paths: Iterable[PathLike] | PathLike | None) -> tuple[Registerer, ...]:
    """`Runtime.registerers` for libraries given as FILE, or as FILE:FUNCTION to call a registerer of theirs."""
    named = [_split(os.fspath(path)) for path in as_list(paths)]
    if not named:
        return ()
    libraries = {path: _open(path) for path, _ in named}
    registerers = [_registerer(libraries[path], path, function) for path, function in named if function]
    return (*registerers, _lookup(tuple(libraries.values())).extend)


def _split(text: str) -> tuple[str, str]:
    match = re.fullmatch(r"(..+):([A-Za-z_]\w*)", text)
    return (match[1], match[2]) if match and not Path(text).exists() else (text, "")


def _open(path: str) -> ctypes.CDLL:
    with reading(path):
        export_symbols()
    try:
        return _library(Path(path).resolve())
    except OSError as error:
        reason = str(error).removeprefix(f"{Path(path).resolve()}: ")
        advice = (
            "The runtime does not export its own functions: link them into the library, or do without them."
            if re.search("undefined symbol|symbol not found", reason, re.IGNORECASE)
            else "Give a shared library that was built for this machine."
        )
        raise InputError(f"cannot load {path} as a library of custom operators: {reason}. {advice}") from None


@cache
def _library(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except UnicodeDecodeError as error:  # ctypes cannot decode the loader's message about a path that is not UTF-8.
        raise OSError(os.fsdecode(error.object)) from None


def _registerer(library: ctypes.CDLL, path: str, name: str) -> Registerer:
    if (function := _function(library, name, f"_Z{len(name)}{name}PN6tflite17MutableOpResolverE")) is None:
        raise InputError(f'{path} has no function "{name}". Check the name, and declare it extern "C".')
    function.argtypes, function.restype = [c_void_p], None
    return lambda resolver: function(resolver)


def _function(library: ctypes.CDLL, *symbols: str) -> Any:
    return next((library[symbol] for symbol in symbols if hasattr(library, symbol)), None)


def _symbols(operator: str) -> list[str]:
    """For "MyOp": Register_MyOp and Register_MY_OP, in C, or in C++ at the top or in tflite::ops::custom."""
    spelled = re.sub(r"\W", "_", operator, flags=re.ASCII)
    names = [f"Register_{each}" for each in (spelled, re.sub("(?<=[a-z0-9])(?=[A-Z])", "_", spelled).upper())]
    forms = ("{1}", "_Z{0}{1}v", "_ZN6tflite3ops6custom{0}{1}Ev")
    return [form.format(len(name), name) for name in names for form in forms]


class _Lookup:
    """Stands in for the virtual method OpResolver::FindOp(name, version). It must outlive every resolver."""

    def __init__(self, libraries: tuple[ctypes.CDLL, ...]) -> None:
        self._libraries = libraries
        self._registrations: dict[tuple[bytes, int], _Registration] = {}
        self._tables: dict[int, tuple[Any, Any]] = {}

    def extend(self, resolver: int) -> None:
        """Point this one resolver at a copy of its vtable, in which the lookup is ours."""
        pointer = c_void_p.from_address(resolver)
        assert pointer.value is not None
        table, _ = self._tables.get(pointer.value) or self._tables.setdefault(pointer.value, self._table(resolver))
        pointer.value = ctypes.addressof(table) + _SLOTS_BEFORE * ctypes.sizeof(c_void_p)

    def _table(self, resolver: int) -> tuple[Any, Any]:
        methods = POINTER(c_void_p).from_address(resolver)
        # The two overloads of FindOp come first, in an order that depends on the compiler.
        slot = next((n for n in (0, 1) if _FindOp(methods[n])(resolver, _ALWAYS_REGISTERED, 1)), None)
        if slot is None:
            raise InputError("this runtime cannot be given custom operators. Use another release of it.")
        builtin = _FindOp(methods[slot])
        find = _FindOp(lambda this, name, version: self._find(name, version) or builtin(this, name, version))
        table = (c_void_p * (_SLOTS_BEFORE + _SLOTS))(*(methods[n] for n in range(-_SLOTS_BEFORE, _SLOTS)))
        table[_SLOTS_BEFORE + slot] = ctypes.cast(find, c_void_p)
        return table, find

    def _find(self, name: bytes, version: int) -> int | None:
        symbols = _symbols(name.decode("ascii", "replace"))
        for library in self._libraries:
            if function := _function(library, *symbols):
                function.restype = POINTER(c_void_p * 4)
                if theirs := function():
                    ours = _Registration(theirs.contents, None, OPERATOR_CODES["CUSTOM"], name, version)
                    return ctypes.addressof(self._registrations.setdefault((name, version), ours))
        return None


_lookup = cache(_Lookup)
