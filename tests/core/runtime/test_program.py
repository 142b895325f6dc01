import threading

import numpy as np
import pytest

from fqtool.core.base.choices import Kernels
from fqtool.core.base.errors import InputError
from fqtool.core.data.spec import Sample
from fqtool.core.graph.dtypes import DType
from fqtool.core.graph.reader import read_model
from fqtool.core.pipeline import quantize
from fqtool.core.runtime.interpreter import runtime_name
from fqtool.core.runtime.probe import Probe
from fqtool.core.runtime.program import Program, Runtime
from fqtool.core.runtime.workers import ordered_map, worker_count
from support.loops import branches, counting_loop, recurrent
from support.models import Net, signature, small_cnn
from support.oracle import interpret
from support.pruned import pruned_layer

X = np.array([[1, 2, 3, 4]], np.float32)


def outputs(graph, values, runtime=Runtime()):
    return np.stack([first for first, *_ in Program(graph, runtime).outputs(Sample(0, (each,)) for each in values)])


def watch(graph, names, value):
    probe = Probe(graph, [tensor for tensor in graph.tensors() if tensor.name in names])
    seen = probe.watch(probe.program.start(), Sample(0, (value,)))
    return [(tensor.name, each.tolist()) for mapping in seen for tensor, each in mapping.items()]


@pytest.mark.parametrize(
    "kernels",
    [Kernels.XNNPACK, Kernels.BUILTIN, Kernels.REFERENCE, pytest.param(Kernels.MICRO, marks=pytest.mark.micro)],
)
def test_outputs_are_the_interpreters_in_real_units(kernels, tmp_path):
    model, samples = pruned_layer("conv", "int8", per_channel=True)
    (tmp_path / "model.tflite").write_bytes(model)
    for source in (model, tmp_path / "model.tflite"):
        actual = outputs(read_model(source), samples["x"], Runtime(kernels))
        np.testing.assert_allclose(actual, interpret(model, samples)["y"], atol=0.031)


def test_each_signature_runs_its_own_subgraph_at_any_size():
    first, second = Net(), Net(prefix="second/")
    x, y = first.input("x", 1, 4), second.input("y", -1, 4)
    graph = first.graph(first.add(x, x), callees=[second.subgraph(second.mul(y, y))])
    graph.signatures.append(signature("square", 1, graph.subgraphs[1]))
    runner, rows = Program(graph).start(), np.tile(X, (3, 1))
    for entry, value, expected in [(1, rows, rows**2), (0, X, 2 * X), (1, X, X**2)]:
        np.testing.assert_array_equal(runner.run(Sample(entry, (value,)))[0], expected)


@pytest.mark.parametrize("kernels", [Kernels.XNNPACK, Kernels.BUILTIN])
def test_a_model_that_cannot_run_at_its_stored_size_runs_at_the_samples(kernels):
    net = Net()
    y = net.conv(net.conv(net.input("x", 1, -1, -1, 3), 4, size=5), 4, size=5)
    for op in net.operators:
        op.options.padding = 1  # Valid.
    assert outputs(net.graph(y), [net.random(1, 12, 11, 3)], Runtime(kernels)).shape == (1, 1, 4, 3, 4)


def test_an_output_may_have_no_elements():
    net = Net()
    positive = net.op("GREATER", [net.input("x", 1, 4), 0.0], dtype=DType.BOOL)
    runner = Program(net.graph(net.op("WHERE", [positive], (1, 2), dtype=DType.INT64))).start()
    found = [runner.run(Sample(0, (value,)))[0] for value in (-X, X, -X)]
    assert [(each.shape, each.dtype) for each in found] == [((count, 2), np.int64) for count in (0, 4, 0)]


def test_results_do_not_depend_on_the_number_of_workers(monkeypatch):
    (model, net), results = small_cnn(), set()
    samples = net.samples(40)
    for workers in ("1", "2", "5"):
        monkeypatch.setenv("FQTOOL_WORKERS", workers)
        results.add((outputs(read_model(model), samples["image"]).tobytes(), quantize(model, calib=samples).model))
    assert len(results) == 1


def test_a_model_with_state_sees_its_samples_in_order(monkeypatch):
    monkeypatch.setenv("FQTOOL_WORKERS", "4")
    np.testing.assert_array_equal(outputs(recurrent(), [X] * 30), np.cumsum([X] * 30, axis=0))


def test_workers_keep_the_order_and_read_only_a_little_ahead():
    taken, second_done = [], threading.Event()

    def work(state, item):
        if item == 1:
            second_done.set()
        return second_done.wait(60) and item

    results = ordered_map(object, work, (taken.append(n) or n for n in range(100)), 2)
    assert next(results) == 0
    assert len(taken) < 10
    assert list(results) == list(range(1, 100))


def test_a_workers_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(ordered_map(object, lambda state, item: 1 / item, [2, 1, 0, 3], 3))


@pytest.mark.parametrize(
    ("variable", "value", "read"),
    [
        ("FQTOOL_WORKERS", "0", worker_count),
        ("FQTOOL_WORKERS", "x", worker_count),
        ("FQTOOL_RUNTIME", "x", runtime_name),
    ],
)
def test_bad_settings_are_named(variable, value, read, monkeypatch):
    monkeypatch.setenv(variable, value)
    with pytest.raises(InputError, match=variable):
        read()


def test_the_runtimes_refusal_becomes_an_input_error():
    net = Net()
    with pytest.raises(InputError, match="the interpreter cannot load the model"):
        Program(net.graph(net.add(net.input("x", 3), net.constant([1.0, 2.0])))).start()


def test_the_probe_shows_each_iteration_of_a_loop():
    expected = [("y", (8 * X).tolist()), *(("doubled", (factor * X).tolist()) for factor in (2, 4, 8))]
    assert watch(counting_loop(3), {"doubled", "y"}, X) == expected
    assert watch(counting_loop(0), {"doubled", "y"}, X) == [("y", X.tolist())]


def test_the_probe_shows_only_the_branch_that_is_taken():
    assert watch(branches(), {"doubled", "squared"}, X) == [("doubled", (2 * X).tolist())]
    assert watch(branches(), {"doubled", "squared"}, -X) == [("squared", (X * X).tolist())]


def test_the_probe_shows_inner_tensors_as_a_model_that_ends_there_gives_them():
    model, net = small_cnn()
    samples, inner = net.samples(1), net.operators[1].outputs[0]
    ((name, seen),) = watch(read_model(model), {inner.name}, samples["image"][0])
    np.testing.assert_allclose(seen, interpret(net.model(inner), samples)[name][0], atol=1e-6)


def test_an_output_of_text_is_read():
    net = Net()
    words = net.input("words", 2, dtype=DType.STRING)
    last = net.op("GATHER", [words, [1]], (1,), "GatherOptions", dtype=DType.STRING)
    assert outputs(net.graph(last), [np.array([b"first", b"last"])]).tolist() == [[b"last"]]
