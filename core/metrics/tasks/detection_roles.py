"""Find where a list of detections keeps its scores, boxes, classes and count: by the graph, else by the values."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fqtool.core.graph.detection_postprocess import POST_PROCESS, postprocess_option
from fqtool.core.graph.model import Array, Operator, Tensor
from fqtool.core.graph.value_graph import RESHAPES, ValueGraph, is_real
from fqtool.core.metrics.tasks.examples import Examples, Output, are_probabilities

_NMS = frozenset({"NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"})
_SELECTORS = _NMS | {POST_PROCESS, "TOPK_V2"}
_LAYERS = ("CONV_2D", "FULLY_CONNECTED", "MATMUL", "SUM", "MEAN")  # After these, the order of the slots is gone.
_KEEP_SLOTS = RESHAPES | {"CAST", "ADD", "SUB", "MUL", "DIV"}
_PICK_SLOTS = frozenset({"GATHER", "GATHER_ND", "SLICE", "STRIDED_SLICE"})
_WIDEST_SHUFFLED = 7  # A wider row is taken to start with its box and its score.


class Columns(NamedTuple):
    """Where a quantity is: in which output, and in which of each slot's `width` values."""

    output: Output
    start: int = 0
    stop: int = 1
    width: int = 1

    def read(self, values: Array) -> Array:
        slots = values.size // self.width
        table = values.ravel()[: slots * self.width].reshape(slots, self.width)
        return table[:, self.start : self.stop]


Roles = dict[str, Columns]
"""By "scores", "boxes", "classes" and "count", then "other N" for real values and "unread N" for indices."""


def selected_groups(examples: Examples, outputs: list[Output]) -> Iterator[tuple[list[Output], Operator]]:
    """The outputs that share a selecting operator, and the last such operator."""
    groups: list[tuple[set[Output], set[Operator]]] = []
    for output in outputs:
        members, selectors = {output}, _selectors(examples.graph, output.tensor)
        for group in [each for each in groups if not each[1].isdisjoint(selectors)]:
            groups.remove(group)
            members, selectors = members | group[0], selectors | group[1]
        if selectors:
            groups.append((members, selectors))
    for members, selectors in groups:
        *_, last = (op for op in examples.graph.graph.operators() if op in selectors)
        if last.kind != "TOPK_V2" or math.prod(last.outputs[0].shape[:-1]) == 1:  # Else there are several lists.
            yield [each for each in outputs if each in members], last


def _selectors(graph: ValueGraph, tensor: Tensor) -> set[Operator]:
    frontier, visited = [tensor], set[Operator]()
    while frontier:
        op = graph.producer(frontier.pop())
        if op and op not in visited and not op.kind.endswith(_LAYERS):
            visited.add(op)
            frontier += graph.inputs(op)
    return {op for op in visited if op.label in _SELECTORS}


def stated_threshold(graph: ValueGraph, op: Operator | None) -> float:
    """The score under which the operator lists nothing, or 0 if it does not say."""
    if op and op.label == POST_PROCESS:
        return postprocess_option(op, "nms_score_threshold") or 0.0
    if op and op.kind in _NMS and (tensor := op.input(4)) and (data := graph.root(tensor).data) is not None:
        return float(data.max(initial=0))
    return 0.0


def find_roles(examples: Examples, group: list[Output], op: Operator | None) -> Roles:
    """`op` is the operator that selects, if one is known."""
    if op and op.label == POST_PROCESS:
        names = dict(zip(op.outputs, ("boxes", "classes", "scores", "count"), strict=False))
        found = {names.get(_origin(examples.graph, each.tensor), ""): each for each in group}
        if "" not in found and len(found) == len(group):
            return {name: Columns(each, 0, 4, 4) if name == "boxes" else Columns(each) for name, each in found.items()}
    return _roles_by_values(examples, group, op)


def _origin(graph: ValueGraph, tensor: Tensor, through: frozenset[str] = _KEEP_SLOTS) -> Tensor:
    """Follows each such operator's first computed input, as far as the first tensor of integers."""
    while (op := graph.producer(tensor)) and op.kind in through and graph.inputs(op):
        tensor = graph.inputs(op)[0]
        if not is_real(tensor) and op.kind == "CAST":
            break
    return graph.root(tensor)


