"""Finding every instance of a thing in many files: the run, its folder and its outputs."""

from vps.finding.records import Findings, Found, Unread
from vps.finding.running import estimate_finding, find_all

__all__ = ["Findings", "Found", "Unread", "estimate_finding", "find_all"]
