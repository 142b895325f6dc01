import random

import pytest

from support.damaged_data import CASES, is_read

INSERTS = [b"\n", b",", b";", b'"', b"\0", b"\xff\xff\xff\x7f", b"-", b"9" * 30, b"nan", b"[", b"\xe2\x80\x9c"]


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(content) + 1)
        removed, added = rng.choice(
            [
                (1, rng.randbytes(1)),
                (4, rng.choice(INSERTS)[:4].ljust(4)),
                (0, rng.choice(INSERTS)),
                (9, b""),
                (999, b""),
            ]
        )
        content[at : at + removed] = added
    return bytes(content)


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_a_damaged_file_is_read_or_refused(case, tmp_path):
    name, _, content = case
    assert is_read(case, content, tmp_path)
    rng = random.Random(name)
    outcomes = {is_read(case, mutated(content, rng), tmp_path) for _ in range(60)}
    assert False in outcomes or name == "metadata"  # Damaged metadata counts as none.
