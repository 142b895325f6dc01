import numpy as np
import pytest

from support.task_models import HEADS, failed, identity, metrics, normal


def encoder(**changes):
    return identity(normal(100, 16), head=HEADS["unit"], **changes)


def test_unit_rows_and_names_are_recognised():
    found = [case.tasks()[0] for case in (encoder(), identity(normal(40, 16), "sentence_embedding"))]
    assert [(each.kind, each.reason) for each in found] == [
        ("embedding", "its rows have a length of 1"),
        ("embedding", "its name says so"),
    ]


def test_short_unit_vectors_and_plain_features_are_not_embeddings():
    cases = identity(normal(40, 3), head=HEADS["unit"]), identity(normal(40, 16)), identity(normal(40, 16), "embedder")
    assert [case.kinds().popitem()[1] for case in cases] == ["regression"] * 3


def test_cosines_match_their_definition():
    case, other = (identity(normal(40, 16), "embedding", gain=3, shift=shift) for shift in (0, 0.7))
    ours, theirs = (each.outputs()["embedding"][:, 0] for each in (case, other))
    cosines = (ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)
    found = metrics(case.verify(other))
    assert (found["cosine"], found["worst_cosine"]) == pytest.approx((cosines.mean(), cosines.min()))


def test_sound_models_pass():
    assert encoder().false_alarms() == {}


def test_two_zero_vectors_agree():
    case = identity(normal(40, 16) * (np.arange(40) % 2)[:, None], "embedding")
    assert metrics(case.verify())["worst_cosine"] == pytest.approx(1)


def test_turned_vectors_fail():
    assert "cosine" in failed(encoder().verify(encoder(shift=0.5)))


def test_vectors_that_collapse_to_their_mean_fail_despite_their_cosine():
    report = encoder(shift=10).verify(encoder(shift=10, gain=0))
    assert metrics(report)["cosine"] > 0.99
    assert "sqnr_about_mean_db" in failed(report)
