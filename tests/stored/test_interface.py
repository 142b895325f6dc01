"""All that a release offered is still offered. Each release stores its interface.json, which is never made again."""

import json
from pathlib import Path

import pytest

from support.interface import interface

RELEASES = {
    path.parent.name: json.loads(path.read_text("utf-8")) for path in Path(__file__).parent.glob("*/interface.json")
}


def breaks(released, current, path=()):
    """Where `current` lacks something that `released` has, or has another value. It may have more."""
    if not isinstance(released, dict):
        # A required argument or flag may become optional.
        return [] if current == released or (path[-1] == "required" and released) else [".".join(path)]
    if not isinstance(current, dict):
        return [".".join(path)]
    return [each for key, value in released.items() for each in breaks(value, current.get(key), (*path, key))]


def new_requirements(released, current):
    """The parameters and flags that were added without a default."""
    return [
        f"{name}.{key}"
        for section, is_required in (("functions", lambda x: "default" not in x), ("commands", lambda x: x["required"]))
        for name, before in released[section].items()
        for key, facts in current[section][name].items()
        if is_required(facts) and not (key in before and is_required(before[key]))
    ]


@pytest.mark.parametrize("release", RELEASES)
def test_a_release_is_still_served(release):
    current = interface()
    assert breaks(RELEASES[release], current) == []
    assert new_requirements(RELEASES[release], current) == []


def test_each_kind_of_break_is_noticed():
    changed = interface()
    del changed["results"]["Finding"]["effect_db"]
    del changed["commands"]["verify"]["--atol"]
    del changed["commands"]["quantize"]["--effort"]["choices"]["best"]
    changed["functions"]["quantize"]["check"]["default"] = "False"
    changed["functions"]["verify_models"]["data"]["position"] = 3
    changed["functions"]["convert"]["novelty"] = {}
    assert sorted(breaks(RELEASES["v1"], changed)) == [
        "commands.quantize.--effort.choices.best",
        "commands.verify.--atol",
        "functions.quantize.check.default",
        "functions.verify_models.data.position",
        "results.Finding.effect_db",
    ]
    assert new_requirements(RELEASES["v1"], changed) == ["convert.novelty"]
