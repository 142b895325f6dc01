"""Seeded damage, as a quick stand-in for fuzz/ and benchmarks/damaged.py."""

import random
import re
import subprocess
import sys

import pytest

from support.paths import ROOT
from support.stored_files import READERS, examples, is_read

VALUE = re.compile(rb'"[^"\n]*"|-?[\d.]+|true|false|\[[^][]*\]')
OTHERS = b'-1 0 1e999 nan NaN 0.5 true null "" "(" "\\u0000" [] [[]] [1] [1,"a"] {} ' + b"9" * 400 + b" " + b"[" * 2000


def mutated(content, rng):
    values = list(VALUE.finditer(content))
    if values and rng.random() < 0.7:
        start, end = rng.choice(values).span()
        return content[:start] + rng.choice(OTHERS.split()) + content[end:]
    start = rng.randrange(len(content))
    return content[:start] + rng.choice((b"", rng.randbytes(1) + content[start + 1 :], content[start + 8 :]))


@pytest.mark.parametrize("form", READERS)
def test_a_damaged_file_is_read_or_refused_by_name(form, tmp_path):
    content, rng = examples(tmp_path)[form], random.Random(0)
    assert is_read(form, content, tmp_path)
    assert sum(not is_read(form, mutated(content, rng), tmp_path) for _ in range(250)) > 50


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_damaged_models_end_in_a_result_or_a_message():
    command = [sys.executable, ROOT / "benchmarks" / "damaged.py", "--count=12", "--seconds=120"]
    done = subprocess.run([*command, ROOT / "examples" / "fashion_mnist"], capture_output=True, text=True, check=False)
    assert "12 models, 0 failures" in done.stdout, done.stdout + done.stderr
