import numpy as np
import pytest

from fqtool.core.graph.detection_postprocess import POST_PROCESS
from fqtool.core.graph.model import Operator
from fqtool.core.metrics.tasks.detection_roles import stated_threshold
from support.models import Net
from support.task_models import LISTS, Case, identity, normal, scenes, selecting, ssd, top_k


@pytest.mark.parametrize("build", LISTS.values(), ids=LISTS)
@pytest.mark.parametrize("objects", [3, 1, 0])
def test_all_outputs_are_one_task_led_by_the_scores(build, objects):
    (task,) = build(values=scenes(16, objects)).tasks()
    assert task.kind == "detection"
    assert task.reason.split("it comes from ")[1].startswith(("TFLite_Detection", "NON_MAX", "TOPK"))
    assert task.output.name in ("scores", "packed")
    assert {"scores", "boxes"} <= task.roles.keys()
    assert (task.roles["boxes"].start, task.are_logits, task.is_centred) == (0, False, False)


@pytest.mark.parametrize("form", ["NMS with indices", "NMS with points", "trimmed NMS", "post-process, classes from 1"])
@pytest.mark.parametrize("objects", [3, 1, 0])
def test_each_output_gets_its_own_role(form, objects):
    (task,) = LISTS[form](values=scenes(16, objects)).tasks()
    roles = {each.output.name: name.split()[0] for name, each in task.roles.items()}
    renamed = {"indices": "unread", "points": "other", "labels": "classes"}
    assert roles == {name: renamed.get(name, name) for name in roles}


@pytest.mark.parametrize("slots", [1, 3])
@pytest.mark.parametrize("order", ["BS", "BSC", "BCS", "CSB", "ICSB", "IBCS", "BSCB"])
def test_the_columns_of_packed_rows_are_told_by_their_values(order, slots):
    rng = np.random.default_rng(0)
    columns = {
        "B": np.sort(rng.random((20, slots, 4))),
        "S": np.sort(rng.random((20, slots, 1)), axis=1)[:, ::-1],
        "C": rng.integers(0, 5, (20, slots, 1)),
        "I": np.zeros((20, slots, 1)),  # The image's number.
    }
    (task,) = identity(np.concatenate([columns[each] for each in order], axis=2)).tasks("detection")
    letters = order.replace("B", "BBBB")
    expected = {
        name: letters.index(name[0].upper()) for name in ("boxes", "scores", "classes") if name[0].upper() in order
    }
    others = {"other columns": 6} if len(letters) > 7 else {}
    assert {name: each.start for name, each in task.roles.items()} == expected | others


@pytest.mark.parametrize("build", [ssd, selecting])
def test_the_threshold_is_read_from_the_operator(build):
    assert build(threshold=0.6).tasks()[0].threshold == pytest.approx(0.6)


@pytest.mark.parametrize("options", [None, b"", b"not a flexbuffer"])
def test_unreadable_options_state_no_threshold(options):
    op = Operator("CUSTOM", [], [], custom_code=POST_PROCESS, custom_options=options)
    assert stated_threshold(ssd().examples().graph, op) == 0


@pytest.mark.parametrize("after", ["a layer", "nothing", "several rows"])
def test_a_top_k_is_not_always_a_list_of_detections(after):
    net = Net()
    best, places = top_k(net, net.input("x", 1, 3, 9) if after == "several rows" else net.input("x", 1, 27), 4)
    outputs = {"a layer": [net.dense(best, 4)], "nothing": [best], "several rows": [best, places]}[after]
    assert "detection" not in Case.of(net, outputs, normal(20, 27)).kinds().values()
