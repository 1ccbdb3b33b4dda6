"""How many searches to run at once, so that servers stay full and no more."""

import math
from collections.abc import Callable

from vps.evaluation.runner import Load, Runner
from vps.evaluation.unfinished import Calls
from vps.search import Agent
from vps.search.episode import Event, GridStarted, Step, Tile


def runner_for(agent: Agent) -> Runner:
    if agent.main.in_process:
        # These count questions. More would only share the same processor, and inflate latencies.
        return Runner(min(agent.main.concurrency, max(2, agent.main.concurrency // 8)))
    # A queue, so that a freed place is taken at once. Grids come in bursts, and need a longer one.
    if agent.has_readers:
        return Runner(2 * max(agent.main.concurrency, agent.reader.concurrency))
    return Runner(math.ceil(1.25 * agent.main.concurrency))


def follower(
    agent: Agent, runner: Runner, load: Load, calls: Calls | None
) -> Callable[[Event], None]:
    """Keeps `load` at the number of requests that a search is waiting for, and saves its calls."""
    tiles = 0

    def follow(event: Event) -> None:
        nonlocal tiles
        if calls:
            calls.note(event)
        match event:
            case GridStarted():
                tiles += len(event.views)
            case Tile():
                tiles = max(0, tiles - 1)
            case Step() if any(not (tile.record or tile.error) for tile in event.tiles):
                tiles = 0  # the grid was cut short
            case _:
                return
        if not agent.main.in_process:
            load.requests = max(1, tiles)
            runner.look_again()

    return follow
