"""Give each output its task: the one that `--task` declares, or else the first that recognises it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from fqtool.core.base.choices import TaskKind
from fqtool.core.base.errors import InputError
from fqtool.core.base.options import as_items
from fqtool.core.graph.model import Graph
from fqtool.core.graph.signatures import output_keys
from fqtool.core.metrics.tasks.anchors import RawAnchors, Yolo
from fqtool.core.metrics.tasks.classification import Classification
from fqtool.core.metrics.tasks.detection_lists import DetectionList
from fqtool.core.metrics.tasks.embedding import Embedding
from fqtool.core.metrics.tasks.examples import Examples, Output
from fqtool.core.metrics.tasks.keypoints import Keypoints
from fqtool.core.metrics.tasks.kv_cache import KVCache
from fqtool.core.metrics.tasks.language_model import LanguageModel
from fqtool.core.metrics.tasks.regression import Regression
from fqtool.core.metrics.tasks.segmentation import Segmentation
from fqtool.core.metrics.tasks.task import Task

TASKS: tuple[type[Task], ...] = (
    DetectionList,
    Yolo,
    RawAnchors,
    Segmentation,
    LanguageModel,
    KVCache,
    Keypoints,
    Classification,
    Embedding,
    Regression,  # Last, since it takes any output.
)

Tasks = Mapping[str, str] | Iterable[str] | str
"""Kinds by output name, or texts as the flag takes them."""


def declarations(given: Tasks | None, graph: Graph) -> tuple[str, ...]:
    """The texts of `--task`, checked and in one spelling: KIND, or KEY=KIND with the key of an output."""
    found = []
    for item in as_items(given):
        name, _, text = item.rpartition("=") if isinstance(item, str) else (item[0], "=", item[1])
        kind = TaskKind.parse(text, "--task")
        found += [f"{key}={kind}" for key in output_keys(graph, name, "--task: ")] if name else [str(kind)]
    return tuple(found)


def infer_tasks(examples: Examples, declared: Iterable[str] = ()) -> list[Task]:
    """In the order of their outputs. `declared` comes from `declarations`."""
    pairs = [(key, TaskKind(kind)) for key, _, kind in (each.rpartition("=") for each in declared)]
    named = {key: kind for key, kind in pairs if key}
    with np.errstate(all="ignore"):
        tasks = _found(examples, examples.outputs, TASKS)
        for kind in dict.fromkeys(named.values()):
            outputs = [each for each in examples.outputs if named.get(each.key) is kind]
            tasks = tasks if kind is TaskKind.AUTO else _declare(examples, tasks, outputs, kind, every=True)
        for kind in (kind for key, kind in pairs if not key and kind is not TaskKind.AUTO):
            free = [task for task in tasks if not task.is_declared and task.output.key not in named]
            tasks = _declare_somewhere(examples, tasks, free, kind)
    return sorted(tasks, key=lambda task: min(map(examples.outputs.index, task.outputs)))


def _found(
    examples: Examples, outputs: list[Output], classes: Iterable[type[Task]], declared: bool = False
) -> list[Task]:
    tasks: list[Task] = []
    for entry in dict.fromkeys(each.entry for each in outputs):
        free, examples.claimed = [each for each in outputs if each.entry == entry], set()
        for task_class in classes:
            for task in list(task_class.find(examples, free, declared)):
                tasks.append(task)
                examples.claimed.add(task.kind)
                free = [each for each in free if each not in task.outputs]
    return tasks


def _declare(examples: Examples, tasks: list[Task], outputs: list[Output], kind: TaskKind, every: bool) -> list[Task]:
    """The tasks, with `kind` for those of the outputs that can be read so. With `every`, each must be."""
    fitting = [task for task in tasks if task.kind is kind and not {*task.outputs}.isdisjoint(outputs)]
    # A detector's outputs belong together. Any other task is found again, now without the doubts of a guess.
    kept = fitting if kind is TaskKind.DETECTION else []
    others = [each for each in outputs if not any(each in task.outputs for task in kept)]
    new = [*kept, *_found(examples, others, [each for each in TASKS if each.kind is kind], declared=True)]
    claimed = {each for task in new for each in task.outputs}
    if every and (left := next((each for each in outputs if each not in claimed), None)):
        raise InputError(
            f'output "{left.name}" of shape {list(examples.shape(left))} cannot be read as {kind}. '
            "Give --task another kind, or leave it out."
        )
    untouched = [task for task in tasks if claimed.isdisjoint(task.outputs)]
    orphans = [each for task in tasks if task not in untouched for each in task.outputs if each not in claimed]
    declared = [replace(task, reason="--task says so", is_declared=True) for task in new]
    return [*declared, *untouched, *_found(examples, orphans, TASKS)]


def _declare_somewhere(examples: Examples, tasks: list[Task], free: list[Task], kind: TaskKind) -> list[Task]:
    """A kind without an output goes to those that have it already, else to the doubtful ones, else to any."""
    choices = [task for task in free if task.kind is kind], [task for task in free if task.keeps_sqnr], free
    for chosen in choices[2:] if kind is TaskKind.REGRESSION else choices:
        changed = _declare(examples, tasks, [each for task in chosen for each in task.outputs], kind, every=False)
        if any(task.is_declared and task.kind is kind for task in changed):
            return changed
    raise InputError(
        f"no output of {examples.graph.graph.name} can be read as {kind}. Give --task another kind, or leave it out."
    )
