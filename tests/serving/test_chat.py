"""The real `openai` client against the running command."""

import asyncio
import base64
import io
import json
import socket

import httpx2
import openai
import pytest
from PIL import Image
from pydantic import BaseModel
from running import MARK, image_part, marked, number_in, seeker, user, vps_serve
from standin import call, completion, error, text_of

WEATHER = {
    "type": "function",
    "function": {"name": "weather", "parameters": {"type": "object", "properties": {}}},
}


def says(text):
    return lambda seen: text


def test_models_and_health(served):
    assert [model.id for model in served.client().models.list()] == ["vps"]
    assert served.client().models.retrieve("any/name").id == "any/name"
    assert httpx2.get(f"{served.url}/health").json() == {"status": "ok"}


def test_a_search_gives_the_reply_its_evidence_and_all_its_usage(chat, model):
    spent = []

    def counting(seen):
        said = seeker(seen)
        spent.append(seen.tokens)
        calls = [said] if isinstance(said, dict) else []
        return completion(None if calls else said, calls=calls, usage=(seen.tokens, 7))

    model.handler = counting
    reply = chat(user("Which number?", marked(17)))
    assert reply.choices[0].message.content == "It is **17**."
    assert reply.choices[0].finish_reason == "stop"
    (evidence,) = reply.evidence
    assert (evidence["image"], evidence["page"], evidence["note"]) == (1, 1, "the mark")
    assert evidence["box"] == pytest.approx(MARK, abs=4)
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (sum(spent), 7 * 12)
    assert reply.usage.total_tokens == sum(spent) + 7 * 12
    assert reply.search["usage"]["reader"]["calls"] == 9


def test_a_stream_holds_the_same(served, chat):
    whole = chat(user("Which number?", marked(8)))
    fields = {"messages": [user("Which number?", marked(8))], "model": "vps"}
    completions = served.client().chat.completions
    with completions.stream(**fields, stream_options={"include_usage": True}) as stream:
        chunks = [event.chunk for event in stream if event.type == "chunk"]
        assert stream.get_final_completion().choices[0].message.content == "It is **8**."
    assert chunks[-2].evidence == whole.evidence
    assert chunks[-1].usage.prompt_tokens == whole.usage.prompt_tokens
    assert all(chunk.choices for chunk in completions.create(**fields, stream=True))


def test_a_slow_search_keeps_the_stream_alive(chat, model):
    model.handler = lambda seen: asyncio.sleep(3.2, "Answer: late")
    chunks = chat(user("What?", marked(1)), stream=True, timeout=2.5)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "late"


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("I zoomed in.\nEvidence: none\nAnswer: One.\n\n- `a`\n- b", "One.\n\n- `a`\n- b"),
        ("**Evidence:** [0, 0, 1, 1] all\n**Answer:** **Two** cats.", "**Two** cats."),
        ("**Answer: Two cats.**", "**Two cats.**"),
        ("A red square.\nEvidence: [0, 0, 1, 1] all", "A red square."),
        ("Evidence: none\nAnswer: It is red.\nAnswer: B", "It is red.\nAnswer: B"),
        ("A red square.\nAnswer:", "A red square."),
        ("Answer: A cat.\nEvidence: [0, 0, 1, 1] all", "A cat."),
        ("Evidence: [0, 0, 1, 1] form\nAnswer: Bo\nEvidence: a glove", "Bo\nEvidence: a glove"),
    ],
)
def test_the_reply_is_what_was_written_for_the_user(chat, model, said, shown):
    model.handler = says(said)
    assert chat(user("What?", marked(1))).choices[0].message.content == shown


def test_a_reply_that_the_model_cut_off_says_so(chat, model):
    model.handler = says(completion("Evidence: none\nAnswer: It beg", finish="length"))
    (choice,) = chat(user("What?", marked(1))).choices
    assert (choice.message.content, choice.finish_reason) == ("It beg", "length")


def test_a_follow_up_keeps_the_image_the_system_prompt_and_the_turns(chat, model):
    reply = chat(
        {"role": "developer", "content": "Speak French."},
        user("Is there a mark?", marked(23)),
        {"role": "assistant", "content": "Oui."},
        {"role": "user", "content": "Which number has it?"},
    )
    assert "23" in reply.choices[0].message.content
    system, first, said, last = map(text_of, model.server.seen[0].messages)
    assert system.startswith("Speak French.")
    assert "as short as it can be" not in system
    assert ("Is there a mark?" in first, said) == (True, "Oui.")
    assert last.endswith("Which number has it?")


def test_several_images_are_numbered_as_they_were_sent(chat, model):
    model.handler = says("Evidence: page 2 [0, 0, 0.5, 0.5] there\nAnswer: The last.")
    reply = chat(user("Which?", marked(1), marked(1), marked(2, (800, 600), (0, 0, 9, 9))))
    (seen,) = model.server.seen
    assert [number_in(image) for image in seen.images] == [1, 2]
    assert reply.evidence == [{"image": 3, "page": 1, "box": [0, 0, 400, 300], "note": "there"}]


