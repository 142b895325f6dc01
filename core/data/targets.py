"""The true values of a regression, in the order in which the samples are read, and how to tell them from classes."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fqtool.core.base.errors import InputError
from fqtool.core.base.notes import Note, counted
from fqtool.core.data.alignment import SampleLayout
from fqtool.core.data.labels import Labels, is_one_hot, stored_labels
from fqtool.core.data.options import DataOptions
from fqtool.core.data.parts import find_parts, is_folder
from fqtool.core.data.sources import Data
from fqtool.core.data.stacks import Array, Request
from fqtool.core.graph.signatures import EntryPoint

_LEAST_REPEATS = 5  # Whole numbers that occur this often on average are classes, wherever they start.
_LEAST_CHANCE = 0.02  # Higher, and more samples of a large set of classes are taken for measurements.


def read_targets(
    labels: Labels | None, data: Data, *, options: DataOptions, entries: Sequence[EntryPoint] = (), width: int
) -> tuple[NDArray[np.float64] | None, list[Note]]:
    """A row of `width` values for each sample that open_samples yields from `data`, or None without `labels`."""
    if labels is None:
        return None, []
    layout = SampleLayout.of(data, Request(entries, options, labels=labels))
    origin, stored = stored_labels(labels, stems=layout.stems, width=width)
    targets, notes = layout.in_sample_order(_rows(stored.values, origin, width), stored.files, origin)
    return layout.limited(targets, options.max_samples), notes


def holds_classes(
    labels: Labels | None, data: Data, *, options: DataOptions, entries: Sequence[EntryPoint] = ()
) -> bool:
    """Whether the labels look like class numbers, names or one-hot rows, and not like measurements.

    Without `labels`, whether `data` has subfolders. Counts that start near 0 cannot be told from classes.
    """
    if labels is None and not is_folder(data):
        return False
    _, parts = find_parts(data, Request(entries, options, labels=labels))
    if labels is None:
        return any(part.group for part in parts)
    _, stored = stored_labels(labels, stems={part.path.stem for part in parts if part.path})
    values = np.atleast_1d(stored.values.squeeze())
    if values.dtype.kind in "SUO":
        return True
    if values.dtype.kind not in "biuf" or not values.size:
        return False
    if values.ndim > 1:
        return is_one_hot(values)
    numbers = values.astype(np.float64)
    if not (np.isfinite(numbers) & (numbers >= 0) & (numbers == np.floor(numbers))).all():
        return False
    return stored.named_as_classes or _could_be_classes(numbers)


def _could_be_classes(numbers: Array) -> bool:
    """Classes repeat or, in a sample of very many, start near 0."""
    distinct = np.unique(numbers)
    if distinct[0] <= 1 or len(numbers) >= _LEAST_REPEATS * len(distinct):
        return True
    chance_of_none_lower = (1 - distinct[0] / (distinct[-1] + 1)) ** len(distinct)
    return bool(chance_of_none_lower >= _LEAST_CHANCE)


def _rows(values: Array, origin: str, width: int) -> NDArray[np.float64]:
    if not values.size or values.dtype.kind not in "biuf":
        found = f'"{values.flat[0]}"' if values.size else "nothing"
        raise InputError(f"{origin} holds {found}, and the targets of a regression are numbers. Give plain numbers.")
    shape = [length for length in values.shape if length != 1]
    if len(shape) > 1 and values.shape[0] > 1 and width == 1:
        fits = False
    else:  # Any axes before those of one target are samples, and the rows of their batches.
        fits = any(math.prod(shape[axis:]) == width for axis in range(len(shape) + 1))
    if not fits or (width > 1 and values.ndim > 1 and values.size == len(values)):
        raise InputError(
            f"{origin} has shape {values.shape}, but the model gives {counted(width, 'value')} for each sample. "
            "Give a row of that many for each sample; name the columns of a table as in --labels FILE:a,b."
        )
    rows = values.astype(np.float64).reshape(-1, width)
    if not (finite := np.isfinite(rows).all(axis=1)).all():
        raise InputError(f"target {finite.argmin()} of {origin} is NaN or infinite. Fill it in, or remove that sample.")
    return rows
