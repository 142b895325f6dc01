"""The stored values of an image with more than 8 bits a channel, which Pillow would narrow or rescale."""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageFile

from fqtool.core.base.errors import InputError
from fqtool.core.data.stacks import Array

_WIDE_CHANNELS = re.compile(r"(\w+);16([BLN])")  # Pillow's raw mode: the channels and the byte order.
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_PLANAR_CONFIGURATION, _SEPARATE_PLANES = 284, 2
_LUMA = np.array([0.299, 0.587, 0.114])  # ITU-R BT.601, as Pillow has it.


def is_deep(image: ImageFile.ImageFile) -> bool:
    """For an image that is not loaded yet."""
    return image.mode[0] in "IF" or _wide_channels(image) is not None or _netpbm_maximum(image) > 255


def stored_values(
    path: Path, file: BinaryIO, image: ImageFile.ImageFile, loaded: Callable[[Image.Image], Image.Image]
) -> Array:
    """As (height, width, channels). `image` was just opened from `file`, and `loaded` decodes such an image."""
    if image.mode[0] in "IF":
        maximum = _netpbm_maximum(image)
        grey = np.asarray(loaded(image))[..., None]
        return np.round(grey * (maximum / 0xFFFF)) if maximum else grey
    wide = _wide_channels(image)
    is_planar = getattr(image, "tag_v2", {}).get(_PLANAR_CONFIGURATION) == _SEPARATE_PLANES
    if wide is None or wide[1] not in ("RGB", "RGBA", "RGBX") or is_planar:
        raise InputError(
            f"{path} has 16-bit channels in a layout that can be read only to 8 bits, so its stored values cannot be "
            "scaled. Save it as a grey, RGB or RGBA PNG, or save the samples with np.save."
        )
    high = np.asarray(loaded(image)).astype(np.uint16)
    # Pillow keeps the high byte of colour. Told the other byte order, it keeps the low one.
    again = Image.open(file, formats=[str(image.format)])
    swapped = f"{wide[1]};16{_OTHER_ORDER[wide[2]]}"
    again.tile = [ImageFile._Tile(*tile[:3], (swapped, *_arguments(tile)[1:])) for tile in again.tile]
    return np.asarray(high << 8 | np.asarray(loaded(again)))


def with_channels(values: Array, channels: int) -> Array:
    """As grey, RGB or RGBA."""
    colour, alpha = values[..., :3], values[..., 3:]
    if channels == 1:
        return colour if colour.shape[-1] == 1 else (colour @ _LUMA)[..., None]
    colour = np.broadcast_to(colour, (*values.shape[:2], 3))
    return colour if channels == 3 else np.dstack([colour, alpha if alpha.size else np.full(values.shape[:2], 0xFFFF)])


def _wide_channels(image: ImageFile.ImageFile) -> re.Match[str] | None:
    return _WIDE_CHANNELS.fullmatch(str(_arguments(image.tile[0])[0])) if image.tile else None


def _netpbm_maximum(image: ImageFile.ImageFile) -> int:
    """The maximum in the header of a PGM or PPM whose values Pillow rescales, else 0."""
    is_rescaled = image.format == "PPM" and image.tile[0][0] != "raw" and image.mode != "1"
    return int(_arguments(image.tile[0])[-1]) if is_rescaled else 0


def _arguments(tile: Any) -> tuple[Any, ...]:
    """Those of a tile's decoder, of which the first is the raw mode."""
    return tile[3] if isinstance(tile[3], tuple) else (tile[3],)
