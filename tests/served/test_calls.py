"""Reading thinking and tool calls out of text."""

import json
import time

import pytest
from asking import GRID, RECORD, question, user
from hypothesis import given, settings
from hypothesis import strategies as st

from vps.models import Family, Message, Request, ToolCall
from vps.models.calls import read_message
from vps.models.chat import to_chat

ASKED = question(tools=[GRID])
HERMES = '<tool_call>\n{"name": "grid_search", "arguments": {"n": 4}}\n</tool_call>'


def xml(**values):
    listed = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in values.items())
    return f"<tool_call>\n<function=grid_search>\n{listed}</function>\n</tool_call>"


def arguments(message):
    return [json.loads(call.arguments) for call in message.calls]


@pytest.mark.parametrize(
    "text",
    [
        HERMES,
        HERMES.removesuffix("</tool_call>"),
        xml(n=4),
        xml(n=4).replace("</parameter>", ""),
        "<function=grid_search><parameter=n>4</parameter></function>",
        '<function=grid_search>{"n": 4}</function>',
        '<tool_call>{"name": "grid_search", "arguments": {"n": "4"}}</tool_call>',
        '<tool_call>{"name": "grid_search", "arguments": "{\\"n\\": 4}"}</tool_call>',
        '<tool_call>{"name": "grid_search", "arguments": {"n": 4}</tool_call>',
        '<tool_call>{"name": "grid_search", "n": 4}</tool_call>',
        '<tool_call>\n```json\n{"name": "grid_search", "arguments": {"n": 4}}\n```\n</tool_call>',
        '<tool_call>[{"name": "grid_search", "arguments": {"n": 4}}]</tool_call>',
        '<tool_call>{"function": {"name": "grid_search", "arguments": {"n": 4}}}</tool_call>',
        '<tool_call>{"name": "grid_search", "arguments": {"n": 4}}}<|im_end|>',
        '{"name": "grid_search", "parameters": {"n": 4}}',
        '```json\n{"name": "grid_search", "arguments": {"n": 4}}\n```',
    ],
)
def test_every_way_of_writing_a_call(text):
    message = read_message(text, ASKED)
    assert ([call.name for call in message.calls], message.text) == (["grid_search"], "")
    assert arguments(message) == [{"n": 4}]


@pytest.mark.parametrize("box", ["[0, 0.5, 1, 1]", "(0, 0.5, 1, 1)", "0, 0.5, 1, 1"])
def test_xml_values_take_the_schemas_types(box):
    message = read_message(xml(n=3, box=box, query=17), ASKED)
    assert arguments(message) == [{"n": 3, "box": [0, 0.5, 1, 1], "query": "17"}]


def test_none_leaves_an_optional_argument_unset():
    assert arguments(read_message(xml(n=3, box="None"), ASKED)) == [{"n": 3, "box": None}]


def test_words_and_several_calls():
    message = read_message(f"I will look.\n{HERMES}\n{xml(n=5)}\nDone.", ASKED)
    assert message.text == "I will look.\nDone."
    assert arguments(message) == [{"n": 4}, {"n": 5}]
    assert len({call.id for call in message.calls}) == 2


def test_broken_json_is_still_a_call():
    [call] = read_message(HERMES.replace("4", "four"), ASKED).calls
    assert (call.name, call.arguments) == ("grid_search", '{"n": four}')


def test_two_calls_in_one_pair_of_tags():
    message = read_message(HERMES.replace("}}", '}}\n{"name": "grid_search"}'), ASKED)
    assert (arguments(message), message.text) == ([{"n": 4}, {}], "")


def test_a_call_without_tags_may_follow_words():
    message = read_message('Let me look. {"name": "grid_search", "arguments": {"n": 4}}\n', ASKED)
    assert (message.text, arguments(message)) == ("Let me look.", [{"n": 4}])


@pytest.mark.parametrize(
    "form", ["<tool_call>{}</tool_call>", "{}", "I will look.\n`{}`\n", "```tool_code\n{}\n```"]
)
def test_a_call_in_another_syntax_is_a_broken_call_and_no_answer(form):
    message = read_message(form.format("grid_search(n=4)"), ASKED)
    assert [(call.name, call.arguments) for call in message.calls] == [("grid_search", "(n=4)")]


def test_a_tag_that_a_record_quotes_is_text():
    record = '{"evidence": "the screen shows </think>", "useful": true}'
    assert read_message(record, question(schema=RECORD)).text == record


