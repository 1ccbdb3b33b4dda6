"""Where a photo was taken, from its EXIF. It is read here, and no model is sent it."""

import struct
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyvips
from PIL import ExifTags, Image

from vps.images import decoders
from vps.images.formats import identify
from vps.images.pixels import field

GPS = ExifTags.GPS


class Position(NamedTuple):
    latitude: float  # degrees north
    longitude: float  # degrees east
    altitude: float | None  # metres above sea level


def camera_position(path: Path) -> Position | None:
    """None where the file has no position, or a damaged one."""
    damage = OSError, SyntaxError, ValueError, TypeError, KeyError, ZeroDivisionError, struct.error
    with suppress(pyvips.Error, *damage):
        tags = _gps_tags(path)
        latitude = _degrees(tags[GPS.GPSLatitude], tags[GPS.GPSLatitudeRef] in ("S", "s"))
        longitude = _degrees(tags[GPS.GPSLongitude], tags[GPS.GPSLongitudeRef] in ("W", "w"))
        altitude = float(tags.get(GPS.GPSAltitude, "nan"))
        altitude *= -1 if tags.get(GPS.GPSAltitudeRef) in (1, b"\x01") else 1
        # A camera without a fix writes zeros.
        if abs(latitude) <= 90 and abs(longitude) <= 180 and (latitude or longitude):
            return Position(latitude, longitude, round(altitude, 2) if abs(altitude) >= 0 else None)
    return None


def _gps_tags(path: Path) -> dict[int, Any]:
    kind, exif = identify(path, path.name), Image.Exif()
    if kind == "tif":
        with decoders.open_with_pillow(path, "TIFF") as tiff:
            return dict(tiff.getexif().get_ifd(ExifTags.IFD.GPSInfo))
    if kind == "heic":
        exif.load(decoders.open_heic(path).info.get("exif") or b"")
    elif loader := {"jpg": "jpeg", "png": "png", "webp": "webp", "avif": "heif"}.get(kind):
        exif.load(field(decoders.load_with_vips(path, loader, fail_on="none"), "exif-data") or b"")
    return exif.get_ifd(ExifTags.IFD.GPSInfo)


def _degrees(parts: Any, negative: bool) -> float:
    degrees = sum(float(part) / 60**place for place, part in enumerate(parts))
    return round(-degrees if negative else degrees, 7)
