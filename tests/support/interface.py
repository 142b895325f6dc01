"""The public interface as plain data. `python tests/support/interface.py` prints it, to be stored with a release."""

import dataclasses
import inspect
import json
from typing import get_args, get_type_hints

import typer

import fqtool
from fqtool.cli.app import app
from fqtool.cli.options import ExitCode
from fqtool.verify.testing import assert_verified

EXPORTS = {name: getattr(fqtool, name) for name in fqtool.__all__} | {"assert_verified": assert_verified}
FUNCTIONS = {name: each for name, each in EXPORTS.items() if not isinstance(each, type)}


def parameters(function):
    """Each parameter's position, if it can be given by position, and its default, if it has one."""
    found = {}
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind is not each.VAR_KEYWORD:
            found[each.name] = {"position": position} if each.kind is each.POSITIONAL_OR_KEYWORD else {}
            if each.default is not each.empty:
                found[each.name]["default"] = getattr(each.default, "__name__", repr(each.default))
    return found


def result_types():
    """Every dataclass that a caller can reach from an export, by name."""
    pending = [*EXPORTS.values(), *(inspect.signature(each).return_annotation for each in FUNCTIONS.values())]
    found = {}
    while pending:
        hint = pending.pop()
        pending += get_args(hint)
        if dataclasses.is_dataclass(hint) and hint.__name__ not in found:
            found[hint.__name__] = hint
            pending += [each for name, each in get_type_hints(hint).items() if not name.startswith("_")]
    return dict(sorted(found.items()))


def members(kind):
    fields = {field.name: {"position": position} for position, field in enumerate(dataclasses.fields(kind))}
    others = {name: each for name, each in inspect.getmembers(kind) if name not in fields}
    found = fields | {name: parameters(each) if inspect.isfunction(each) else {} for name, each in others.items()}
    return {name: each for name, each in found.items() if not name.startswith("_")}


def flags(command):
    found = {}
    arguments = [each for each in command.params if not each.opts[0].startswith("-")]
    for each in command.params:
        choices = each.display_type(typer.Context(command)).strip("<>[]").split("|")
        facts = {
            "required": each.required,
            "default": None if each.default is None else str(each.default),
            "switch": bool(getattr(each, "is_flag", False)),
            "repeatable": bool(each.multiple or each.nargs == -1),
            "choices": {choice: True for choice in choices if len(choices) > 1},
        }
        spellings = [f"argument {arguments.index(each)}"] if each in arguments else each.opts + each.secondary_opts
        found |= dict.fromkeys(spellings, facts)
    return found


def interface():
    root = typer.main.get_command(app)
    errors = {name: each for name, each in EXPORTS.items() if isinstance(each, type) and issubclass(each, Exception)}
    return {
        "exports": {name: "function" if name in FUNCTIONS else "class" for name in EXPORTS},
        "functions": {name: parameters(each) for name, each in FUNCTIONS.items()},
        "results": {name: members(each) for name, each in result_types().items()},
        "errors": {name: {base.__name__: True for base in each.__mro__[1:-1]} for name, each in errors.items()},
        "commands": {"fqtool": flags(root)} | {name: flags(each) for name, each in root.commands.items()},
        "exit_codes": {code.name: code.value for code in ExitCode},
    }


def as_lines(described):
    """JSON with a line for each parameter, member and flag."""

    def table(values, depth):
        if depth == 3 or not isinstance(values, dict):
            return json.dumps(values)
        rows = (f"\n{'  ' * (depth + 1)}{json.dumps(key)}: {table(each, depth + 1)}" for key, each in values.items())
        return "{" + ",".join(rows) + f"\n{'  ' * depth}}}"

    return table(described, 0)


if __name__ == "__main__":
    print(as_lines(interface()))
