"""The guided procedure, through the real loop, with a model that sees coloured squares."""

import json
import re

import pytest
import sight
from eyes import Eyes, picture
from standin import completion, standin

import vps
from vps.geometry import Box
from vps.models import Message

KITE, BOAT = Box(1700, 300, 1724, 324), Box(400, 1100, 424, 1124)
COLOURS = ["The kite is green.", "The kite is red.", "The kite is white."]


def ask(image, question="What colour is the kite?", choices=(), model=None, **settings):
    result = vps.ask(image, question, choices, model=model or Eyes(), **settings)
    assert result.status == "answered", result.reason
    return result


def views(result):
    return {view for call in result.episode.calls for m in call.messages for view in m.views}


def holds(evidence, box, within):
    return box.share_in(evidence.box) > 0.5 and max(evidence.box.size) <= within


@pytest.mark.parametrize("choices", [(), COLOURS, COLOURS[::-1]])
def test_a_small_thing_is_found_and_seen_closely(choices):
    result = ask(picture(kite=[KITE], boat=[BOAT]), choices=choices)
    assert result.episode.strategy == "guided"
    assert "red" in result.answer
    assert holds(result.evidence[0], KITE, within=120)
    assert len(views(result)) <= 22


def test_the_evidence_for_text_is_the_view_that_it_was_read_in():
    result = ask(picture(kite=[KITE]), "What is written on the kite?")
    read_in = [
        call.messages[-1].views[0].region.box
        for call in result.episode.calls
        if call.reply.message.text == f"{result.answer}."
    ]
    assert sight.near(result.evidence[0].box, min(read_in, key=lambda box: box.area))


def test_the_episode_reads_like_a_main_models():
    episode = ask(picture(kite=[KITE])).episode
    grid, *zooms = episode.steps
    assert json.loads(grid.call.arguments) == {"n": 4, "query": "kite"}
    assert {step.call.name for step in zooms} == {"zoom_in"}
    assert not any(step.failed for step in episode.steps)
    assert re.fullmatch(r"Evidence: \[.*\] kite\nAnswer: red", episode.messages[-1].text)


@pytest.mark.parametrize(
    ("settings", "attends"),
    [({}, False), ({"preset": "paper"}, True), ({"thorough": True}, True)],
)
def test_it_is_found_by_other_routes(settings, attends):
    result = ask(picture(kite=[KITE]), model=Eyes(attends), **settings)
    assert result.answer == "red"
    assert holds(result.evidence[0], KITE, within=200)
    assert not any(step.failed for step in result.episode.steps)


@pytest.mark.parametrize(
    ("size", "box"),
    [((9000, 400), Box(8100, 200, 8124, 224)), ((11000, 9000), Box(9000, 700, 9036, 736))],
)
def test_strips_and_very_large_pictures(tmp_path, size, box):
    result = ask(sight.draw(tmp_path / "large.tif", size, [box]))
    assert result.answer == "red"
    assert holds(result.evidence[0], box, within=160)


def test_pages_are_searched_until_it_is_found():
    pages = [picture(boat=[BOAT.grown(30 + n, 30, Box(0, 0, 2250, 1500))]) for n in range(11)]
    pages[5] = picture(kite=[KITE])
    result = ask(pages)
    assert result.answer == "red"
    assert result.evidence[0].source == result.episode.sources[5].id
    assert len(result.episode.unseen_pages) == 3


@pytest.mark.parametrize(
    ("question", "choices", "answer"),
    [
        ("What colour is the cone?", (), "No cone was found."),
        ("What colour is the cone?", ["red", "there is no cone"], "there is no cone"),
        ("Is there a cone?", (), "no"),
        ("How many cones are there?", (), "0"),
    ],
)
def test_an_absent_thing_is_not_found(question, choices, answer):
    result = ask(picture(kite=[KITE]), question, choices)
    assert (result.answer, result.found) == (answer, False)


@pytest.mark.parametrize(
    ("question", "choices", "answer"),
    [
        ("Is the kite left or right of the boat?", (), "right"),
        ("Relative to the kite, where is the boat?", ["right", "left"], "left"),
        ("Is the boat on the left or the right?", (), "left"),
        ("Is the boat above the kite?", (), "no"),
        ("Which is higher, the boat or the kite?", (), "the kite"),
        ("In which corner is the boat?", ["top left", "bottom left", "top right"], "bottom left"),
        ("Can you see a boat?", ["No", "Yes"], "Yes"),
    ],
)
def test_positions_come_from_where_things_were_found(question, choices, answer):
    assert ask(picture(kite=[KITE], boat=[BOAT]), question, choices).answer == answer


