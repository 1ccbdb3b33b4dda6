"""Running tasks, judging answers and comparing runs."""

from vps.evaluation.answering import Progress
from vps.evaluation.comparing import Comparison, compare
from vps.evaluation.contrasts import Matrix
from vps.evaluation.evaluating import batch, estimate_run, evaluate
from vps.evaluation.folder import RunFolder
from vps.evaluation.lines import Line
from vps.evaluation.merging import merge
from vps.evaluation.scoring import score
from vps.evaluation.summary import Summary
from vps.evaluation.sweeping import matrix

__all__ = [
    "Comparison",
    "Line",
    "Matrix",
    "Progress",
    "RunFolder",
    "Summary",
    "batch",
    "compare",
    "estimate_run",
    "evaluate",
    "matrix",
    "merge",
    "score",
]
