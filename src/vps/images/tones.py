"""Turns whatever a file holds into the opaque 8-bit sRGB that a good viewer would show."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyvips
from numpy.typing import NDArray

from vps.images.pixels import Pixels, field, from_array, strips, to_array

_SAMPLES = 1_000_000
_NO_DATA = (-9999, -32767, -32768, -99999)  # what maps put where nothing was measured
_BACKGROUNDS = (255, 0, 128, 192, 64)  # greys, the preferred first


class Tones(NamedTuple):
    """Chosen once for a page, so that all its views match."""

    black: float = 0
    white: float = 255
    opaque: float = 255
    background: int = 255

    def apply(self, image: pyvips.Image) -> pyvips.Image:
        """One or three 8-bit bands, still in the colour space of the image's profile."""
        colour, alpha = _split(image)
        if colour.format != "uchar":
            scale = 255 / (self.white - self.black)
            if colour.format == "float":
                colour = (colour == colour).ifthenelse(colour, self.black)  # NaN is not itself
            colour = colour.linear(scale, 0.5 - self.black * scale, uchar=True)
        if alpha is not None:
            colour = self.opacity(alpha).ifthenelse(colour, self.background, blend=True)
        return colour

    def opacity(self, alpha: pyvips.Image) -> pyvips.Image:
        return (
            alpha if alpha.format == "uchar" else alpha.linear(255 / self.opaque, 0.5, uchar=True)
        )


def choose_tones(header: pyvips.Image, load: Callable[[], pyvips.Image]) -> Tones:
    """Reads the whole image if it has deep or transparent pixels, and none of it otherwise."""
    colour, alpha = _split(header)
    tones = Tones() if colour.format == "uchar" else Tones(*_measure_range(*_split(load())))
    if alpha is None:
        return tones
    colour, alpha = _split(load())
    shown = tones.apply(colour).bandjoin(tones.opacity(alpha))
    return tones._replace(background=_choose_background(shown))


def _split(image: pyvips.Image) -> tuple[pyvips.Image, pyvips.Image | None]:
    """Grey or RGB, and alpha. Further bands, such as a satellite's, are left out."""
    if image.interpretation == "cmyk":
        image = image.icc_transform("srgb", embedded=True, input_profile="cmyk", depth=8)
    elif image.interpretation in ("lab", "labs", "labq", "xyz"):
        image = image.colourspace("srgb")
    count = 1 if image.bands < 3 else 3
    if image.bands == count:
        return image, None
    return image[:count], image[count] if image.bands == count + 1 else None


def _measure_range(colour: pyvips.Image, alpha: pyvips.Image | None) -> tuple[float, float, float]:
    """The values that stand for black, white and opaque."""
    bands, step = colour.bands, max(1, colour.width * colour.height * colour.bands // _SAMPLES)
    while step > 1 and np.gcd(step, colour.width * bands) > 1:  # or some columns are never seen
        step += 1
    samples, extremes, most_opaque, saturated = [], [], 0.0, False
    for strip in strips(colour if alpha is None else colour.bandjoin(alpha)):
        values = strip[..., :bands]
        if alpha is not None:
            most_opaque = max(most_opaque, float(strip[..., -1].max()))
            values = values[strip[..., -1] > 0]
        measured = _measured(values.ravel())
        saturated |= values.dtype == np.uint16 and measured.size < values.size
        if measured.size:
            samples.append(measured[::step].astype(np.float64))
            extremes += [float(measured.min()), float(measured.max())]
    opaque = most_opaque or 1  # deep alpha comes in any range: 1, 255, 4095 or 65535
    if not samples or (saturated and max(extremes) == min(extremes)):
        return 0, 65535, opaque
    return *_stretch(np.concatenate(samples), min(extremes), max(extremes), bands == 3), opaque


def _measured(values: NDArray[Any]) -> NDArray[Any]:
    """Leaves out the marks for missing data, which would squeeze the rest into one shade."""
    if values.dtype.kind == "u":
        keep = values != np.iinfo(values.dtype).max
    else:
        keep = (np.abs(values) < 1e30) & ~np.isin(values, _NO_DATA)
    return values if keep.all() else values[keep]


def _stretch(
    samples: NDArray[np.float64], least: float, most: float, colour: bool
) -> tuple[float, float]:
    low, high = map(float, np.percentile(samples, [0.5, 99.5]))
    if low == high:  # sparse marks on an even ground
        low, high = least, most
    for full in (1, 255, 65535):  # data that fills a usual range is shown as it is
        fits = least >= -0.05 * full and most <= 1.05 * full
        if fits and high - (0 if colour else low) >= full / 4:
            return 0, full
    # Highlights keep their detail, but a few hot pixels do not darken the rest.
    low, high = max(least, low - (high - low) / 2), min(most, high + (high - low) / 2)
    if low == high:
        return (0, 2 * high) if high > 0 else (low, low + 1)
    return min(low, 0) if colour else low, high  # a shifted zero would change the hues


def _choose_background(image: pyvips.Image) -> int:
    """The grey that hides the least of what borders on transparency."""
    counts = np.zeros(256, np.int64)
    for strip in strips(image):
        alpha = strip[..., -1]
        if alpha.min() == 255:
            continue
        clear, edge = alpha < 128, alpha < 255
        edge[1:] |= clear[:-1]
        edge[:-1] |= clear[1:]
        edge[:, 1:] |= clear[:, :-1]
        edge[:, :-1] |= clear[:, 1:]
        shades = strip[edge & (alpha >= 32)][:, :-1].mean(axis=1)
        counts += np.bincount(shades.astype(np.uint8), minlength=256)
    distances = np.abs(np.arange(256) - np.array(_BACKGROUNDS)[:, None])
    hidden = np.clip(1 - distances / 56, 0, 1) @ counts
    return _BACKGROUNDS[int(hidden.argmin())]


def profile_of(image: pyvips.Image) -> bytes | None:
    """The colour profile that is still to be applied after `Tones.apply`, if any."""
    profile: bytes | None = field(image, "icc-profile-data")
    if not profile or image.interpretation in ("cmyk", "lab", "labs", "labq", "xyz"):
        return None
    return profile if _changes_colours(profile, 1 if image.bands < 3 else 3) else None


@lru_cache(maxsize=16)
def _changes_colours(profile: bytes, bands: int) -> bool:
    """Most profiles are sRGB under some name, and converting would only cost time."""
    steps = np.meshgrid(*[np.arange(0, 256, 51, dtype=np.uint8)] * bands)
    probe: Pixels = np.stack(steps, axis=-1).reshape(1, -1, bands)
    try:
        shown = to_array(to_srgb(from_array(probe), profile))
    except pyvips.Error:
        return False  # viewers ignore a profile that is broken or made for other pixels
    return bool(np.abs(shown.astype(int) - probe).max() > 3)


def to_srgb(image: pyvips.Image, profile: bytes | None) -> pyvips.Image:
    if profile:
        image = image.copy(interpretation="b-w" if image.bands == 1 else "srgb")
        image.set_type(pyvips.GValue.blob_type, "icc-profile-data", profile)
        return image.icc_transform("srgb", embedded=True)
    return image.bandjoin([image, image]) if image.bands == 1 else image
