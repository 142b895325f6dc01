"""A model that is run in pieces gives what it gives whole. Small models stand in, with the limits lowered."""

from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from fqtool import InputError, verify_models
from fqtool.core.data.spec import Sample
from fqtool.core.graph.links import activations
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.writer import serialize
from fqtool.core.runtime.probe import watch
from fqtool.core.runtime.program import Runtime, RuntimeRefusalError
from support import networks, transformers
from support.judging import quantized, said
from support.models import small_cnn
from support.oracle import worst_sqnr


@contextmanager
def in_pieces(size=8000):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"WHOLE_BYTES": 0, "PIECE_BYTES": size, "_LARGEST_BATCH": 5}.items():
            patch.setattr(f"fqtool.core.runtime.pieces.{name}", value)
        patch.setattr("fqtool.core.graph.pages._SPILLED_BYTES", 1)
        yield


@settings(max_examples=20)
@given(seed=st.integers(0, 1000), size=st.sampled_from([1, 3000]))
def test_every_tensor_is_seen_once_with_the_same_values(seed, size):
    model, net = networks.random_network(seed)
    graph, samples = read_model(model), [Sample(0, (each,)) for each in net.samples(7)["image"]]

    def seen():
        found = watch(graph, activations(graph), samples, Runtime(), lambda v: [(t, x.copy()) for t, x in v.items()])
        return [sorted((pair for part in parts for pair in part), key=lambda pair: pair[0].key) for _, parts in found]

    whole = seen()
    with in_pieces(size):
        for ours, theirs in zip(whole, seen(), strict=True):
            assert [tensor for tensor, _ in ours] == [tensor for tensor, _ in theirs]
            for (_, expected), (_, actual) in zip(ours, theirs, strict=True):
                np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def test_a_language_model_is_tuned_as_well_in_pieces_and_on_any_number_of_cores(monkeypatch):
    model, calib, unseen = transformers.language_model(), transformers.tokens(16), transformers.tokens(32, 1)
    options = {"mode": "dynamic", "weight_bits": 4, "block_size": 32}
    whole, made = quantized(model, calib, **options).model, []
    for workers in "13":
        monkeypatch.setenv("FQTOOL_WORKERS", workers)
        with in_pieces(60_000):
            made.append(quantized(model, calib, **options).model)
    assert made[0] == made[1]
    assert worst_sqnr(model, made[0], {"tokens": unseen}) > worst_sqnr(model, whole, {"tokens": unseen}) - 1


def test_weights_that_cannot_be_spilled_give_one_message(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    model, net = small_cnn()
    with in_pieces(), pytest.raises(InputError, match=r"cannot keep .*absent: .* Set TMPDIR"):
        quantized(model, net.samples(8))


@pytest.mark.parametrize("options", [{"fully_quantize": True}, {"mode": "static"}, {}], ids=str)
def test_the_report_is_the_same(options):
    model, net = networks.transformer()
    done, samples = quantized(model, net.samples(), **options), net.samples(12)
    whole = verify_models(model, done.model, samples)
    with in_pieces():
        report = verify_models(model, done.model, samples)
    assert (report.passed, report.outputs, report.matched) == (whole.passed, whole.outputs, whole.matched)
    assert [each.name for each in report.tensors] == [each.name for each in whole.tensors]
    for ours, theirs in zip(report.tensors, whole.tensors, strict=True):
        for figure in ("sqnr_db", "local_sqnr_db"):
            assert min(getattr(ours, figure) or 0, 80) == pytest.approx(min(getattr(theirs, figure) or 0, 80), abs=0.5)


@pytest.fixture(scope="module")
def broken():
    model, net = small_cnn()
    graph = read_model(quantized(model, net.samples(), effort="fast", fully_quantize=True).model).copy()
    weights = next(op for op in graph.operators() if op.key == "project").present[1]
    weights.data = -weights.data
    return model, serialize(graph), net.samples(12)


def test_the_verdict_comes_before_the_tensors_and_the_cause_after(broken):
    events = []
    with in_pieces():
        report = verify_models(*broken, on_verdict=events.append, on_progress=lambda stage, *_: events.append(stage))
    (early,) = (each for each in events if not isinstance(each, str))
    assert events.index(early) < events.index("Comparing tensors")
    assert (early.passed, early.gates, early.findings) == (False, report.gates, ())
    assert report.findings[0].tensor == verify_models(*broken).findings[0].tensor == "project"


def test_a_gate_on_inner_tensors_is_part_of_that_verdict():
    model, net = small_cnn()
    done, early = quantized(model, net.samples(), effort="fast"), []
    with in_pieces():
        verify_models(model, done.model, net.samples(4), tensor_min_sqnr={"stem": 90}, on_verdict=early.append)
    assert [gate.tensor for gate in early[0].gates if not gate.passed and gate.measured] == ["stem"]


def test_inner_tensors_are_compared_on_as_many_samples_as_can_be_kept(broken, monkeypatch):
    monkeypatch.setattr("fqtool.verify.compare.measurements._PIECEWISE_BYTES", 2000)
    with in_pieces():
        report = verify_models(*broken)
    assert (report.samples, "on the first 3 samples, and the outputs on all" in said(report)) == (12, True)


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_the_command_prints_that_verdict_once(broken, fqtool, tmp_path, flags):
    (tmp_path / "float.tflite").write_bytes(broken[0])
    (tmp_path / "int8.tflite").write_bytes(broken[1])
    np.savez(tmp_path / "data.npz", **broken[2])
    with in_pieces():
        models = tmp_path / "float.tflite", tmp_path / "int8.tflite"
        done = fqtool("verify", *models, "--data", tmp_path / "data.npz", "--no-config", *flags)
    assert (done.returncode, (done.stdout + done.stderr).count("FAILED"), "project" in done.stdout) == (1, 1, True)
    assert done.stdout.startswith("{" if flags else "FAILED")


def test_a_gate_on_inner_tensors_sees_every_sample(monkeypatch):
    model, net = small_cnn()
    done, samples = quantized(model, calib := net.samples(), effort="fast"), calib["image"][:12].copy()
    samples[-1] *= 4
    monkeypatch.setattr("fqtool.verify.compare.measurements._PIECEWISE_BYTES", 2000)
    with in_pieces():
        reports = [verify_models(model, done.model, each, tolerance=3) for each in (samples[:-1], samples)]
    assert [gate.passed for report in reports for gate in report.gates if gate.kind == "tolerance"] == [True, False]


def test_models_that_do_not_run_in_pieces_are_compared_whole(broken, monkeypatch):
    whole = verify_models(*broken)

    def refuse(piece):
        raise RuntimeRefusalError(read_model(broken[0]), "load", ValueError("no shape"))

    monkeypatch.setattr("fqtool.core.runtime.pieces.Piece.start", refuse)
    with in_pieces():
        assert verify_models(*broken).tensors == whole.tensors
