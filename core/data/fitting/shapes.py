"""Work out from its shape how many samples an array holds, or say why it does not fit."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fqtool.core.base.errors import InputError
from fqtool.core.graph.signatures import InputSpec

Shape = tuple[int, ...]


class Cut(NamedTuple):
    """An array as `pieces` samples of this shape. For a fixed batch above 1, the first axis may still be 1."""

    pieces: int
    shape: Shape


class ImageAxes(NamedTuple):
    height: int
    width: int
    channels: int | None


def image_axes(spec: InputSpec) -> ImageAxes | None:
    """Where an input that could be an image has its rows, columns and channels."""
    rank = len(spec.shape)
    if rank not in (3, 4) or spec.dtype.kind not in "fiu":
        return None
    last, first = ImageAxes(rank - 3, rank - 2, rank - 1), ImageAxes(rank - 2, rank - 1, rank - 3)
    if rank == 3 and spec.shape[0] == 1 and not all(spec.dynamic[:2]):
        return ImageAxes(1, 2, None)
    for axes, channels in ((last, rank - 1), (first, rank - 3)):
        if spec.shape[channels] in (1, 3, 4) and not spec.dynamic[channels]:
            return axes
    return None


def cut_together(origin: str, shapes: Sequence[Shape], inputs: Sequence[InputSpec], one_call: bool) -> list[Cut]:
    """The likeliest way to split the arrays of one entry point into the same number of samples each."""
    candidates = [list(cuts(shape, spec, one_call)) for shape, spec in zip(shapes, inputs, strict=True)]
    for options, shape, spec in zip(candidates, shapes, inputs, strict=True):
        if not options:
            hint = _hint(shape, spec)
            raise InputError(f'{origin} has shape {shape}, but input "{spec.name}" takes {describe(spec)}. {hint}')
    by_input = list(zip(candidates, inputs, strict=True))
    layouts = [[(cut.pieces, is_part(cut.shape, spec)) for cut in options] for options, spec in by_input]
    if shared := [layout for layout in layouts[0] if all(layout in others for others in layouts)]:
        best = min(shared, key=lambda layout: (sum(others.index(layout) for others in layouts), -layout[0]))
        return [options[others.index(best)] for options, others in zip(candidates, layouts, strict=True)]
    counts = ", ".join(f'{options[0].pieces} of "{spec.name}"' for options, spec in by_input)
    raise InputError(f"{origin} holds different numbers of samples: {counts}. Give as many for each input.")


def cuts(shape: Shape, spec: InputSpec, one_call: bool = False) -> Iterator[Cut]:
    """Every way to split the array into samples, the likeliest first."""
    rank = len(spec.shape)
    fits = _matches(shape, spec)
    # The dynamic axis of a vector is more often time than a batch, and a batch may be run whole.
    if fits and (one_call or rank < 2 or not spec.dynamic[0]):
        yield Cut(1, shape)
    if shape and _matches(shape[1:], spec):
        yield Cut(shape[0], shape[1:])
    if rank > 1 or (rank == 1 and (spec.shape[0] == 1 or spec.dynamic[0])):
        if shape and _matches(shape[1:], spec, 1):
            yield Cut(shape[0], (1, *shape[1:]))
        if _matches(shape, spec, 1):
            yield Cut(1, (1, *shape))
    if fits:
        yield Cut(1, shape)
    for pieces, piece in ([(shape[0], shape[1:])] if shape else []) + [(1, shape)]:
        if (padded := _with_unit_axes(piece, spec)) is not None:
            yield Cut(pieces, padded)


def batch_size(spec: InputSpec) -> int:
    """How many samples one call must have."""
    return spec.shape[0] if len(spec.shape) > 1 and not spec.dynamic[0] else 1


def is_part(shape: Shape, spec: InputSpec) -> bool:
    """Whether a sample of this shape is one row of a fixed batch."""
    return batch_size(spec) > 1 and shape[0] == 1


def describe(spec: InputSpec) -> str:
    axes = ["any" if free else str(length) for length, free in zip(spec.shape, spec.dynamic, strict=True)]
    return f"({', '.join(axes)}{',' * (len(axes) == 1)})"


def _matches(shape: Shape, spec: InputSpec, first_axis: int = 0) -> bool:
    wanted = list(zip(spec.shape, spec.dynamic, strict=True))[first_axis:]
    return len(shape) == len(wanted) and all(
        given == length or (free and given > 0) for given, (length, free) in zip(shape, wanted, strict=True)
    )


def _with_unit_axes(shape: Shape, spec: InputSpec) -> Shape | None:
    """The input's shape for a sample that differs only in axes of length 1, such as a grey image's channel."""
    lengths = [length for length in shape if length != 1]
    inner = [axis for axis in range(1, len(spec.shape)) if spec.dynamic[axis] or spec.shape[axis] != 1]
    whole = [0, *inner] if spec.shape and not spec.dynamic[0] and spec.shape[0] != 1 else inner
    for axes in (whole, inner if batch_size(spec) > 1 else whole):
        if len(axes) == len(lengths) and all(
            length == spec.shape[axis] or (spec.dynamic[axis] and length > 0)
            for axis, length in zip(axes, lengths, strict=True)
        ):
            placed = dict(zip(axes, lengths, strict=True))
            return tuple(placed.get(axis, 1) for axis in range(len(spec.shape)))
    return None


def _hint(shape: Shape, spec: InputSpec) -> str:
    def fits(other: Shape) -> bool:
        return any(cuts(other, spec))

    def transposed(order: Sequence[int]) -> str:
        return f"Save it again after samples.transpose({', '.join(map(str, order))})."

    rank = len(shape)
    lead = list(range(max(rank - 3, 0)))
    if rank >= 3:
        for name, order in (("first", [rank - 2, rank - 1, rank - 3]), ("last", [rank - 1, rank - 3, rank - 2])):
            if shape[rank - 3 if name == "first" else -1] <= 4 and fits(tuple(shape[axis] for axis in lead + order)):
                return f"It looks channels-{name}. {transposed(lead + order)}"
    if rank >= 2 and fits((*shape[:-2], shape[-1], shape[-2])):
        return f"Its last two axes look swapped. {transposed([*range(rank - 2), rank - 1, rank - 2])}"
    if rank >= 3 and fits((shape[-1], *shape[:-1])):
        return f"The samples seem to lie along the last axis. {transposed([rank - 1, *range(rank - 1)])}"
    if not any(spec.dynamic[1:]) and rank > 1 and math.prod(shape[1:]) == math.prod(spec.shape[1:]):
        return f"If the values are in that order, save it again after samples.reshape{(-1, *spec.shape[1:])}."
    return "Give the samples along the first axis, each in that shape, with or without the batch axis."
