"""Scale stored values as the flags or the model's metadata say, and tell the user which it was."""

from collections.abc import Callable, Mapping

import numpy as np

from fqtool.core.base.errors import InputError
from fqtool.core.data.fitting.shapes import image_axes
from fqtool.core.data.stacks import Array, Request, Stack
from fqtool.core.graph.signatures import InputSpec
from fqtool.core.graph.tflite_metadata import stated_normalisation

Transform = Callable[[Array], Array]


def normaliser(
    stack: Stack, entry: int, position: int, request: Request, metadata: Mapping[str, bytes]
) -> Transform | None:
    """The preprocessing for each sample of this stack, applied after reshaping it to the input's shape."""
    options, inputs = request.options, request.entries[entry].inputs
    spec = inputs[position]
    is_float, is_image = spec.dtype.kind == "f", _is_image(spec)
    pixels = stack.pixels or (stack.dtype == np.uint8 and is_float and is_image)
    # In a model with an image among its inputs, the flags are meant for that one.
    flagged = pixels or (is_float and (is_image or not any(map(_is_image, inputs))))
    if not flagged or stack.dtype.kind not in "fiu":
        return None
    if options.normalises:
        terms, source = [options.scale or 1, options.mean or 0, options.std or 1], "as the options say"
    elif pixels and is_float and (stated := stated_normalisation(metadata, entry, position)):
        terms, source = [1, *stated], "as the model's metadata says"
    else:
        terms, source = [1, 0, 1], ""
    scale, mean, std = (_per_channel(term, spec, source) for term in terms)
    if source:
        request.note(f'Input "{spec.name}" gets {_formula(scale, mean, std)} for each stored value x, {source}.')
    elif pixels and is_float:
        request.note(
            f'Input "{spec.name}" gets pixels from 0 to 255, since the model states no normalisation. '
            "For 0 to 1 give --scale 1/255; for -1 to 1, --mean 127.5 --std 127.5; to confirm 0 to 255, --scale 1.",
            warning=stack.pixels,
        )
    order = _bgr_order(spec) if options.bgr else None

    def transform(value: Array) -> Array:
        if order is not None:
            value = value.take(order, _channel_axis(spec))
        if not source:
            return value
        with np.errstate(all="ignore"):  # In float64, so that --scale 1/255 gives exactly what x / 255 does.
            return np.asarray((value.astype(np.float64) * scale - mean) / std)

    return transform


def _is_image(spec: InputSpec) -> bool:
    return (axes := image_axes(spec)) is not None and axes.channels is not None


def _channel_axis(spec: InputSpec) -> int:
    axes = image_axes(spec)
    return axes.channels if axes and axes.channels is not None else len(spec.shape) - 1


def _per_channel(term: object, spec: InputSpec, source: str) -> Array:
    values = np.array(term, np.float64).ravel()
    if values.size == 1:
        return values.reshape(())
    axis = _channel_axis(spec)
    channels = spec.shape[axis] if spec.shape else 1
    if values.size != channels or spec.dynamic[axis]:
        raise InputError(
            f'cannot normalise input "{spec.name}" by {_shown(values)} {source}: it has {channels} channel(s). '
            "Give --scale, --mean and --std one number each, or one for each channel, with a point for decimals."
        )
    return values.reshape(-1, *[1] * (len(spec.shape) - 1 - axis))


def _bgr_order(spec: InputSpec) -> list[int]:
    if not _is_image(spec) or (channels := spec.shape[_channel_axis(spec)]) < 3:
        raise InputError(f'--bgr needs colour channels, and input "{spec.name}" has shape {spec.shape}. Leave it out.')
    return [2, 1, 0, 3][:channels]


def _formula(scale: Array, mean: Array, std: Array) -> str:
    text = "x" if (scale == 1).all() else f"x * {_shown(scale)}"
    text += f" - {_shown(mean)}" if mean.any() else ""
    if (std == 1).all():
        return text
    return f"({text}) / {_shown(std)}" if mean.any() else f"{text} / {_shown(std)}"


def _shown(values: Array) -> str:
    text = ", ".join(f"{value:g}" for value in values.flat)
    return text if values.size == 1 else f"[{text}]"
