"""A reward of the recipe's own, named in grpo.toml."""

from vps import Episode
from vps.tasks import Task


def names_an_option(episode: Episode, task: Task) -> float:
    """A label that is not among the options was misread, or belongs to another vehicle."""
    return float(episode.outcome.choice is not None)
