"""What the fuzzers share. Importing it lets them import the tests' support package."""

import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import atheris

ROOT = Path(__file__).resolve().parents[1]
SCRATCH = Path(os.environ.get("FUZZ_DIR", ROOT / "build" / "fuzz"))
sys.path.insert(0, str(ROOT / "tests"))


def fuzz(name: str, read_one: Callable[[bytes], None], seeds: Callable[[], Iterable[bytes]]) -> None:
    """Run libFuzzer with the command line's arguments. Any exception from `read_one` is a finding."""
    corpus = SCRATCH / name / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, content in enumerate(seeds()):
        (corpus / f"seed-{number}").write_bytes(content)
    program, *arguments = sys.argv
    folders = [] if any(Path(argument).is_file() for argument in arguments) else [str(corpus)]
    limits = ["-timeout=10", "-rss_limit_mb=3000", f"-artifact_prefix={corpus.parent}/"]
    atheris.Setup([program, *limits, *arguments, *folders], read_one)
    atheris.Fuzz()
