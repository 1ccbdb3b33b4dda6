"""Turns task files, public training sets and detection labels into tasks with boxes and a split."""

from vps.supervision.sources.importing import import_tasks

__all__ = ["import_tasks"]
