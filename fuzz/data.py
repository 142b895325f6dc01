"""Fuzz the readers of samples, labels, TOML and JSON. Needs atheris; the arguments go to libFuzzer.

    python fuzz/data.py -max_total_time=600

An input's first byte picks the form of file. The corpus and any crash files stay in data/ under $FUZZ_DIR, by default
build/fuzz. To replay a finding, name its crash file.
"""

import os
import sys
from pathlib import Path

import atheris

ROOT = Path(__file__).resolve().parents[1]
SCRATCH = Path(os.environ.get("FUZZ_DIR", ROOT / "build" / "fuzz")) / "data"
sys.path.insert(0, str(ROOT / "tests"))

with atheris.instrument_imports(include=["fqtool", "zipfile", "tomllib", "tomli"]):
    from support.damaged_data import CASES, is_read


def read_one(given: bytes) -> None:
    if given:
        is_read(CASES[given[0] % len(CASES)], given[1:], SCRATCH)


def main() -> None:
    corpus = SCRATCH / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, (name, _, content) in enumerate(CASES):
        (corpus / name).write_bytes(bytes([number]) + content)
    program, *arguments = sys.argv
    seeds = [] if any(Path(argument).is_file() for argument in arguments) else [str(corpus)]
    limits = ["-timeout=10", "-rss_limit_mb=3000", f"-artifact_prefix={SCRATCH}/"]
    atheris.Setup([program, *limits, *arguments, *seeds], read_one)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
