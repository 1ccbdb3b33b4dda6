"""The portable chat form, rendered by real chat templates."""

from importlib.util import find_spec
from pathlib import Path

import pytest
from asking import GRID, user, view_of

from vps.models import Family, Message, Request, ToolCall, family_of
from vps.models.chat import to_chat


@pytest.fixture
def history(picture):
    view = view_of(picture)
    calls = (
        ToolCall(id="a", name="zoom_in", arguments='{"boxes": [0, 0, 1, 1]}'),
        ToolCall(id="b", name="grid search!", arguments='{"n": '),
        ToolCall(id="c", name="zoom_in", arguments="[1e999]"),
    )
    messages = [
        Message(role="system", parts=("Look closely.",)),
        user(view, "What is it?"),
        Message(role="assistant", calls=calls, reasoning="EARLIER THOUGHT"),
        Message(role="tool", call_id="a", parts=("Crop 1.", view)),
        Message(role="tool", call_id="b", parts=("That JSON is broken.",)),
        Message(role="tool", call_id="c", parts=(view,)),
    ]
    return Request(messages, tools=[GRID])


def test_every_call_is_answered_in_text_before_one_message_with_the_crops(history):
    chat = to_chat(history, Family(), native=True)
    *_, first, second, third, crops = chat.messages
    assert [m["tool_call_id"] for m in (first, second, third)] == ["a", "b", "c"]
    assert all(m["content"][0]["text"] and len(m["content"]) == 1 for m in (first, second, third))
    assert crops["role"] == "user"
    shown = [part.get("text", "image") for part in crops["content"]]
    assert shown == ["From call 1 (zoom_in):", "image", "From call 3 (zoom_in):", "image"]
    assert len(chat.views) == 3


def test_the_plain_form_has_alternating_roles_and_no_tool_fields(history):
    chat = to_chat(history, Family(), native=False)
    assert [m["role"] for m in chat.messages] == ["system", "user", "assistant", "user"]
    assert not chat.tools
    assert not any("tool_calls" in message for message in chat.messages)
    assert "Reads every tile." in chat.messages[0]["content"][0]["text"]
    assert len(chat.views) == 3


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("template", ["qwen3_5_think", "qwen3_6", "qwen3_vl"])
def test_real_templates_take_broken_calls_and_keep_the_thinking(history, template, native):
    from transformers.utils.chat_template_utils import render_jinja_template

    source = Path(find_spec("trl").origin).with_name("chat_templates") / f"{template}.jinja"
    chat = to_chat(history, family_of(template), native=native)
    [prompt], _ = render_jinja_template(
        [chat.messages], tools=chat.tools or None, chat_template=source.read_text()
    )
    assert prompt.count("<|image_pad|>") == 3
    assert "That JSON is broken." in prompt
    assert ("EARLIER THOUGHT" in prompt) == (template != "qwen3_vl")


@pytest.mark.parametrize(
    ("name", "frame"),
    [
        ("Qwen/Qwen2-VL-7B-Instruct", "thousand"),
        ("qwen2.5vl:7b", "pixels"),
        ("qwen2_5_vl", "pixels"),
        ("qwen3-vl:8b", "thousand"),
        ("Qwen/Qwen3.5-4B", "thousand"),
        ("google/gemini-2.5-flash", "thousand-yx"),
        ("gpt-5", "unit"),
    ],
)
def test_frames_by_family(name, frame):
    assert family_of(name).frame == frame
