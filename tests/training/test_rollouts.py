"""Groups, rewards and variants, from a scripted policy on a stand-in for vLLM."""

import json
from contextlib import contextmanager
from functools import cache

import pytest
from standin import error, standin
from training_tools import nudged, picture, tiny
from vllm_standin import vllm

from vps.errors import InputError, Outage
from vps.geometry import Box
from vps.settings import load_settings
from vps.tasks import Task
from vps.training.policy import Policy, PolicyConfig
from vps.training.rollouts.collector import Collector
from vps.training.rollouts.config import RewardSettings, RolloutSettings

KIND = "qwen3_5_think"
GOLD = Box(8, 8, 40, 40)
NOTHING = {
    "evidence": "bare ground",
    "useful": False,
    "priority": 0,
    "candidate_answer": None,
    "bbox": None,
    "confidence": 0,
}


def calling(name, argument, value):
    body = f"<function={name}>\n<parameter={argument}>\n{value}\n</parameter>\n</function>"
    return f"<tool_call>\n{body}\n</tool_call>"


GRID, ZOOM = calling("grid_search", "n", 3), calling("zoom_in", "boxes", [[700, 700, 900, 900]])
RED = "Answer: red"


def script(*turns):
    """The main model's turns, of which the last repeats. Readers find nothing."""

    def say(seen):
        if not seen.tools:
            return json.dumps(NOTHING)
        done = sum(message["role"] == "assistant" for message in seen.messages)
        return f"Hm.\n</think>\n\n{turns[min(done, len(turns) - 1)]}"

    return say


@cache
def policy_of(**config):
    return nudged(
        Policy(PolicyConfig(model=str(tiny(KIND)), rank=2, precision="float32", **config))
    )


def task(id="t", **fields):
    known = {"question": f"Which colour is {id}?", "answer": "red", "boxes": [GOLD]}
    return Task(id=id, image=picture().source.path, **known | fields)


@pytest.fixture
def running(tmp_path):
    @contextmanager
    def run(say, *, policy=None, rollouts=(), reward=(), refresh=True, **settings):
        with vllm(tiny(KIND), say) as server:
            own = load_settings(assignments=["model.pixels=4096", "reader.pixels=4096"], **settings)
            collector = Collector(
                policy or policy_of(),
                own,
                RolloutSettings(server=server.model, **dict(rollouts)),
                RewardSettings(**dict(reward)),
                tmp_path,
                frozen=own if own.reader.name else None,
            )
            if refresh:
                collector.refresh(0)
            yield collector, server
            collector.close()

    return run


@pytest.fixture
def one(running):
    """The sample that a script gets."""

    def collect(*turns, validation=False, **options):
        with running(script(*turns), **options) as (collector, _):
            return collector.collect([task()], 1, 0, validation=validation)[0].samples[0]

    return collect


def test_only_what_the_main_model_drew_is_a_target(one):
    sample, policy = one(GRID, ZOOM, RED), policy_of()
    decode = policy.encoder.tokenizer.decode
    said = [decode([row.ids[at] for at in row.targets]) for row in sample.rows]
    assert said == [f"Hm.\n</think>\n\n{turn}<|im_end|>" for turn in (GRID, ZOOM, RED)]
    assert "bare ground" in decode(sample.rows[1].ids)
    assert [len(row.views) for row in sample.rows] == [1, 1, 2]
    assert (sample.reward, sample.correct, sample.tool_calls) == (1, True, 2)
    assert not (sample.unfinished or sample.truncated or sample.oracle)


def test_the_trainer_can_read_a_served_sample(running):
    with running(script(ZOOM, RED), strategy="zoom") as (collector, server):
        (sample,) = collector.collect([task()], 1, 0)[0].samples
        assert len(policy_of()(sample.rows).log_probs) == len(sample.log_probabilities)
    assert not any("response_format" in body for body in server.requests)


