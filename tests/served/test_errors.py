"""Each server's way of failing ends as the right error, in one sentence."""

import json
import re
import socket

import pytest
from asking import AT_ONCE, in_turn, question, served
from hypothesis import given
from hypothesis import strategies as st
from standin import Raw, completion, error, standin

from vps.errors import ContextOverflow, ModelFailure, Outage, TooManyImages
from vps.models.served.faults import read_fault


async def failure_from(reply, request, kind):
    with standin(lambda seen: reply) as server, pytest.raises(kind) as raised:
        model = served(server.model)
        await model.generate(request)
    assert "\n" not in str(raised.value)
    return raised.value, model, server


async def test_an_unreachable_server():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        with pytest.raises(Outage, match=f"Cannot reach {url} .*start the server"):
            await served(f"m@{url}").prepare()


@pytest.mark.parametrize(
    ("reply", "sentence"),
    [
        (error(401, "Incorrect API key provided: sk-ab***cd"), "put its key in VPS_API_KEY"),
        (Raw(400, [{"error": {"message": "API key not valid."}}]), "VPS_API_KEY"),
        (error(404, "The model `m` does not exist."), "no model 'standin'.*it has: standin"),
        (error(404, 'model "m" not found, try pulling it first'), "no model"),
        (error(404, "models/gemini-9 is not found for API version v1main"), "no model"),
        (error(404, "model: claude-9", type="not_found_error"), "no model"),
        (Raw(400, {"detail": "Server is pinned to 'a'; requested 'b'."}), "no model"),
        (error(400, "m is not a multimodal model"), "cannot see images"),
        (error(400, "this model does not support image input"), "cannot see images"),
        (error(400, "m is a text-only model"), "cannot see images"),
        (error(400, "Invalid content type. Only text is supported"), "cannot see images"),
        (error(400, "At most 0 image(s) may be provided in one prompt."), "cannot see images"),
        (error(500, "image input is not supported - hint: provide the mmproj"), "cannot see"),
        (error(404, "No endpoints found that support image input"), "cannot see images"),
        (error(429, "You exceeded your quota", code="insufficient_quota"), "no credit"),
        (error(429, "Slow down", {"Retry-After": 86400}), "at its limit"),
        (Raw(404, "<html><h1>Not Found</h1></html>"), r"no chat API .*\(Not Found\)"),
    ],
)
async def test_what_cannot_pass_is_not_retried(picture, reply, sentence):
    failure, _, server = await failure_from(reply, question(picture=picture), Outage)
    assert re.search(sentence, str(failure))
    assert server.count == 1
    assert "sk-ab" not in str(failure)


@pytest.mark.parametrize(
    ("reply", "limit"),
    [
        (error(400, "Your input is too big.", code="context_length_exceeded"), None),
        (error(400, "This model's maximum context length is 8192 tokens. You sent 9000."), 8192),
        (
            error(400, "The prompt (total length 9000) is too long to fit (context length 8192)"),
            8192,
        ),
        (
            error(400, "The prompt (length 9000) is longer than the maximum model length of 8192"),
            8192,
        ),
        (
            Raw(
                400,
                {"message": "It is longer than the model's context length (8192 tokens)."},
            ),
            8192,
        ),
        (
            Raw(
                400,
                {"message": "It exceeds the maximum allowed length (8186 tokens)."},
            ),
            8186,
        ),
        (
            error(
                400, "Too big", type="exceed_context_size_error", n_prompt_tokens=9000, n_ctx=8192
            ),
            8192,
        ),
        (error(500, "Context size has been exceeded."), None),
        (error(500, "no user query found in messages"), None),
        (
            Raw(
                400,
                {
                    "error": "Trying to keep the first 9000 tokens when context overflows, "
                    "the model is loaded with context length of only 4096 tokens"
                },
            ),
            4096,
        ),
        (Raw(200, {"error": "Trying to keep the first 9000 tokens"}), None),
        (
            Raw(
                400,
                {"detail": "The prompt has 9000 tokens, but the model takes at most 8192,"},
            ),
            8192,
        ),
        (error(400, "prompt is too long: 210000 tokens > 200000 maximum"), 200_000),
        (
            error(
                400, "input length and `max_tokens` exceed context limit: 199000 + 8192 > 200000"
            ),
            200_000,
        ),
        (Raw(413, "Request Entity Too Large"), None),
    ],
)
async def test_overflow_in_every_servers_words(reply, limit):
    failure, model, server = await failure_from(reply, question(), ContextOverflow)
    assert (failure.limit, model.context, server.count) == (limit, limit, 1)


