"""Fuzz the readers of recipes, settings, baselines and statistics. Needs atheris; the arguments go to libFuzzer.

    python fuzz/stored.py -max_total_time=600

An input's first byte picks the form of file. The corpus and any crash files stay in stored/ under $FUZZ_DIR, by
default build/fuzz. To replay a finding, name its crash file.
"""

import atheris
from harness import SCRATCH, fuzz

with atheris.instrument_imports(include=["fqtool", "zipfile", "tomllib", "tomli"]):
    from support.stored_files import READERS, examples, is_read

FOLDER = SCRATCH / "stored"
FORMS = list(READERS)


def read_one(given: bytes) -> None:
    if given:
        is_read(FORMS[given[0] % len(FORMS)], given[1:], FOLDER)


def seeds() -> list[bytes]:
    return [bytes([FORMS.index(form)]) + content for form, content in examples(FOLDER).items()]


if __name__ == "__main__":
    fuzz("stored", read_one, seeds)