def test_shaping_is_for_training_alone(one):
    reward = {"without_grid": 0.95, "tool_cost": 0.01}
    assert one(ZOOM, RED, reward=reward).reward == pytest.approx(0.94)
    assert one(GRID, RED, reward=reward).reward == pytest.approx(0.99)
    assert one(calling("grid_search", "n", 99), RED, reward=reward).reward == pytest.approx(0.94)
    assert one("Answer: blue", reward=reward).reward == 0
    assert one(ZOOM, RED, reward=reward, validation=True).reward == 1


def test_an_unfinished_episode_earns_nothing_unless_asked(one):
    endless, limits = f"It is red.\n{ZOOM}", {"turns": 2}
    sample = one(endless, limits=limits)
    assert (sample.reward, sample.unfinished, sample.truncated) == (0, True, False)
    sample = one(endless, limits=limits, reward={"unfinished": "scored"})
    assert (sample.reward, sample.correct, sample.unfinished) == (1, False, True)


def test_a_truncated_episode_may_still_finish(one):
    sample = one("Well " * 20, RED, rollouts={"max_tokens": 40})
    assert (sample.reward, sample.unfinished, sample.truncated) == (1, False, True)


def test_the_server_reads_the_trainers_prompt_after_a_turn_cut_off_in_thought(running):
    def say(seen):
        return "Well " * 20 if len(seen.messages) < 3 else script(RED)(seen)

    with running(say, rollouts={"max_tokens": 40}) as (collector, _):
        (group,) = collector.collect([task(question="Is <|image_pad|> red?")], 1, 0)
    assert [(s.reward, s.truncated, len(s.rows)) for s in group.samples] == [(1, True, 2)]


def test_users_add_rewards_and_tools(one, tmp_path):
    own = tmp_path / "own.py"
    own.write_text(
        "def double(n: int) -> int:\n    return 2 * n\n"
        "def doubled(episode, task):\n    return float(episode.steps[0].text) + len(task.boxes)\n"
        "def broken(episode, task):\n    return float('nan')\n"
    )
    turns, tools = (calling("double", "n", 3), RED), [f"{own}:double"]
    sample = one(*turns, tools=tools, reward={"functions": {f"{own}:doubled": 0.5}, "answer": 2})
    assert sample.reward == 2 + 0.5 * 7
    with pytest.raises(InputError, match="returned nan"):
        one(RED, reward={"functions": {f"{own}:broken": 1}})


def test_a_judge_that_is_out_gives_no_zero(running):
    def judge(seen):
        return error(503, "Down") if "colour is b" in seen.text else "yes"

    with standin(judge) as served:
        own = {"name": served.model, "retries": 0}
        with running(script("Answer: crimson"), judge=own) as (collector, _):
            good, lost = collector.collect([task("a"), task("b")], 2, 0)
            assert [sample.reward for sample in good.samples] == [1, 1]
            assert (lost.samples, lost.lost) == ([], 2)
            with pytest.raises(Outage):
                collector.collect([task("b")], 2, 0)


def test_a_judges_outage_is_not_hidden_by_unfinished_episodes(running):
    def say(seen):
        return script(GRID if "colour is a" in seen.text else "Answer: crimson")(seen)

    with standin(lambda _: error(503, "Down")) as served:
        own = {"judge": {"name": served.model, "retries": 0}, "limits": {"turns": 1}}
        with running(say, **own) as (collector, _):
            assert collector.collect([task("a")], 1, 0)[0].samples[0].unfinished
            with pytest.raises(Outage):
                collector.collect([task("a"), task("b")], 1, 0, validation=True)


def test_a_forced_grid_is_read_once_and_greedily_by_a_frozen_reader(running):
    with standin(lambda _: json.dumps(NOTHING)) as reader:
        options = {"forced_grid": True, "reader": reader.model}
        with running(script(RED), **options) as (collector, server):
            collector.collect([task()], 3, 0)
            collector.refresh(1)
            server.seen.clear()
            (group,) = collector.collect([task()], 3, 1)
    assert [body["temperature"] for body in reader.requests] == [0] * 9
    assert [seen.tools for seen in server.seen] == [["grid_search"]] * 3
    assert all("zoom" not in seen.text and "r3c3" in seen.results[0] for seen in server.seen)
    assert [(len(s.rows), s.tool_calls, s.reward) for s in group.samples] == [(1, 0, 1)] * 3


