"""Decode an image to the size, layout and channels of a model's input."""

import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from fqtool.core.base.errors import InputError
from fqtool.core.base.files import reading
from fqtool.core.data.fitting.shapes import describe, image_axes
from fqtool.core.data.formats.deep_images import is_deep, stored_values, with_channels
from fqtool.core.data.stacks import Request, Stack
from fqtool.core.graph.signatures import InputSpec

MAX_PIXELS = 150_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")  # Some of Pillow's others run outside programs.
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_FILTER = Image.Resampling.BILINEAR

# Pillow warns of odd EXIF and large images. Images decode on several threads, where catch_warnings is unsafe.
warnings.filterwarnings("ignore", module=r"PIL\.(Image|\w+ImagePlugin)$")


def read_image(path: Path, spec: InputSpec, request: Request) -> Stack:
    axes = image_axes(spec)
    if axes is None:
        raise InputError(
            f'{path} is an image, but input "{spec.name}" takes {describe(spec)}, which has no height, width and '
            "1, 3 or 4 channels. Prepare the samples yourself, and save them with np.save."
        )
    layers = _decode(path, 1 if axes.channels is None else spec.shape[axes.channels], request)
    image = layers[0]
    width = image.width if spec.dynamic[axes.width] else spec.shape[axes.width]
    height = image.height if spec.dynamic[axes.height] else spec.shape[axes.height]
    if not 0 < width * height <= MAX_PIXELS:
        raise InputError(f'input "{spec.name}" takes {describe(spec)}, which no image fits. Check the model.')
    if image.size != (width, height):
        if request.options.resize is None:
            request.note(f'Images were stretched to fit input "{spec.name}". --resize has other ways.')
        layers = [_resized(layer, (width, height), request.options.resize) for layer in layers]
    pixels = np.dstack([np.asarray(layer) for layer in layers])
    if axes.channels is None or axes.channels < axes.height:
        pixels = pixels.transpose(2, 0, 1)
    return replace(Stack.of(pixels[None] if len(spec.shape) == 4 else pixels), pixels=True)


def _decode(path: Path, channels: int, request: Request) -> list[Image.Image]:
    """One 8-bit image or, where the options scale a deep one's stored values, a float image for each channel."""
    too_large = f"{path} has more than the limit of {MAX_PIXELS:,} pixels. Scale it down."
    with reading(path) as file:
        try:
            opened = Image.open(file, formats=_FORMATS)
            if opened.width * opened.height > MAX_PIXELS:
                raise InputError(too_large)
            deep = is_deep(opened)
            if deep and request.options.normalises:
                values = with_channels(stored_values(path, file, opened, _upright), channels).astype(np.float32)
                _note_depth(request)
                return [Image.fromarray(values[..., channel]) for channel in range(channels)]
            if deep:
                advice = "To scale the stored values instead, give --scale, such as 1/4095 for 12 bits."
                request.note(f"16-bit images were reduced to their high 8 bits. {advice}", warning=True)
            return [_converted(path, _upright(opened), _MODES[channels])]
        except InputError:
            raise
        except Image.DecompressionBombError:
            raise InputError(too_large) from None
        except UnidentifiedImageError:
            raise InputError(f"{path} is not an image that fqtool reads. Remove it, or save it as PNG.") from None
        except Exception as error:  # Pillow's decoders report damage with errors of every kind.
            raise InputError(f"{path} is damaged or cut off ({error}). Remove it or copy it again.") from None


def _note_depth(request: Request) -> None:
    options = request.options
    gain = np.abs(np.array(options.scale or 1, float)).max() / np.abs(np.array(options.std or 1, float)).min()
    suits_8_bits = 1 / 256 <= gain < 1
    advice = " The options look meant for 0 to 255: for 16 bits, divide --scale by 257." * bool(suits_8_bits)
    request.note(f"Images of more than 8 bits keep their stored values.{advice}", warning=bool(suits_8_bits))


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    with suppress(Exception):  # Cameras write broken EXIF. Pillow rotates the pixels before it fails to rewrite that.
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _converted(path: Path, image: Image.Image, mode: str) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these at 255.
        deep = np.asarray(image)
        if image.mode == "F" or deep.min() < 0 or deep.max() > 0xFFFF:
            raise InputError(f"{path} has signed or 32-bit pixels, whose range is unknown. Give --scale, or --scale 1.")
        image = Image.fromarray((deep >> 8).astype(np.uint8))
    return image if image.mode == mode else image.convert(mode)


def _resized(image: Image.Image, size: tuple[int, int], how: str | None) -> Image.Image:
    if how == "center-crop":
        return ImageOps.fit(image, size, _FILTER)
    if how == "letterbox":
        factor = min(size[0] / image.width, size[1] / image.height)
        inner = (max(1, round(image.width * factor)), max(1, round(image.height * factor)))
        canvas = Image.new(image.mode, size)
        canvas.paste(image.resize(inner, _FILTER), ((size[0] - inner[0]) // 2, (size[1] - inner[1]) // 2))
        return canvas
    return image.resize(size, _FILTER)