def test_in_a_long_conversation_the_newest_image_is_shown(chat, model):
    model.handler = says("Evidence: page 1 [0, 0, 1, 1] all\nAnswer: This.")
    turns = [[user("And?", marked(n)), {"role": "assistant", "content": "So."}] for n in range(6)]
    reply = chat(*[message for turn in turns for message in turn][:-1])
    (seen,) = model.server.seen
    assert number_in(seen.images[0]) == 5
    assert text_of(seen.messages[-1]).endswith("[image 1]\nAnd?")
    assert reply.evidence[0]["image"] == 6


def test_an_image_without_words_is_asked_the_question_before_it(chat, model):
    model.handler = says("Answer: So.")
    bare = {"role": "user", "content": [image_part(marked(1))]}
    chat(bare)
    chat(user("Read the next one."), {"role": "assistant", "content": "Send it."}, bare)
    first, second = (text_of(seen.messages[-1]) for seen in model.server.seen)
    assert first.endswith("What does the image show?")
    assert second.endswith("Read the next one.")


def test_base64_is_read_in_either_alphabet_and_never_garbled(chat, model):
    model.handler = lambda seen: f"Answer: {seen.images[0].getpixel((0, 0))}"
    file = io.BytesIO()
    Image.new("RGB", (64, 64), "white").save(file, "BMP")
    start, digits = "data:image/bmp;base64,", base64.b64encode(file.getvalue()).decode()
    for slash in ("_", "%2F"):
        reply = chat(user("What?", start + digits.replace("/", slash)))
        assert reply.choices[0].message.content == "(255, 255, 255)"


def test_a_pdf_comes_as_a_file(chat, model):
    model.handler = says("Evidence: page 2 [0, 0, 1, 1] all\nAnswer: Two pages.")
    file, page = io.BytesIO(), Image.new("RGB", (72, 72))
    page.save(file, "PDF", save_all=True, append_images=[page])
    part = {"type": "file", "file": {"file_data": image_part(file.getvalue())["image_url"]["url"]}}
    reply = chat({"role": "user", "content": [part, {"type": "text", "text": "How long?"}]})
    assert reply.evidence == [{"image": 1, "page": 2, "box": [0, 0, 300, 300], "note": "all"}]


def test_text_goes_straight_to_the_main_model(chat, model):
    model.handler = lambda seen: completion("Answer: hi. END more", finish="length", usage=(5, 3))
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
    fields = {"temperature": 0, "top_p": 0.5, "seed": 3, "presence_penalty": 1, "max_tokens": 9}
    reply = chat(*messages, **fields, n=1, user="me", logprobs=False, tools=None)
    (body,) = model.server.requests
    assert list(map(text_of, body.pop("messages"))) == ["Be brief.", "Hello"]
    assert body == fields | {"model": "standin"}
    assert (reply.choices[0].finish_reason, reply.usage.total_tokens) == ("length", 8)
    assert (
        chat(*messages, stop=" END", seed=-1, top_p=0).choices[0].message.content == "Answer: hi."
    )


def test_text_keeps_the_clients_tools(chat, model):
    model.handler = lambda seen: "Sunny." if seen.results else call("weather", city="Oslo")
    asked = chat(user("Weather?"), tools=[WEATHER], tool_choice="required").choices[0]
    (made,) = asked.message.tool_calls
    assert (asked.finish_reason, made.function.arguments) == ("tool_calls", '{"city": "Oslo"}')
    result = {"role": "tool", "tool_call_id": made.id, "content": "sun"}
    reply = chat(user("Weather?"), asked.message, result, tools=[WEATHER])
    assert reply.choices[0].message.content == "Sunny."
    first, second = model.server.seen
    assert (first.tools, first.body["tool_choice"]) == (["weather"], "required")
    assert (second.results, second.messages[-1]["tool_call_id"]) == (["sun"], made.id)
    chunks = chat(user("Weather?"), tools=[WEATHER], stream=True)
    (streamed,) = [made for c in chunks for made in c.choices[0].delta.tool_calls or ()]
    assert (streamed.index, streamed.function.name) == (0, "weather")


def test_tools_and_formats_apply_to_what_the_search_found(served, chat, model):
    class Mark(BaseModel):
        number: int

    def handler(seen):
        if seen.image_urls:
            assert "weather" not in seen.tools
            return seeker(seen)
        number = int(seen.text.split("**")[1])
        return call("weather", day=number) if seen.tools else json.dumps({"number": number})

    model.handler = handler
    question = user("Which number?", marked(31))
    (made,) = chat(question, tools=[WEATHER]).choices[0].message.tool_calls
    assert made.function.arguments == '{"day": 31}'
    parse = served.client().chat.completions.parse
    reply = parse(model="vps", messages=[question], response_format=Mark)
    assert (reply.choices[0].message.parsed, len(reply.evidence)) == (Mark(number=31), 1)
    assert model.server.requests[-1]["response_format"]["json_schema"]["name"] == "Mark"


