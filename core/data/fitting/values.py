"""Cast values to their input's dtype, and refuse those that it cannot represent."""

import numpy as np

from fqtool.core.base.errors import InputError
from fqtool.core.data.stacks import Array
from fqtool.core.graph.signatures import InputSpec


def convert(value: Array, spec: InputSpec, origin: str) -> Array:
    """`value` as a C-contiguous array of the input's type."""
    given, wanted = value.dtype.kind, spec.dtype.kind
    if (given in "SUO") != (wanted in "SUO") or given not in "biufcSUO" or (given == "c" and wanted != "c"):
        found = "text" if given in "SUO" else f"{value.dtype.name} values"
        takes = "text" if wanted in "SUO" else spec.dtype.name
        raise InputError(f'{origin} holds {found}, but input "{spec.name}" takes {takes}. Save it as {takes}.')
    if wanted in "SUO":
        return encoded(value, origin)
    with np.errstate(all="ignore"):
        result = value.astype(spec.dtype, order="C", copy=False)
        faults = ~np.isfinite(result) if wanted in "fc" else result != value
    if faults.any():
        position = tuple(map(int, np.argwhere(faults)[0]))
        fault = value[position]
        if not np.isfinite(fault):
            raise InputError(
                f'{origin} has {"NaN" if np.isnan(fault) else "infinity"} at {list(position)} of input "{spec.name}". '
                "Remove that sample or fill in the value."
            )
        raise InputError(
            f'{origin} has {fault} at {list(position)}, which input "{spec.name}" cannot hold as {spec.dtype.name}. '
            "Check that this is the data for that input."
        )
    return result


def encoded(value: Array, origin: str) -> Array:
    if value.dtype.kind == "U" and np.frombuffer(value.tobytes(), f"{value.dtype.str[0]}u4").max(initial=0) > 0x10FFFF:
        raise InputError(f"{origin} holds damaged text. Save it again.")
    items = [item if isinstance(item, bytes) else item.encode(errors="replace") for item in value.ravel().tolist()]
    return np.array(items, dtype=np.bytes_).reshape(value.shape)
