"""Open any picture once, then cut overviews, tiles and crops from it in bounded memory."""

from vps.images.inputs import ImageInput
from vps.images.picture import Picture, open_picture
from vps.images.records import Region, Source, View

__all__ = ["ImageInput", "Picture", "Region", "Source", "View", "open_picture"]