async def test_a_reply_budget_that_alone_overflows_is_left_out():
    def serve(seen):
        too_long = error(400, "This model's maximum context length is 4096 tokens.")
        return too_long if "max_tokens" in seen.body else "ok"

    with standin(serve) as server:
        assert (await served(server.model).generate(question(max_tokens=4096))).message.text == "ok"


@pytest.mark.parametrize(
    "words", ["At most 2 image(s) may be provided in one prompt.", "Image count 3 exceeds limit 2."]
)
async def test_the_image_limit_is_learnt(picture, words):
    with standin(lambda seen: error(400, words) if len(seen.images) > 2 else "ok") as server:
        model = served(server.model)
        for _ in range(2):
            with pytest.raises(TooManyImages) as raised:
                await model.generate(question(picture=picture, images=3))
            assert raised.value.limit == 2
        await model.generate(question(picture=picture, images=2))
    assert server.count == 2


@pytest.mark.parametrize(
    "fault",
    [
        error(500, "Internal error", AT_ONCE),
        error(503, "Loading model", AT_ONCE),
        Raw(502, "<html>Bad Gateway</html>", AT_ONCE),
        Raw(408, "", AT_ONCE),
        Raw(0),
        Raw(200, ""),
        Raw(200, '{"choices": [{"mess'),
        Raw(200, {"error": {"code": 502, "message": "Provider returned error"}}, AT_ONCE),
        Raw(200, {"choices": [{"finish_reason": "error", "message": {"content": "Hal"}}]}, AT_ONCE),
        Raw(200, {"choices": [{"finish_reason": "abort", "message": {"content": "Hal"}}]}, AT_ONCE),
    ],
)
async def test_a_passing_fault_is_retried(fault):
    with standin(in_turn(fault, "ok")) as server:
        assert (await served(server.model).generate(question())).message.text == "ok"
    assert server.count == 2


@pytest.mark.parametrize("status", [429, 500])
async def test_there_is_one_layer_of_retries(status):
    _, _, server = await failure_from(error(status, "No", AT_ONCE), question(), Outage)
    assert server.count == 5


async def test_a_refusal_that_names_nothing_is_the_models_failure_once_it_has_answered():
    refusal = error(400, "Bad\nprompt.")
    replies = iter([refusal, "ok", refusal])
    with standin(lambda seen: next(replies)) as server:
        model = served(server.model)
        with pytest.raises(Outage, match="Bad prompt"):
            await model.generate(question())
        await model.generate(question())
        with pytest.raises(ModelFailure, match="Bad prompt"):
            await model.generate(question())
    assert server.count == 3


@pytest.mark.parametrize("reply", [completion(""), completion(None), Raw(200, {"choices": []})])
async def test_an_empty_reply_is_an_empty_message(reply):
    with standin(lambda seen: reply) as server:
        assert (await served(server.model).generate(question())).message.parts == ()


keys = st.sampled_from(["error", "message", "detail", "choices", "code", "metadata", "param"])
anything = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3),
)


@given(
    st.sampled_from([400, 429, 500]), anything, st.sampled_from(["", "nan", "-1", "soon", "inf"])
)
def test_any_error_body_is_read(status, body, wait):
    fault = read_fault(status, {"retry-after": wait}, json.dumps(body))
    assert fault.words
    assert fault.wait is None or fault.wait >= 0
