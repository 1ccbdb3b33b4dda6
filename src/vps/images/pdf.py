"""Draws any part of a PDF page from its vectors, at any scale."""

import re
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pypdfium2 as pdfium
import pypdfium2.raw as raw

from vps.errors import InputError
from vps.geometry import Box, Size
from vps.images import limits
from vps.images.pixels import Pixels
from vps.images.workers import checkpoint, stopping

_pdfium = threading.RLock()  # PDFium is not thread-safe, even across documents
_FLAGS = raw.FPDF_ANNOT | raw.FPDF_REVERSE_BYTE_ORDER


class Pdf:
    def __init__(self, path: Path, name: str, dpi: int) -> None:
        _check_end(path)
        self._loaded: tuple[int, pdfium.PdfPage] | None = None
        file = path.open("rb")
        with _pdfium:
            try:
                self._document = pdfium.PdfDocument(file, autoclose=True)
            except pdfium.PdfiumError as error:
                file.close()
                if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
                    raise InputError(f"{name} needs a password; save a copy without one.") from None
                raise
            self.close = weakref.finalize(self, _close, self._document)
            self._document.init_forms()  # or filled-in fields would be blank
            limits.check_pages(name, len(self._document))
            self.sizes = [
                Size(*(max(1, round(side * dpi / 72)) for side in self._document.get_page_size(i)))
                for i in range(len(self._document))
            ]

    @contextmanager
    def _page(self, number: int) -> Iterator[pdfium.PdfPage]:
        """The latest page stays loaded, so that its tiles share the parsing."""
        with _pdfium:
            checkpoint()
            if not self.close.alive:
                raise InputError("The PDF has been closed; open it again.")
            if self._loaded and self._loaded[0] != number:
                self._loaded[1].close()
                self._loaded = None
            self._loaded = self._loaded or (number, self._document[number - 1])
            yield self._loaded[1]

    def text(self, number: int) -> str:
        with self._page(number) as page:
            layer = page.get_textpage()
            try:
                return str(layer.get_text_bounded()).replace("\r\n", "\n")
            finally:
                layer.close()

    def draw(self, number: int, box: Box, size: Size) -> Pixels:
        across, down = size.width / box.width, size.height / box.height
        width, height = self.sizes[number - 1]
        # Where the whole page would lie, in the view's pixels.
        place = [
            round(n) for n in (-box.x1 * across, -box.y1 * down, width * across, height * down)
        ]
        pause = raw.IFSDK_PAUSE(version=1)
        pause.NeedToPauseNow = type(pause.NeedToPauseNow)(lambda _: stopping())
        with self._page(number) as page:
            bitmap = pdfium.PdfBitmap.new_native(*size, raw.FPDFBitmap_BGR, rev_byteorder=True)
            try:
                bitmap.fill_rect((255, 255, 255, 255), 0, 0, *size)
                status = raw.FPDF_RenderPageBitmap_Start(bitmap, page, *place, 0, _FLAGS, pause)
                while status == raw.FPDF_RENDER_TOBECONTINUED and not stopping():
                    status = raw.FPDF_RenderPage_Continue(page, pause)
                raw.FPDF_RenderPage_Close(page)
                checkpoint()
                if status != raw.FPDF_RENDER_DONE:
                    raise ValueError(f"page {number} cannot be drawn")
                if self._document.formenv:
                    raw.FPDF_FFLDraw(self._document.formenv, bitmap, page, *place, 0, _FLAGS)
                return np.array(bitmap.to_numpy())
            finally:
                bitmap.close()


def _close(document: pdfium.PdfDocument, wait: bool = False) -> None:
    """Callers may be on an event loop, which must not stand still while a page is drawn."""
    if _pdfium.acquire(blocking=wait):
        try:
            document.close()
        finally:
            _pdfium.release()
    else:
        threading.Thread(target=_close, args=(document, True), name="vps-pdf").start()


def _check_end(path: Path) -> None:
    """PDFium would open what is left of a cut-off file, and draw the rest blank."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - (1 << 20)))
        _, mark, rest = file.read().rpartition(b"%%EOF")
    if not mark or re.search(rb"\d \d+ obj", rest):
        raise ValueError("its end is missing")
