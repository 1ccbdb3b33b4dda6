import asyncio

import pytest

from vps.evaluation.runner import MEMORY, Runner


@pytest.mark.parametrize(
    ("requests", "memory", "most"), [(1, 0, 12), (4, 0, 3), (100, 0, 1), (1, MEMORY // 8, 8)]
)
async def test_jobs_are_admitted_by_requests_and_by_memory(requests, memory, most):
    runner, running, counts = Runner(requests=12), set(), []

    async def work(job, load):
        load.requests, load.memory = requests, memory
        runner.look_again()
        running.add(job)
        counts.append(len(running))
        await asyncio.sleep(0.3 if job < most > 1 else 0.005)
        running.remove(job)

    await runner.run(range(20), work)
    assert (max(counts), len(counts)) == (most, 20)


async def test_a_bug_in_one_job_cancels_the_rest_and_is_raised():
    ended = []

    async def work(job, load):
        try:
            await asyncio.sleep(60 if job < 2 else 0)
            raise ZeroDivisionError
        finally:
            ended.append(job)

    with pytest.raises(ZeroDivisionError):
        await Runner(requests=3).run(range(100), work)
    assert sorted(ended) == [0, 1, 2]
