"""Quantize a model, and hold the result to the float one on the real interpreter."""

import warnings

import pytest

from fqtool import quantize
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.writer import serialize
from support.oracle import interpret, operators, sqnr_db

CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")
both_efforts = pytest.mark.parametrize("effort", ["fast", "balanced"])


def crossed(name, cases, ways=({},)):
    """Parametrizes `name` and `options`: every case in every way, at the default effort and with min/max."""
    pairs = [(case, way | effort) for case in cases for way in ways for effort in ({}, {"effort": "fast"})]
    return pytest.mark.parametrize((name, "options"), pairs, ids=lambda each: getattr(each, "__name__", str(each)))


def quantized(model, calib=None, **options):
    """With any Python warning as an error."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return quantize(model, calib=calib, **options)


def holds(model, samples, floor, parts=(slice(None),), source=None, calib=None, **options):
    """Each part of each output's last axis must reach the floor, with and without XNNPACK."""
    done = quantized(model, samples if calib is None else calib, **options)
    expected = interpret(source or model, samples)
    for xnnpack in (True, False):
        actual = interpret(done.model, samples, xnnpack)
        assert actual.keys() == expected.keys()
        worst = min(sqnr_db(expected[name][..., part], actual[name][..., part]) for name in expected for part in parts)
        assert worst > floor, f"{worst:.1f} dB, {xnnpack=}"
    return done


def in_float(model):
    """The kinds of the operators that write float32, conversions apart."""
    return [kind for kind, dtype in operators(model) if dtype == "float32" and kind not in CONVERSIONS]


def conversions(model):
    return sum(kind in CONVERSIONS for kind, _ in operators(model))


def said(done):
    return "\n".join(note.text for note in done.notes)


def without_record(model):
    """The model's bytes without fqtool's metadata, which names the effort that was asked for."""
    graph = read_model(model).copy()
    del graph.metadata["fqtool"]
    return serialize(graph)
