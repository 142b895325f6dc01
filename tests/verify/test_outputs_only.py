import pytest

from fqtool import InputError, verify_models
from support.judging import quantized, said
from support.models import small_cnn


@pytest.fixture(scope="module")
def case():
    model, net = small_cnn()
    return model, quantized(model, net.samples(), effort="fast").model, net.samples()


@pytest.mark.parametrize("min_sqnr", [None, 90])
def test_the_verdict_and_the_outputs_are_those_of_a_full_run(case, min_sqnr):
    full, quick = (verify_models(*case, min_sqnr=min_sqnr, outputs_only=each) for each in (False, True))
    assert (quick.passed, quick.gates, quick.outputs) == (min_sqnr is None, full.gates, full.outputs)
    assert (quick.tensors, quick.matched.unmatched, bool(full.tensors)) == ((), (), True)
    assert ("verify again without --outputs-only" in said(quick)) == (not quick.passed)


@pytest.mark.parametrize("suffix", ["json", "html", "md", "csv", "xml"])
def test_each_report_is_written(case, tmp_path, suffix):
    verify_models(*case, outputs_only=True, report=tmp_path / f"report.{suffix}")
    assert "Matched 0" not in (tmp_path / f"report.{suffix}").read_text("utf-8")


@pytest.mark.parametrize("gate", [{"tolerance": 5}, {"tensor_tolerance": {"stem": 5}}, {"tensor_min_sqnr": {"^s": 5}}])
def test_a_gate_on_inner_tensors_is_refused(case, gate):
    with pytest.raises(InputError, match="--outputs-only cannot go with"):
        verify_models(*case, outputs_only=True, **gate)


def test_a_baseline_gates_the_outputs_and_keeps_its_tensors(case, tmp_path):
    baseline = tmp_path / "baseline.json"
    verify_models(*case, baseline=baseline, update_baseline=True)
    stored, report = baseline.read_bytes(), verify_models(*case, baseline=baseline, outputs_only=True)
    assert report.passed
    assert "inner tensors are not checked" in said(report)
    coarse = quantized(case[0], case[2], effort="fast", weight_bits=4).model
    report = verify_models(case[0], coarse, case[2], baseline=baseline, outputs_only=True)
    assert "max-drift" in {gate.kind for gate in report.gates if not gate.passed}
    with pytest.raises(InputError, match="would be lost"):
        verify_models(*case, baseline=baseline, update_baseline=True, outputs_only=True)
    assert baseline.read_bytes() == stored


def test_the_settings_can_ask_for_it(case, tmp_path):
    (tmp_path / "fqtool.toml").write_text("version = 1\noutputs-only = true\n")
    assert verify_models(*case, config=tmp_path / "fqtool.toml").tensors == ()


def test_so_is_a_debug_model_with_a_tolerance_but_not_a_floor_for_an_output(case):
    debug = quantized(case[0], case[2], effort="fast", enable_numeric_verify=True, log_if_failed=True).model
    with pytest.raises(InputError, match="a debug model's own"):
        verify_models(debug, data=case[2], outputs_only=True)
    assert not verify_models(*case, outputs_only=True, tensor_min_sqnr={"scores": 90}).passed