def test_a_call_that_was_cut_off_does_not_pass_for_a_whole_one():
    [call] = read_message(xml(n=4, query="red car").partition("red")[0], ASKED).calls
    with pytest.raises(json.JSONDecodeError):
        json.loads(call.arguments)


@pytest.mark.parametrize(
    "text",
    [
        "Use the <tool_call> tag.",
        '{"name": "Ada"}',
        '```json\n{"name": "Ada"}\n```',
        "print(17)",
        "grid_search(n=4) found it.\nAnswer: 17",
    ],
)
def test_what_only_resembles_a_call_stays_text(text):
    message = read_message(text, ASKED)
    assert (message.text, message.calls) == (text, ())


def test_nothing_is_a_call_where_no_tool_was_offered():
    assert read_message(HERMES, question()).text == HERMES


@pytest.mark.parametrize(
    ("text", "thinking_open", "expected"),
    [
        ("<think>hm</think>17", False, ("hm", "17")),
        ("like <think>a</think> b", False, ("", "like <think>a</think> b")),
        ("hm\n</think>\n\n17", False, ("hm", "17")),
        ("<think>hm", False, ("hm", "")),
        ("hm", True, ("hm", "")),
        ("17", False, ("", "17")),
    ],
)
def test_thinking_is_split_off(text, thinking_open, expected):
    message = read_message(text, ASKED, thinking_open=thinking_open)
    assert (message.reasoning, message.text) == expected


def test_a_call_in_the_thinking_counts_only_if_whole_and_nothing_else_was_said():
    drafts = f"Perhaps {xml(n=3)} No, better: {HERMES}"
    assert arguments(read_message("", ASKED, reasoning=drafts)) == [{"n": 4}]
    assert not read_message("17", ASKED, reasoning=drafts).calls
    assert not read_message("", ASKED, reasoning=drafts, truncated=True).calls
    assert not read_message("", ASKED, reasoning=HERMES.removesuffix("</tool_call>")).calls
    assert not read_message("", ASKED, reasoning=HERMES.replace("grid_search", "NAME")).calls


def test_only_a_record_that_ends_the_thinking_becomes_the_text():
    asked, record = question(schema=RECORD), '{"useful": true}'
    assert read_message("", asked, reasoning=f"So {{x}}: ```json\n{record}\n```").text == record
    assert read_message("", asked, reasoning=f"Is it {record}? Let me").text == ""


PIECES = [
    *("<tool_call>", "</tool_call>", "<function=", "<function=grid_search>", "</function>"),
    *("<parameter=n>", "<parameter=box>", "<parameter=", "</parameter>", "<think>", "</think>"),
    *('{"name":', '"grid_search"', ',"arguments":', '{"n":', '"\\ud800"', "NaN", "1e999", "null"),
    *("{", "}", "[", "]", '"', ">", ",", "4", "```", "\n", "9" * 5000, "[" * 300, HERMES),
]
soup = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)


@settings(max_examples=600)
@given(soup, soup, st.booleans())
def test_any_reply_can_be_read_stored_and_sent_back(text, reasoning, native):
    message = read_message(text, question(tools=[GRID], schema=RECORD), reasoning=reasoning)
    assert Message.model_validate_json(message.model_dump_json()) == message
    chat = to_chat(Request([user("?"), message], tools=[GRID]), Family(), native=native)
    json.dumps(chat.messages, allow_nan=False, ensure_ascii=False).encode()


@given(st.integers(), st.lists(st.floats(0, 1000), max_size=4), soup, st.text())
def test_a_call_written_in_the_plain_form_is_read_back(n, box, tags, words):
    meant = {"n": n, "box": box, "query": f"a {tags} {words}"}
    call = ToolCall(id="a", name="grid_search", arguments=json.dumps(meant))
    said = Message(role="assistant", calls=(call,))
    written = to_chat(Request([user("?"), said]), Family(), native=False).messages[-1]
    assert arguments(read_message(written["content"][0]["text"], ASKED)) == [meant]


@pytest.mark.parametrize(
    "piece", ["<tool_call>{", "<tool_call> ", "<function=a", '{"name":', " ", "{"]
)
def test_a_model_that_repeats_itself_does_not_hang_the_parser(piece):
    start, asked = time.process_time(), question(tools=[GRID], schema=RECORD)
    read_message("<tool_call>" + piece * 20_000, asked)
    read_message("", asked, reasoning="<tool_call>" + piece * 20_000)
    assert time.process_time() - start < 10
