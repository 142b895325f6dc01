"""The estimate of the tensor arena, against TFLite Micro's own allocator."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from fqtool import InputError, inspect_model, quantize
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.writer import serialize
from fqtool.core.operators.compatibility import obstacles
from support.consumers import MLPERF_TINY, corpus_model, micro_arena
from support.models import Net, small_cnn
from support.mutations import edited
from support.operator_cases import quantized
from support.operator_catalog import CASES
from support.paths import SHARED
from support.targets import MICRO

micro = pytest.mark.micro


def check(model, within):
    found, own = inspect_model(model, target="micro").target, micro_arena(model)
    assert own <= found.arena_bytes <= own * within
    assert micro_arena(model, found.arena_needed_bytes) == own


@micro
@pytest.mark.parametrize("dtype", ["float32", "int8", "int16"])
@pytest.mark.parametrize("case", [each for each in CASES if not obstacles(each.graph(), MICRO)], ids=str)
def test_each_kernel_loads_in_the_estimate(case, dtype):
    check(case.model if dtype == "float32" else quantized(case, MICRO, inference_type=dtype), within=1.4)


@micro
@pytest.mark.shared
@pytest.mark.parametrize("name", [*MLPERF_TINY, "efficientnet_lite0", "face_detection", "hand_landmark"])
def test_real_models_are_within_a_fifth(name, tmp_path):
    for target in ("micro", "litert"):
        check(corpus_model(name, tmp_path, target=target, fully_quantize=True, effort="fast", max_samples=4), 1.2)
    if name in MLPERF_TINY:
        check((SHARED / "corpus" / name / "model.tflite").read_bytes(), 1.2)


def _renumbered(table, order):
    main, place = table.subgraphs[0], np.argsort(order).astype(np.int32)
    main.tensors, table.signatureDefs = [main.tensors[n] for n in order], None
    for each in (main, *main.operators):
        each.inputs, each.outputs = place[each.inputs], place[each.outputs]


@micro
@settings(max_examples=25)
@given(st.integers(0, 1000))
def test_the_plan_follows_branches_and_the_files_own_order(seed):
    net = Net(seed)
    values = [net.input("x", 1, 12, 12, 8)]
    for _ in range(10):
        first, second = (values[n] for n in net.rng.integers(len(values), size=2))
        joins = net.rng.random() < 0.3
        values.append(net.concat([first, second]) if joins else net.conv(first, int(net.rng.choice([8, 16])), 1))
    model = net.model(values[-1], values[-3])
    order = net.rng.permutation(len(read_model(model).tensors()))
    check(edited(model, lambda table: _renumbered(table, order)), within=1.05)


@micro
def test_an_offline_plan_is_followed():
    graph = read_model(small_cnn()[0])
    offsets = [-1 if tensor.data is not None else 8192 * n for n, tensor in enumerate(graph.tensors())]
    graph.metadata["OfflineMemoryAllocation"] = np.array([0, 1, len(offsets), *offsets], "<i4").tobytes()
    check(serialize(graph), within=1.05)


@micro
def test_a_model_with_small_activations_needs_more_to_load_than_it_uses():
    net = Net()
    source = net.model(net.dense(net.input("x", 1, 16), 512))
    model = quantize(source, calib=net.samples(), fully_quantize=True, effort="fast").model
    found = inspect_model(model, target="micro").target
    assert micro_arena(model, found.arena_bytes) is None
    assert not inspect_model(model, max_ram=found.arena_bytes).passed
    check(model, within=1.2)


def test_cmsis_nn_needs_scratch_buffers_too():
    source, net = small_cnn()
    model = quantize(source, calib=net.samples(), target="cmsis-nn", fully_quantize=True, effort="fast").model
    plain, recorded = inspect_model(model, target="micro").target, inspect_model(model, max_ram="1M").target
    assert recorded.name == "cmsis-nn"
    assert recorded.arena_bytes > plain.arena_bytes + 3000  # Helium's depthwise kernel.


def test_other_targets_have_no_arena():
    assert inspect_model(small_cnn()[0], target="litert").target.arena_bytes is None
    with pytest.raises(InputError, match="micro, cmsis-nn, ethos-u"):
        inspect_model(small_cnn()[0], target="litert", max_ram=1000)