def test_what_is_found_in_a_tools_image_joins_that_tools_result(chat, model):
    model.handler = lambda seen: "Answer: a storm" if seen.image_urls else seen.results[-1]
    made = call("weather")
    result = {"role": "tool", "tool_call_id": made["id"], "content": [image_part(marked(1))]}
    asked = {"role": "assistant", "tool_calls": [made]}
    reply = chat(user("Weather?"), asked, result, tools=[WEATHER])
    assert "a storm" in reply.choices[0].message.content


def test_sampling_is_for_the_main_model_and_the_budget_for_the_reply(chat, model):
    reply = chat(user("Which number?", marked(4)), temperature=0.25, max_tokens=1)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("It i", "length")
    for seen in model.server.seen:
        assert (seen.body.get("temperature") == 0.25) == bool(seen.tools)
        assert seen.body.get("max_tokens") != 1


@pytest.mark.parametrize(
    "fields",
    [
        {"n": 2},
        {"logprobs": True},
        {"modalities": ["text", "audio"]},
        {"unheard_of": 1},
        {"temperature": 9},
        {"max_tokens": 0},
        {"seed": -2},
        {"tool_choice": "required"},
        {"messages": []},
        {"messages": [{"role": "system", "content": "Only this."}]},
        {"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]},
        {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
        {"messages": [{"role": "user", "content": [{"type": "file", "file": {"file_id": "f"}}]}]},
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(chat, model, fields):
    with pytest.raises(openai.BadRequestError) as refusal:
        chat(user("Hello"), extra_body=fields)
    assert refusal.value.param.startswith(*fields)
    assert refusal.value.type == "invalid_request_error"
    assert not model.server.seen


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("image", [b"no picture", marked(1)[:200], b"", "data:image/png;base64,é"])
def test_a_bad_image_is_named(chat, image, stream):
    with pytest.raises(openai.BadRequestError, match="Image 2"):
        chat(user("What?", marked(1), image), stream=stream)


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", b"[" * 100_000])
def test_a_body_that_is_no_request(served, body):
    response = httpx2.post(f"{served.url}/v1/chat/completions", content=body)
    assert response.status_code == 400
    assert set(response.json()["error"]) == {"message", "type", "param", "code"}


def test_other_routes_fail_in_the_same_shape(served):
    with pytest.raises(openai.NotFoundError) as refusal:
        served.client().embeddings.create(model="vps", input="x")
    assert refusal.value.type == "invalid_request_error"


@pytest.mark.parametrize("images", [[], [marked(1)]], ids=["text", "image"])
def test_a_failing_model_is_an_error_and_is_not_searched_again(served, chat, model, images):
    model.handler = says(error(400, "out of order"))
    with pytest.raises(openai.InternalServerError, match="out of order") as failure:
        served.client(max_retries=2).chat.completions.create(
            model="vps", messages=[user("What?", *images)]
        )
    assert (failure.value.status_code, len(model.server.seen)) == (502, 1)
    with pytest.raises(openai.APIError, match="out of order"):
        list(chat(user("What?", *images), stream=True))


def test_it_starts_before_its_model_does():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        name = f"late@http://127.0.0.1:{silent.getsockname()[1]}/v1"
        with vps_serve("-m", name, "--set", "model.retries=0") as running:
            assert "Cannot reach" in running.log.read_text()
            for images in ([], [marked(1)]):
                with pytest.raises(openai.InternalServerError, match="Cannot reach"):
                    running.client().chat.completions.create(
                        model="vps", messages=[user("What?", *images)]
                    )


def test_text_needs_no_reader(model):
    model.handler = says("Hello.")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        reader = f"away@http://127.0.0.1:{silent.getsockname()[1]}/v1"
        flags = "-m", model.server.model, "--reader", reader, "--set", "reader.retries=0"
        with vps_serve(*flags) as running:
            reply = running.client().chat.completions.create(model="vps", messages=[user("Hi")])
    assert reply.choices[0].message.content == "Hello."


@pytest.mark.model
def test_with_the_embedded_model():
    picture, file = Image.new("RGB", (640, 480), "white"), io.BytesIO()
    picture.paste("red", (200, 120, 440, 360))
    picture.save(file, "PNG")
    question = user("What colour is the square?", file.getvalue())
    with vps_serve() as running:
        create = running.client().chat.completions.create
        reply = create(model="vps", messages=[question])
        assert "red" in reply.choices[0].message.content.lower()
        assert reply.usage.prompt_tokens > 64
        chunks = create(
            model="vps",
            messages=[user("What is the capital of France?")],
            max_tokens=12,
            stream=True,
        )
        assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        with pytest.raises(openai.BadRequestError, match="cannot honour presence_penalty"):
            create(model="vps", messages=[question], presence_penalty=1)
