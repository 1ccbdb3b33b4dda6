"""How a picture, a part of it and a rendering of that part are named. None holds pixels."""

from pydantic import BaseModel, ConfigDict, Field

from vps.geometry import Box, Size


class Source(BaseModel):
    """An image or a document."""

    model_config = ConfigDict(frozen=True)

    id: str  # from `sha256` and `dpi`; short because every region repeats it
    sha256: str
    name: str
    path: str | None  # absolute; None for bytes, arrays, downloads and what is not UTF-8
    pages: dict[int, Size]  # upright sizes of the chosen pages, numbered from 1
    dpi: int | None = None  # what a pixel means, for pages drawn from vectors
    animated: bool = Field(default=False, exclude_if=lambda value: not value)  # frame 1 is shown

    def whole(self, page: int) -> "Region":
        return Region(source=self.id, page=page, box=self.pages[page].box)


class Region(BaseModel):
    """What a tool, a message or a piece of evidence points at."""

    model_config = ConfigDict(frozen=True)

    source: str
    page: int
    box: Box

    def at(self, box: Box) -> "Region":
        """Another box on the same page."""
        return Region(source=self.source, page=self.page, box=box)

    def share_in(self, other: "Region") -> float:
        same_page = (self.source, self.page) == (other.source, other.page)
        return self.box.share_in(other.box) if same_page else 0.0


class View(BaseModel):
    """A region as a model sees it: cut from the original pixels and scaled to exactly `size`."""

    model_config = ConfigDict(frozen=True)

    region: Region
    size: Size

    @property
    def shrink(self) -> float:
        """Original pixels for each pixel shown, along a side. Under 1 is an enlargement."""
        return float((self.region.box.area / self.size.area) ** 0.5)
