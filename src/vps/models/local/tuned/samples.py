"""Pictures to calibrate on, drawn here so that every installation builds the same model."""

import string

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from vps.images.pixels import Pixels


def sample_tile(seed: int, side: int) -> Pixels:
    """Shapes of all sizes that hide one another, with shading and grain: a photo's statistics."""
    random = np.random.default_rng(seed)
    saturation = random.uniform(0.1, 0.7)

    def colour() -> tuple[int, ...]:
        mixed = (1 - saturation) * random.uniform(0, 255) + saturation * random.uniform(0, 255, 3)
        return tuple(int(channel) for channel in mixed)

    image = Image.new("RGB", (side, side), colour())
    draw = ImageDraw.Draw(image)
    for rank in range(1, (20, 150, 1500)[seed % 3]):
        centre, radius = random.uniform(0, side, 2), side * 0.4 * rank**-0.6
        corners = centre + random.normal(0, radius, (4, 2))
        box = [*corners.min(0), *corners.max(0)]
        match random.integers(6):
            case 0:
                draw.ellipse(box, colour())
            case 1:
                draw.rectangle(box, colour())
            case 2:
                draw.line(corners.ravel().tolist(), colour(), int(random.integers(1, 4)))
            case 3:
                word = "".join(random.choice(list(string.ascii_letters + string.digits), 6))
                draw.text(tuple(centre), word, colour(), font_size=10 + radius)
            case _:
                draw.polygon(corners.ravel().tolist(), colour())
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur((0, 0.7, 1.2, 4)[seed % 4])), float)
    for cells in (4, 16, 64, side) if seed % 5 else ():
        noise = Image.fromarray(random.normal(0, 60 / cells**0.5, (cells, cells)).astype("f"))
        pixels += np.asarray(noise.resize((side, side)))[..., None]
    return pixels.clip(0, 255).astype(np.uint8)
