import hashlib
import struct
import zlib

import numpy as np

from fqtool.core.data.fingerprint import digest
from fqtool.core.data.spec import Sample


def of(*values):
    return digest(Sample(0, values))


def test_the_hash_that_models_store_does_not_change_with_the_machine():
    content = struct.pack("<2f", 1.5, -2)
    checksums = [zlib.crc32(content[start : start + 2]) for start in (0, 2, 4, 6)]
    expected = int.from_bytes(hashlib.sha1(struct.pack("<Q4I", 2, *checksums)).digest()[:8], "little")
    assert of(np.array([[1.5, -2]], "<f4")) == of(np.array([[1.5, -2]], ">f4")) == expected


def test_where_one_input_ends_counts():
    assert of(np.ones(1), np.ones(2)) != of(np.ones(2), np.ones(1))


def test_the_padding_of_strings_does_not_count():
    assert of(np.array([b"ab"], "S2")) == of(np.array([b"ab"], "S9")) != of(np.array([b"ac"]))


def test_every_bit_is_mixed():
    digests = np.array([of(np.array(number, np.int32)) for number in range(2000)], np.uint64)
    shares = np.unpackbits(digests.view(np.uint8)).reshape(-1, 64).mean(axis=0)
    assert len(set(digests)) == 2000
    assert np.abs(shares - 0.5).max() < 0.05
