"""Fake-quantize the array in an .npy file and measure the result: the work of `fqtool fake-quant`."""

import math
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.typing import NDArray

from fqtool.core.base.errors import InputError
from fqtool.core.base.files import reading, writing
from fqtool.core.base.notes import Note
from fqtool.core.kernels.backends import gpu_problem
from fqtool.core.kernels.dispatch import floats
from fqtool.core.kernels.fake_quant import (
    NudgedRange,
    fake_quant_with_min_max_args,
    fake_quant_with_min_max_vars_per_channel,
    nudged_range,
)
from fqtool.core.kernels.reductions import channel_min_max, min_max
from fqtool.core.kernels.spec import layout_of
from fqtool.core.metrics.error import Error

Floats = NDArray[np.float32]
_FROM_DATA = "data"


@dataclass(frozen=True)
class Simulation:
    values: Floats
    nudged: NudgedRange
    clipped: int
    finite: int  # The errors are over this many values.
    max_abs_error: float
    rms_error: float
    sqnr_db: float
    notes: list[Note]


def simulate_file(
    path: Path,
    output: Path,
    minimum: str | None,
    maximum: str | None,
    *,
    num_bits: int,
    narrow_range: bool,
    axis: int | None,
    device: str,
) -> Simulation:
    if device == "cuda" and (problem := gpu_problem()):
        raise InputError(f"cannot use --device cuda: {problem}. --device cpu gives the same result.")
    x = _load(path)
    try:
        layout = layout_of(x.shape, axis)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    is_finite = np.isfinite(x)
    finite = int(np.count_nonzero(is_finite))
    measured = x if finite == x.size else np.where(is_finite, x, np.float32(0))

    lows, highs = _bounds(minimum, maximum, measured, axis)
    nudged = nudged_range(lows, highs, num_bits, narrow_range)
    _check_ranges(lows, highs, nudged, axis)
    on_device = import_module("cupy").asarray(x) if device == "cuda" else x
    if axis is None:
        result = fake_quant_with_min_max_args(on_device, float(lows), float(highs), num_bits, narrow_range)
    else:
        result = fake_quant_with_min_max_vars_per_channel(on_device, lows, highs, num_bits, narrow_range, axis=axis)
    values = result.get() if device == "cuda" else result
    with writing(output) as file:
        np.save(file, values)

    notes = []
    if finite < x.size:
        notes.append(Note(f"the error leaves out the {x.size - finite:,} values of {path} that are NaN or infinite"))
    if np.any((lows > 0) | (highs < 0)):
        notes.append(Note("a range without zero is shifted to reach zero, not widened", warning=True))
    errors = Error.between(measured, values if finite == x.size else np.where(is_finite, values, np.float32(0)))
    slices = x.reshape(layout)
    return Simulation(
        values,
        nudged,
        clipped=int(np.count_nonzero((slices < nudged.min.reshape(-1, 1)) | (slices > nudged.max.reshape(-1, 1)))),
        finite=finite,
        max_abs_error=errors.largest,
        rms_error=math.sqrt(errors.noise / max(finite, 1)),
        sqnr_db=errors.sqnr_db,
        notes=notes,
    )


def _load(path: Path) -> Floats:
    with reading(path) as file:
        try:
            array = np.lib.format.read_array(file, allow_pickle=False)
        except (ValueError, TypeError, SyntaxError, TokenError, OverflowError, MemoryError) as error:
            raise InputError(f"cannot read {path} as an .npy file: {error}. Save it with numpy.save.") from None
    values: Floats = floats(str(path), array)
    return values


def _bounds(minimum: str | None, maximum: str | None, x: Floats, axis: int | None) -> tuple[Floats, Floats]:
    least, greatest = min_max(x) if axis is None else channel_min_max(x, axis)
    defaults = ("-6", "6") if axis is None else (_FROM_DATA, _FROM_DATA)
    # The data's range is widened to zero here, as nudging would shift it and clip the largest values.
    return (
        _bound("--min", defaults[0] if minimum is None else minimum, np.asarray(np.minimum(least, 0), np.float32)),
        _bound("--max", defaults[1] if maximum is None else maximum, np.asarray(np.maximum(greatest, 0), np.float32)),
    )


def _bound(flag: str, text: str, from_data: Floats) -> Floats:
    if text.lower() == _FROM_DATA:
        return from_data
    if text.lower().endswith(".npy"):
        values = _load(Path(text)).ravel()
    else:
        try:
            values = floats(flag, [float(part) for part in text.split(",")])
        except ValueError:
            advice = f'Give a number, comma-separated numbers, an .npy file, or "{_FROM_DATA}".'
            raise InputError(f'{flag} is "{text}". {advice}') from None
    if values.size not in (1, from_data.size):
        wanted = f"one, or one for each of the {from_data.size} channels" if from_data.ndim else "one, or add --axis"
        raise InputError(f"{flag} has {values.size} values. Give {wanted}.")
    if not np.isfinite(values).all():
        raise InputError(f"{flag} has a value that is not finite in float32. Give finite numbers.")
    return np.resize(values, from_data.shape)


def _check_ranges(lows: Floats, highs: Floats, nudged: NudgedRange, axis: int | None) -> None:
    """Refuse what the kernels would turn into NaN or a constant. A channel of zeros may have the range [0, 0]."""
    all_zero = (lows == 0) & (highs == 0) & (axis is not None)
    usable = (nudged.step > 0) & np.isfinite(nudged.step) & np.isfinite(nudged.zero_point)
    for fine, complaint in (
        (lows < highs, "--min must be less than --max"),
        (usable, "--min and --max must be neither too close nor too far apart for float32"),
    ):
        if not np.all(fine | all_zero):
            first = int(np.argmin(fine | all_zero))
            where = "" if axis is None else f" in channel {first}"
            raise InputError(f"{complaint}, but they are {lows.flat[first]!s} and {highs.flat[first]!s}{where}.")
