"""Request fields and reply shapes, against stand-ins that behave as real servers do."""

import json
import math

import pytest
from asking import GRID, RECORD, in_turn, question, served, user, view_of
from standin import Raw, call, completion, error, parts_of, standin

from vps.errors import InputError, ModelFailure, Outage
from vps.models import Message, Request


async def call_and_answer(model, picture):
    """Two turns: the model calls tools, and each gives a crop."""
    pictures, asked = {picture.source.id: picture}, user("What is it?")
    said = (await model.generate(Request([asked], tools=[GRID]))).message
    crop = ("A crop.", view_of(picture))
    results = [Message(role="tool", call_id=each.id, parts=crop) for each in said.calls]
    assert results
    return await model.generate(Request([asked, said, *results], pictures, tools=[GRID]))


async def test_few_fields_are_sent_and_images_are_jpeg(picture):
    with standin(lambda seen: completion("red", usage=(30, 2))) as server:
        reply = await served(server.model).generate(question(picture=picture))
    [seen] = server.seen
    assert set(seen.body) == {"model", "messages"}
    assert (seen.images[0].format, seen.images[0].size) == ("JPEG", (64, 64))
    assert (reply.usage.calls, reply.usage.input_tokens, reply.usage.output_tokens) == (1, 30, 2)


async def test_settings_beat_the_request_and_extra_fields_join():
    extra = {"top_k": 5, "chat_template_kwargs": {"preserve_thinking": True}}
    with standin(lambda seen: "ok") as server:
        model = served(server.model, temperature=0, max_tokens=7, thinking=False, extra=extra)
        await model.generate(question(temperature=1, max_tokens=99, seed=3))
    [body] = server.requests
    assert [body[name] for name in ("temperature", "max_tokens", "seed", "top_k")] == [0, 7, 3, 5]
    assert body["chat_template_kwargs"] == {"enable_thinking": False, "preserve_thinking": True}


async def test_qwen_gets_its_makers_sampling_unless_a_temperature_is_chosen():
    with standin(lambda seen: "ok", name="Qwen/Qwen3.5-4B") as server:
        await served(server.model, thinking=False).generate(question())
        await served(server.model, temperature=0).generate(question())
    usual, chosen = server.requests
    assert (usual["temperature"], usual["presence_penalty"]) == (0.7, 1.5)
    assert "presence_penalty" not in chosen


async def test_crops_follow_adjacent_text_results(picture):
    def strict(seen):
        roles = [message["role"] for message in seen.messages]
        if roles == ["user"]:
            return [call("grid_search", n=3), call("grid_search", '{"n": ')]
        assert roles == ["user", "assistant", "tool", "tool", "user"]
        assert [json.loads(c["function"]["arguments"]) for c in seen.messages[1]["tool_calls"]]
        assert all(part["type"] == "text" for m in seen.messages[:-1] for part in parts_of(m))
        return f"{len(seen.images)} crops"

    with standin(strict) as server:
        assert (await call_and_answer(served(server.model), picture)).message.text == "2 crops"


XML = "<tool_call><function=grid_search><parameter=n>4</parameter></function></tool_call>"


@pytest.mark.parametrize(
    "reply",
    [
        completion(XML, finish="tool_calls", tool_calls=[]),
        completion("", reasoning=f"I should look. {XML}"),
        completion(None, reasoning_content=XML),
        completion(calls=[{"function": {"name": "grid_search", "arguments": {"n": 4}}}]),
        completion(calls=[call("grid_search", n="4")]),
    ],
)
async def test_a_call_is_found_wherever_it_lands(reply):
    with standin(lambda seen: reply) as server:
        [found] = (await served(server.model).generate(question(tools=[GRID]))).message.calls
    assert (found.name, json.loads(found.arguments)) == ("grid_search", {"n": 4})
    assert found.id


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
async def test_thinking_goes_back_under_the_name_that_it_came_by(picture, field):
    first = completion(calls=[call("grid_search", n=3)], **{field: "Hm."})
    with standin(in_turn(first, "ok")) as server:
        await call_and_answer(served(server.model), picture)
    replayed = server.requests[1]["messages"][1]
    assert {name: text for name, text in replayed.items() if "reason" in name} == {field: "Hm."}