@pytest.mark.parametrize(("shared", "readings"), [(True, [0] * 9), (False, [1] * 18)])
def test_rollouts_may_share_their_grids(running, shared, readings):
    with running(script(GRID, RED), rollouts={"shared_grids": shared}) as (collector, server):
        server.seen.clear()
        collector.collect([task()], 2, 0)
    assert [seen.body["temperature"] for seen in server.seen if not seen.tools] == readings


def test_oracle_crops_go_to_the_chosen_tasks_and_never_to_validation(running):
    with running(script(ZOOM, RED), rollouts={"oracle": ["a"]}, margins=False) as (collector, _):
        groups = collector.collect([task("a"), task("b")], 1, 0)
        groups += collector.collect([task("a")], 1, 0, validation=True)
    samples = [group.samples[0] for group in groups]
    assert [sample.oracle for sample in samples] == [True, False, False]
    assert [s.rows[-1].views[-1].region.box == GOLD for s in samples] == [True, False, False]


def test_tiles_are_replayed_by_geometry_and_rewarded_by_it(running):
    with running(script(GRID, RED), rollouts={"replay": 2}) as (collector, server):
        tiles = collector.replayed(collector.collect([task()], 1, 0), seed=0)
        nested = [seen.messages for seen in server.seen]
        groups = collector.collect(tiles, 2, 0)
    assert tiles[0].tile_id == "r1c1"  # though its reader saw nothing there
    assert all(seen.messages in nested for seen in server.seen[-4:])
    assert [[s.reward for s in group.samples] for group in groups] == [[0.1, 0.1], [1, 1]]
    assert {row.role for group in groups for s in group.samples for row in s.rows} == {"reader"}
    assert groups[0].id != groups[1].id and groups[0].cluster == groups[1].cluster


def test_a_judge_grades_tiles_that_have_no_gold_boxes(running):
    with standin(lambda seen: "Grade: 5" if seen.images else "yes") as judge:
        options = {"rollouts": {"replay": 1}, "judge": judge.model}
        with running(script(GRID, RED), **options) as (collector, _):
            tiles = collector.replayed(collector.collect([task(boxes=[])], 1, 0), seed=0)
            assert collector.collect(tiles, 1, 0)[0].samples[0].reward == pytest.approx(0.55)


def test_each_adapter_gets_a_new_name_and_the_old_one_goes(running, tmp_path):
    policy = policy_of(per_role=True)
    with running(script(GRID, RED), policy=policy) as (collector, server):
        old = dict(server.adapters)
        nudged(policy)
        collector.refresh(1)
        assert len({*old.values(), *server.adapters.values()}) == 4
        assert not old.keys() & server.adapters.keys()
        server.seen.clear()
        collector.collect([task()], 1, 0)
        used = {bool(seen.tools): seen.body["model"] for seen in server.seen}
        assert "main-1" in used[True] and "reader-1" in used[False]
    assert not server.adapters and not any((tmp_path / "served").iterdir())


@pytest.mark.parametrize(
    ("fault", "value", "message"),
    [
        ("alter_prompt", lambda ids: [*ids[:5], *ids[4:]], "part at token 5"),
        ("ignores_adapters", True, "changes nothing"),
        ("updates_adapters", False, "VLLM_ALLOW_RUNTIME_LORA_UPDATING"),
    ],
)
def test_a_server_that_would_spoil_training_stops_it(running, fault, value, message):
    with running(script(RED), refresh=False) as (collector, server):
        setattr(server, fault, value)
        with pytest.raises(InputError, match=message):
            collector.refresh(0)
            collector.collect([task()], 1, 0)


def test_what_cannot_be_trained_is_refused(running):
    refused = {
        "vision tower": {"policy": policy_of(tower=True)},
        "temperature": {"rollouts": {"temperature": 0.7}},
        "no model steers": {"strategy": "guided"},
        "needs a judge": {"reward": {"local": "judge"}},
    }
    for message, options in refused.items():
        with pytest.raises(InputError, match=message), running(script(RED), **options) as run:
            run[0].collect([task()], 1, 0)
