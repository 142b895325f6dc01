"""Damage a model as disks, downloads and faulty exporters do. Each function takes its content and a random.Random."""

import copy
import struct

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from support.oracle import parse

_EDGES = (0, 1, -1, 2, -2, 3, 7, 100, 127, 255, 1000, 65535, 1 << 20, 1 << 24, 2**31 - 1, -(2**31))
_REALS = (0.0, -1.0, 1e-42, 3e38, float("inf"), float("nan"))
_SMALL_BUFFER = 64  # Shapes, axes and paddings, which count as structure.


def edited(content, edit):
    """The model after `edit(schema_object)`."""
    parsed = copy.deepcopy(parse(content))  # Its vectors were read-only views.
    for buffer in (each for each in parsed.buffers if each.offset > 1):
        buffer.data, buffer.offset = np.frombuffer(content, np.uint8, buffer.size, buffer.offset).copy(), 0
    edit(parsed)
    builder = flatbuffers.Builder(1 << 16)
    builder.Finish(parsed.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _structure(content):
    """The positions of the bytes that are not weights, where damage does more than change a number."""
    start, keep = np.frombuffer(content, np.uint8).ctypes.data, np.ones(len(content), bool)
    for buffer in parse(content).buffers:
        if buffer.data is not None and buffer.data.size > _SMALL_BUFFER:
            keep[buffer.data.ctypes.data - start :][: buffer.data.size] = False
    return np.flatnonzero(keep).tolist()


def cut_off(content, rng):
    return content[: rng.randrange(len(content))]


def flipped_bits(content, rng):
    damaged, places = bytearray(content), _structure(content)
    for _ in range(rng.choice((1, 1, 2, 4))):
        damaged[rng.choice(places)] ^= 1 << rng.randrange(8)
    return bytes(damaged)


def wrong_word(content, rng):
    damaged = bytearray(content)
    struct.pack_into("<i", damaged, min(rng.choice(_structure(content)), len(content) - 4) & ~3, rng.choice(_EDGES))
    return bytes(damaged)


def bad_block(content, rng):
    start, size = rng.randrange(len(content)), rng.choice((4, 16, 64, 512))
    block = rng.choice((bytes(size), b"\xff" * size, rng.randbytes(size)))
    return (content[:start] + block + content[start + size :])[: len(content)]


def wrong_field(content, rng):
    """A sound flatbuffer that says something wrong."""
    while True:
        try:
            return edited(content, lambda parsed: _change_a_field(parsed, rng))
        except (TypeError, OverflowError, AttributeError, struct.error):  # The field cannot hold that value.
            continue


def _fields(table):
    for name, value in vars(table).items():
        if value is not None:
            yield table, name
        for child in value if isinstance(value, list) else [value]:
            if type(child).__module__ == schema.__name__:
                yield from _fields(child)


def _change_a_field(parsed, rng):
    by_name = {}
    for table, name in _fields(parsed):
        by_name.setdefault((type(table), name), []).append(table)
    (_, name), tables = rng.choice(list(by_name.items()) + [item for item in by_name.items() if len(item[1]) > 2] * 2)
    table = rng.choice(tables)
    setattr(table, name, _changed(getattr(table, name), rng))


def _changed(value, rng):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return rng.choice((rng.choice(_EDGES), rng.randrange(24), rng.randrange(160), value + 1, value - 1))
    if isinstance(value, float):
        return rng.choice(_REALS)
    if isinstance(value, bytes):
        return rng.choice((b"", b"\xff\xfe", b"\x1b[2J<b>", value * 2, None))
    if not isinstance(value, list | np.ndarray) or not len(value):
        return None
    if isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.size % 4 == 0:
        return _changed(value.view(np.int32), rng).view(np.uint8)
    order, place = list(range(len(value))), rng.randrange(len(value))
    if isinstance(value, np.ndarray) and rng.random() < 0.7:
        value[place] = np.array(_changed(value[place].item(), rng)).astype(value.dtype)
        return value
    order = rng.choice((order[:place] + order[place + 1 :], [*order, place], order[::-1], []))
    return value[order] if isinstance(value, np.ndarray) else [value[n] for n in order]


KINDS = (cut_off, flipped_bits, flipped_bits, wrong_word, wrong_word, bad_block, *[wrong_field] * 6)


def damage(content, rng):
    """The name of a kind of damage, and a model with it."""
    while True:
        kind = rng.choice(KINDS)
        if (damaged := kind(content, rng)) != content:
            return kind.__name__, damaged