async def test_thinking_is_not_sent_to_a_server_that_refuses_it(picture):
    first = completion(calls=[call("grid_search", n=3)], reasoning="Hm.")
    refusal = error(400, "'messages.1': property 'reasoning' is unsupported")
    with standin(in_turn(first, refusal, "ok")) as server:
        await call_and_answer(served(server.model), picture)
    assert "Hm." not in json.dumps(server.requests[-1])


async def test_signatures_are_sent_back_unchanged(picture):
    signed = call("grid_search", n=3) | {"extra_content": {"google": {"thought_signature": "x"}}}
    details = [{"type": "reasoning.encrypted", "data": "y"}]
    with standin(in_turn(completion(calls=[signed], reasoning_details=details), "ok")) as server:
        await call_and_answer(served(server.model), picture)
    replayed = server.requests[1]["messages"][1]
    assert (replayed["tool_calls"], replayed["reasoning_details"]) == ([signed], details)


async def test_a_record_in_the_reasoning_becomes_the_text():
    with standin(lambda seen: completion("", reasoning_content='{"useful": true}')) as server:
        reply = await served(server.model).generate(question(schema=RECORD))
    assert reply.message.text == '{"useful": true}'


async def test_a_model_that_thinks_regardless_gets_room_to():
    def thinker(seen):
        enough = seen.body["max_tokens"] > 2000
        return "ok" if enough else completion("", reasoning="Hm", finish="length")

    with standin(thinker) as server:
        model = served(server.model, thinking=False)
        first, second = [await model.generate(question(max_tokens=400)) for _ in range(2)]
    assert (first.truncated, first.message.text, second.message.text) == (True, "", "ok")


@pytest.mark.parametrize(
    ("field", "refusal"),
    [
        ("top_k", Raw(422, {"detail": "Unexpected fields in the request: {'top_k'}"})),
        ("seed", Raw(400, [{"error": {"message": 'Unknown name "seed": Cannot find field.'}}])),
        ("temperature", error(400, "Only the default is supported.", param="temperature")),
        ("response_format", error(400, "response_format.json_schema: not permitted")),
        ("response_format", Raw(400, {"error": "Failed to compile the JSON schema"})),
        ("tool_choice", error(400, "tool_choice 'none' is not supported")),
        (
            "chat_template_kwargs",
            Raw(422, {"detail": [{"loc": ["chat_template_kwargs"], "input": "seed"}]}),
        ),
        ("max_tokens", error(400, "'max_tokens' is not supported. Use 'max_completion_tokens'.")),
    ],
)
async def test_a_refused_field_is_dropped_for_good(field, refusal):
    asked = question(schema=RECORD, tools=[GRID], may_call=False, seed=1, max_tokens=9)
    with standin(lambda seen: refusal if field in seen.body else "ok") as server:
        model = served(server.model, temperature=0.5, thinking=False, extra={"top_k": 5})
        for _ in range(2):
            await model.generate(asked)
    first, _, last = server.requests
    assert set(first) - set(last) == {field}
    assert 9 in (last.get("max_tokens"), last.get("max_completion_tokens"))


async def test_a_field_that_was_not_the_cause_is_sent_again():
    bad = error(400, "Could not decode the image of a seed")
    with standin(in_turn(bad, bad, "ok")) as server:
        model = served(server.model)
        with pytest.raises(Outage):
            await model.generate(question(seed=1))
        await model.generate(question(seed=1))
    assert server.requests[-1]["seed"] == 1


async def test_the_schema_is_strict_and_plain():
    bounded = {"type": "array", "maxItems": 4, "items": {"type": "number", "minimum": 0}}
    with standin(lambda seen: "{}") as server:
        schema = {"type": "object", "properties": {"minimum": bounded}}
        await served(server.model).generate(question(schema=schema))
    sent = server.requests[0]["response_format"]["json_schema"]
    assert sent["strict"]
    assert sent["schema"] == {
        "type": "object",
        "properties": {"minimum": {"type": "array", "items": {"type": "number"}}},
        "required": ["minimum"],
        "additionalProperties": False,
    }