def _roles_by_values(examples: Examples, group: list[Output], op: Operator | None) -> Roles:
    widths = {each: width for each in group if (width := _width(examples, each))}
    count = _count(examples, widths, op)
    tables = {each: _tables(examples, each, width, count) for each, width in widths.items() if each is not count}
    whole = [each for each in tables if _holds_integers(examples.graph, each, tables[each])]
    real = [each for each in tables if each not in whole]

    roles: Roles = {"count": Columns(count)} if count else {}
    if boxes := next((each for each in tables if widths[each] == 4 and each.spec.is_real), None):
        roles["boxes"] = Columns(boxes, 0, 4, 4)
    else:
        packings = (_packed(each, widths[each], tables[each], op is not None) for each in real if widths[each] > 4)
        roles |= next(filter(None, packings), {})
    single = [each for each in real if widths[each] == 1]
    scores = [each for each in single if _are_sorted(tables[each])]
    if op:  # Suppression for each class leaves the scores in runs.
        scores += [each for each in single if are_probabilities(np.concatenate(tables[each]))]
    if scores:
        roles.setdefault("scores", Columns(scores[0]))
    # On a near tie, suppression keeps a neighbouring anchor, so its indices identify a detection only without boxes.
    anchors = op.outputs[0] if op and op.kind in _NMS and "boxes" in roles else None
    classes = [each for each in whole if widths[each] == 1 and not _is_from(examples.graph, each, anchors)]
    if classes:
        lowest = min(classes, key=lambda each: np.concatenate(tables[each]).max(initial=0))
        roles.setdefault("classes", Columns(lowest))

    used = {each.output for each in roles.values()}
    slots = [list(map(len, tables[each])) for each in used if each is not count]
    for number, output in enumerate(tables):
        if output not in used and list(map(len, tables[output])) in slots:
            name = f"unread {number}" if output in whole else f"other {number}"
            roles[name] = Columns(output, 0, widths[output], widths[output])
    return roles


def _width(examples: Examples, output: Output) -> int:
    """How many values each slot has, or 0 if the output is no single list."""
    shape, values, inputs = examples.shape(output), examples.values(output), examples.inputs(output)
    batch = (inputs[0].shape_signature or inputs[0].shape)[:1] if inputs else ()
    if not values or (len(shape) > 1 and shape[:1] == batch != (1,)):
        return 0
    may_grow = (output.tensor.shape_signature or ())[:1] == (-1,) != batch
    has_batch_axis = len(shape) > 1 and not may_grow and all(len(each) == 1 for each in values)
    return math.prod(shape[2:] if has_batch_axis else shape[1:])


def _count(examples: Examples, widths: dict[Output, int], op: Operator | None) -> Output | None:
    sizes = {output: {each.size // width for each in examples.values(output)} for output, width in widths.items()}
    single = [each for each in widths if sizes[each] == {1} and widths[each] == 1]
    if op and op.kind in _NMS:
        single.sort(key=lambda each: not _is_from(examples.graph, each, op.outputs[-1]))
        if single and _is_from(examples.graph, single[0], op.outputs[-1]):
            return single[0]
    has_slots = any(each != {1} for each in sizes.values())
    return next((each for each in single if has_slots and _are_whole(np.concatenate(examples.values(each)))), None)


def _is_from(graph: ValueGraph, output: Output, tensor: Tensor | None) -> bool:
    return _origin(graph, output.tensor, RESHAPES | {"CAST", "SLICE", "STRIDED_SLICE"}) is tensor


def _tables(examples: Examples, output: Output, width: int, count: Output | None) -> list[Array]:
    """For each sample, a row for each slot that is in use."""
    tables = [Columns(output, 0, width, width).read(each) for each in examples.values(output)]
    if not count:
        return tables
    return [table[: used_slots(each, len(table))] for table, each in zip(tables, examples.values(count), strict=True)]


def used_slots(count: Array, slots: int) -> int:
    return int(np.clip(np.rint(np.nan_to_num(count.sum())), 0, slots))


def _holds_integers(graph: ValueGraph, output: Output, tables: list[Array]) -> bool:
    """Where nothing was detected, only the graph can tell."""
    values = np.concatenate(tables)
    if values.any():
        return _are_whole(values)
    return not (output.spec.is_real and is_real(_origin(graph, output.tensor, _KEEP_SLOTS | _PICK_SLOTS)))


def _packed(output: Output, width: int, tables: list[Array], is_selected: bool) -> Roles:
    """The roles in rows that hold a box beside a score and perhaps a class."""

    def column(number: int) -> Columns:
        return Columns(output, number, number + 1, width)

    rows, is_wide = np.concatenate(tables), width > _WIDEST_SHUFFLED
    if not rows.any():  # With nothing to go by, the commonest order.
        usual = {"boxes": Columns(output, 0, 4, width), "scores": column(4), "classes": column(5)}
        return {name: each for name, each in usual.items() if each.stop <= width and is_selected}
    for start in (0,) if is_wide else (0, width - 4, 1):
        beside = [4, 5] if is_wide else [n for n in range(width) if not start <= n < start + 4]
        whole = [n for n in beside if _are_whole(rows[:, n])]
        fractional = [n for n in beside if n not in whole]
        if not fractional or (len(fractional) > 1 and not is_wide):
            continue
        score = fractional[0]
        if _are_sorted([each[:, score] for each in tables]) or (is_selected and are_probabilities(rows[:, score])):
            roles = {"boxes": Columns(output, start, start + 4, width), "scores": column(score)}
            if whole:
                roles["classes"] = column(max(reversed(whole), key=lambda n: rows[:, n].max()))
            if is_wide:
                roles["other columns"] = Columns(output, 5 + len(whole), width, width)
            return roles
    return {}


def _are_sorted(tables: list[Array]) -> bool:
    """From the best down, apart from zeros that pad."""
    return all((np.diff(each[each != 0]) <= 0).all() for each in tables)


def _are_whole(values: Array) -> bool:
    return np.array_equal(values, np.rint(values))