@pytest.mark.parametrize(
    "corners",
    [
        [(1700, 300), (400, 1100), (1300, 800)],
        [(905, 490)],  # in four tiles
        [(1100, 700), (1260, 720)],  # neighbours, whose crops overlap
    ],
)
def test_things_are_counted_once_each(corners):
    kites = [Box(x, y, x + 16, y + 16) for x, y in corners]
    result = ask(picture(kite=kites), "How many kites are there?")
    assert result.answer == str(len(kites))
    assert all(any(holds(item, kite, 500) for item in result.evidence) for kite in kites)


MANY = [Box(x, y, x + 16, y + 16) for x in range(300, 3900, 700) for y in range(300, 2400, 700)]


def test_a_count_goes_on_while_it_finds_more():
    result = ask(picture((4200, 2400), kite=MANY), "How many kites are there?")
    assert result.answer == "18"


def test_a_count_that_a_limit_cut_short_says_so():
    result = ask(picture((4200, 2400), kite=MANY), "How many kites are there?", limits={"turns": 3})
    assert result.answer == f"at least {len(result.evidence)}"


def test_a_count_with_unread_tiles_says_so():
    model = Eyes(fails=lambda view: view.region.box.x1 == 0)
    assert ask(picture(kite=[KITE]), "How many kites?", model=model).answer == "at least 1"


def test_text_that_was_read_in_the_overview_keeps_the_place_of_its_bearer():
    class ReadsOnlyOverviews(Eyes):
        async def _write(self, request):
            return "red." if request.messages[-1].views[0].region.box.width == 2250 else ""

    result = ask(picture(kite=[KITE]), "What is written on the kite?", model=ReadsOnlyOverviews())
    place, overview = result.evidence
    assert holds(place, KITE, within=120)
    assert overview.box == Box(0, 0, 2250, 1500)


@pytest.mark.parametrize(
    ("size", "question"),
    [((2250, 1500), "Was this taken indoors?"), ((640, 480), "What colour is the kite?")],
)
def test_scenes_and_small_pictures_are_asked_as_direct_asks(size, question):
    image = picture(size, kite=[Box(100, 100, 200, 200)])
    guided, direct = ask(image, question), ask(image, question, strategy="direct")
    assert guided.episode.calls[-1].messages == direct.episode.calls[-1].messages
    assert guided.found
    assert len(guided.episode.calls) <= 2


def test_a_prominent_thing_needs_no_grid():
    result = ask(picture(kite=[Box(600, 400, 1400, 1000)]), choices=COLOURS)
    assert result.choice == "B"
    assert result.usage["reader"].calls == 0


@pytest.mark.parametrize(
    "limits", [{"turns": 1}, {"turns": 2}, {"turns": 3}, {"reader_calls": 0}, {"reader_calls": 5}]
)
@pytest.mark.parametrize("question", ["Which colour is the kite?", "Is the kite left of the boat?"])
def test_it_answers_from_what_it_has_at_a_limit(limits, question):
    result = ask(picture(kite=[KITE], boat=[BOAT]), question, limits=limits)
    assert result.usage["reader"].calls <= limits.get("reader_calls", 30)
    assert all(
        item.box.intersection(KITE) or item.box.intersection(BOAT) for item in result.evidence
    )


def test_unread_tiles_do_not_stop_it():
    result = ask(picture(kite=[KITE]), model=Eyes(fails=lambda view: view.region.box.x1 == 0))
    assert (result.answer, result.episode.unread_tiles) == ("red", 3)


async def test_a_follow_up_takes_its_thing_from_the_turn_before():
    history = [
        Message(role="user", parts=("Is there a kite?",)),
        Message(role="assistant", parts=("Yes.",)),
    ]
    result = await vps.Agent(Eyes()).ask(picture(kite=[KITE]), "Its colour?", history=history)
    assert result.answer == "red"
    assert result.episode.calls[-1].messages[:2] == history


@pytest.mark.parametrize("scores", [True, False])
@pytest.mark.parametrize("question", ["What colour is the kite?", "¿De qué color es la cometa?"])
def test_served_models_with_and_without_probabilities(scores, question):
    def handle(seen):
        if "response_format" in seen.body:
            return sight.read(seen)
        sees = any(sight.spot(image, sight.RED) for image in seen.images[-1:])
        if seen.body.get("logprobs") and scores:
            return completion("Yes", chances={"Yes": 0.01 + 0.98 * sees, "No": 0.99 - 0.98 * sees})
        return "red" if sees else "unclear"

    kite = Box(4700, 300, 4716, 316)
    with standin(handle) as server:
        image = picture((6000, 4000), kite=[kite])
        result = ask(image, question, model=server.model, strategy="guided")
    assert result.answer == "red"
    assert holds(result.evidence[0], kite, within=600)
