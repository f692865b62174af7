"""Images as input tensors."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from armconv.errors import InputError
from armconv.graph import UNKNOWN, Array, Dim, TensorType
from armconv.graph.shapes import differ

if TYPE_CHECKING:
    from PIL.Image import Image

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_MODES: dict[Dim, str] = {1: "L", 3: "RGB", 4: "RGBA"}
_LAYOUTS = ("NCHW", "NHWC", "CHW", "HWC", "HW")


@dataclass(frozen=True)
class ImageOptions:
    """A pixel of 0 to 255 becomes (pixel - mean) / std. Both have one value, or one per channel of the model."""

    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    bgr: bool = False


def read_image(path: Path, type: TensorType, options: ImageOptions, note: Callable[[str], None]) -> Array:
    """The image in the size, channels and layout of `type`."""
    layout = _layout(type)
    sizes = dict(zip(layout, type.shape, strict=True))
    image = _open(path)
    mode = _MODES[sizes.get("C", 1)]
    if mode != "RGBA" and image.getchannel("A").getextrema() != (255, 255):
        note("its transparency is ignored")
    width, height = (
        own if (size := sizes[axis]) is UNKNOWN else size for axis, own in zip("WH", image.size, strict=True)
    )
    if (width, height) != image.size:
        note(f"resized from {image.width}x{image.height} to {width}x{height}")
    pixels = _resized(image.convert(mode), width, height)
    if options.bgr and mode != "L":
        pixels = pixels[..., [2, 1, 0, 3][: len(mode)]]
    values = _normalized(pixels, type, options, note)
    present = [axis for axis in "NHWC" if axis in layout]
    values = values.reshape([dict(zip("NHWC", (1, *values.shape), strict=True))[axis] for axis in present])
    return values.transpose([present.index(axis) for axis in layout])


def _layout(type: TensorType) -> str:
    layouts = [layout for layout in _LAYOUTS if _suits(layout, type)]
    if len(layouts) != 1:
        raise InputError(f"the input is {type}, which does not say how one image should fill it; give an .npy file")
    return layouts[0]


def _suits(layout: str, type: TensorType) -> bool:
    if type.dims is None or len(layout) != len(type.dims):
        return False
    sizes = dict(zip(layout, type.dims, strict=True))
    is_plane = not {sizes["H"], sizes["W"]} & {0, 1}
    return is_plane and sizes.get("C", 1) in _MODES and not differ(sizes.get("N", 1), 1)


def _open(path: Path) -> "Image":
    """Upright, as 8-bit RGBA."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        with Image.open(path, formats=_FORMATS) as stored:
            image = ImageOps.exif_transpose(stored)
    except UnidentifiedImageError:
        kinds = ".npy, .npz, .pb, raw (.bin), text (.txt) or an image"
        raise InputError(f"it is not a kind of file that holds a tensor: {kinds}") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"the image cannot be decoded ({error})") from error
    if image.mode == "F":
        raise InputError("the image holds floating-point pixels; save it as .npy")
    if image.mode.startswith("I"):  # Pillow would clip 16 bits, not scale them.
        image = Image.fromarray(np.rint(np.asarray(image) / 257).clip(0, 255).astype(np.uint8))
    return image.convert("RGBA")


def _resized(image: "Image", width: int, height: int) -> Array:
    from PIL.Image import Resampling

    return np.asarray(image.resize((width, height), Resampling.BILINEAR)).reshape(height, width, -1)


def _normalized(pixels: Array, type: TensorType, options: ImageOptions, note: Callable[[str], None]) -> Array:
    if not (options.mean or options.std):
        if not type.quant:
            return pixels
        if type.dtype.itemsize == 1:
            low = np.iinfo(type.dtype).min
            note(f"its pixels span the input's integers, {low} to {low + 255}; give --mean or --std for real values")
            return (pixels.astype(np.int16) + low).astype(type.dtype)
    for name, values in (("mean", options.mean), ("std", options.std)):
        if len(values) not in (0, 1, pixels.shape[-1]):
            raise InputError(f"--{name} has {len(values)} values, but the input has {pixels.shape[-1]} channel(s)")
    if 0 in options.std:
        raise InputError("--std cannot be zero")
    return np.asarray((pixels - np.array(options.mean or 0, np.float32)) / np.array(options.std or 1, np.float32))
