"""Raw .bin samples: the bytes of the input tensor, as a device dumps them."""

import math
from functools import partial
from pathlib import Path

from fqtool.core.base.errors import InputError
from fqtool.core.base.files import reading
from fqtool.core.data.fitting.shapes import describe
from fqtool.core.data.formats.npy import stored_stack
from fqtool.core.data.stacks import Request, Stack
from fqtool.core.graph.signatures import InputSpec


def read_raw(path: Path, spec: InputSpec, request: Request) -> Stack:
    """One sample or several in a row; only one where its length is dynamic."""
    with reading(path) as file:
        size = file.seek(0, 2)
    batched = len(spec.shape) > 1
    shape = list(spec.shape[batched:])
    free = [axis for axis, dynamic in enumerate(spec.dynamic[batched:]) if dynamic]
    if spec.dtype.kind not in "biufc" or len(free) > 1:
        raise InputError(
            f'{path} is raw bytes, which cannot say the shape of input "{spec.name}", {describe(spec)}. '
            "Save the samples with np.save."
        )
    values = max(1, math.prod(length for axis, length in enumerate(shape) if axis not in free))
    count, surplus = divmod(size, values * spec.dtype.itemsize)
    if surplus or not count:
        advice = "Check that it is whole and has no header."
        if size and not size % values:
            advice = "Its values may be narrower: load them with np.fromfile(file, dtype) and save them with np.save."
        raise InputError(
            f'{path} has {size} bytes, but input "{spec.name}" takes {describe(spec)} of {spec.dtype.name}, '
            f"a multiple of {values * spec.dtype.itemsize} bytes. {advice}"
        )
    if free:
        shape[free[0]], count = count, 1
    request.note(f'Raw files were read as little-endian {spec.dtype.name}, the type of input "{spec.name}".')
    dtype = spec.dtype.newbyteorder("<") if spec.dtype.kind != "b" else spec.dtype
    return stored_stack(str(path), partial(reading, path), 0, (count, *shape), dtype)
