"""Finds the same picture under another name, in another format or at another size."""

from vps.supervision.copies.gallery import NEAR, Gallery
from vps.supervision.copies.hamming import close_pairs

__all__ = ["NEAR", "Gallery", "close_pairs"]