async def test_reasoning_is_turned_off_where_it_rules_out_tools(caplog):
    def serve(seen):
        if seen.body.get("reasoning_effort") != "none":
            return error(400, "Function tools with reasoning_effort are not supported for gpt-5.6")
        return call("grid_search", n=3)

    with standin(serve) as server:
        assert (await served(server.model).generate(question(tools=[GRID]))).message.calls
    assert server.requests[-1]["tools"]
    assert "reasoning is off" in caplog.text


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser'),
        error(400, "registry.ollama.ai/library/gemma3 does not support tools"),
        error(500, "tools param requires --jinja flag"),
        error(404, "No endpoints found that support tool use."),
    ],
)
async def test_a_server_that_cannot_call_tools_still_works(picture, refusal):
    def serve(seen):
        if seen.tools:
            return refusal
        assert {message["role"] for message in seen.messages} <= {"system", "user", "assistant"}
        assert "Reads every tile." in seen.text
        return "a crop" if seen.images else XML

    with standin(serve) as server:
        assert (await call_and_answer(served(server.model), picture)).message.text == "a crop"
    assert server.count == 3


@pytest.mark.parametrize("shown", [False, True])
async def test_tools_that_a_chat_template_drops_go_in_the_prompt(shown):
    def serve(seen):
        return completion("ok", usage=(seen.tokens + 50 * len(seen.tools) * shown, 1))

    listing = Raw(200, {"data": [{"id": "a.gguf", "owned_by": "llamacpp", "meta": {"n_ctx": 999}}]})
    with standin(serve, listing=listing) as server:
        model = served(server.model)
        for _ in range(2):
            await model.generate(question(tools=[GRID]))
    last = server.seen[-1]
    assert (bool(last.tools), "Reads every tile." in last.text) == (shown, not shown)
    assert (server.count, model.context) == (4, 999)


async def test_the_reply_to_a_prompt_that_was_silently_cut_is_not_used(monkeypatch):
    with standin(lambda seen: completion("ok", usage=(min(seen.tokens, 2048), 1))) as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url)
        with pytest.raises(Outage, match=r"only 2,048 tokens.*raise OLLAMA_CONTEXT_LENGTH"):
            await served("ollama:standin").generate(question("word " * 10_000))


async def test_a_count_without_the_cached_tokens_is_no_cut(caplog):
    cache = set()

    def handler(seen):
        counted = 5 if seen.text[:20] in cache else seen.tokens
        cache.add(seen.text[:20])
        return completion("ok", usage=(counted, 1))

    with standin(handler) as server:
        model = served(server.model)
        for _ in range(3):
            assert (await model.generate(question("word " * 10_000))).message.text == "ok"
    assert server.count == 4 and not caplog.text


async def test_a_count_that_is_low_but_possible_is_reported_once(monkeypatch, caplog):
    with standin(lambda seen: completion("ok", usage=(min(seen.tokens, 2048), 1))) as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url)
        model = served("ollama:standin")
        await model.generate(question("word " * 1000))
        assert not caplog.text
        for _ in range(2):
            await model.generate(question("word " * 4000))
    assert caplog.text.count("OLLAMA_CONTEXT_LENGTH") == 1


async def test_images_that_transformers_serve_drops_are_noticed(picture):
    listing = Raw(200, {"data": [{"id": "standin", "status": {"value": "loaded"}}]})
    blind = standin(lambda seen: completion("ok", usage=(len(seen.text), 1)), listing=listing)
    with blind as server, pytest.raises(Outage, match="cannot see images"):
        await served(server.model).generate(question(picture=picture))


async def test_scores_come_from_the_first_tokens_probabilities():
    chances = {" Yes": 0.5, "Yes": 0.2, "No": 0.25, "The": 0.04}
    with standin(lambda seen: completion("Yes", chances=chances)) as server:
        model = served(server.model)
        assert not model.can_score
        assert await model.check_scoring() and await model.check_scoring()
        reply = await model.score(question(), ["Yes", " No", "Maybe"])
        with pytest.raises(ModelFailure):
            await model.score(question(), ["A", "B"])
    assert list(map(math.exp, reply.scores)) == pytest.approx([0.7, 0.25, 0.01])
    assert [body["max_tokens"] for body in server.requests] == [1, 1, 1]


@pytest.mark.parametrize("refuses", [False, True])
async def test_a_server_without_probabilities_cannot_score(refuses):
    def serve(seen):
        named = [name for name in ("logprobs", "top_logprobs") if name in seen.body]
        return error(400, f"Unknown field {named[0]}") if refuses and named else "Yes"

    with standin(serve) as server:
        model = served(server.model)
        assert not await model.check_scoring()
        with pytest.raises(InputError, match="no token probabilities"):
            await model.score(question(), ["Yes", "No"])
