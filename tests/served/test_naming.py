"""Addresses and keys. Only stand-ins are ever contacted."""

import logging
from base64 import b64encode

import pytest
from asking import question, served
from standin import Raw, error, standin

from vps.errors import InputError, Outage
from vps.models import open_model
from vps.models.served.address import locate
from vps.settings import ModelSettings, load_settings

KEY = "sk-0123456789abcdef"


def address(name):
    return locate(ModelSettings(name=name), main=name)


@pytest.mark.parametrize(
    ("prefix", "url"),
    [
        ("openai", "https://api.openai.com/v1"),
        ("gemini", "https://generativelanguage.googleapis.com/v1beta/openai"),
        ("anthropic", "https://api.anthropic.com/v1"),
        ("openrouter", "https://openrouter.ai/api/v1"),
    ],
)
def test_a_provider_has_its_own_address_and_key(monkeypatch, prefix, url):
    variable = f"{prefix.upper()}_API_KEY"
    monkeypatch.setenv("VPS_API_KEY", "not-this-one")
    with pytest.raises(InputError, match=variable):
        address(f"{prefix}:a/b:free")
    monkeypatch.setenv(variable, f"{KEY}\n")
    found = address(f"{prefix}:a/b:free")
    assert (found.model, found.access.url) == ("a/b:free", url)
    assert dict(found.access.headers)["Authorization"] == f"Bearer {KEY}"
    assert KEY not in repr(found)


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://localhost:11434/v1"),
        ("0.0.0.0", "http://localhost:11434/v1"),
        (":9", "http://localhost:9/v1"),
        ("box.example", "http://box.example:11434/v1"),
        ("https://box.example/", "https://box.example/v1"),
    ],
)
def test_ollamas_address(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert address("ollama:qwen3-vl:8b").access.url == url


@pytest.mark.parametrize("end", ["", "/", "/v1", "/v1/", "/v1/chat/completions"])
def test_a_url_as_people_paste_it(end):
    found = address(f"org/model@main@http://box.example:8000{end}")
    assert (found.model, found.access.url) == ("org/model@main", "http://box.example:8000/v1")


@pytest.mark.parametrize(
    "name",
    ["olama:x", "ollama:", "m@box:8000", "m@http://", "http://box:port", f"http://me:1/{KEY}@box"],
)
def test_a_mistyped_name_is_explained_and_not_repeated(name):
    with pytest.raises(InputError, match="HOST:PORT") as raised:
        address(name)
    assert KEY not in str(raised.value)


async def test_a_bare_url_means_the_only_model():
    with standin(lambda seen: "ok", name="Qwen/Qwen3-VL-8B", context=9000) as server:
        model = served(server.url)
        await model.generate(question())
    assert (model.name, model.context, model.family.frame) == (server.model, 9000, "thousand")
    assert server.requests[0]["model"] == "Qwen/Qwen3-VL-8B"
    assert model.concurrency >= 16


async def test_a_bare_url_with_several_models_lists_them():
    listing = Raw(200, {"data": [{"id": "one"}, {"id": "two"}]})
    with standin(str, listing=listing) as server, pytest.raises(Outage, match="one, two"):
        await served(server.url).prepare()


@pytest.mark.parametrize("listing", [Raw(404), Raw(200, {"data": 3}), error(403, "No scope")])
async def test_a_server_without_a_list_of_models_works(listing):
    with standin(lambda seen: "ok", listing=listing) as server:
        assert (await served(server.model).generate(question())).message.text == "ok"


async def test_ollama_gets_its_defaults_by_prefix_or_by_its_list(monkeypatch):
    listing = Raw(200, {"data": [{"id": "standin", "owned_by": "library"}]})
    with standin(lambda seen: "ok", listing=listing) as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url)
        for model in served("ollama:standin", thinking=False), served(server.model, thinking=False):
            await model.generate(question())
            assert (model.concurrency, model.context) == (4, 4096)
    assert [body["reasoning_effort"] for body in server.requests] == ["none", "none"]


async def test_a_key_goes_only_to_its_own_server(monkeypatch):
    ambient = ["API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"]
    for name in ambient:
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gate: ambient\nAuthorization: ambient")
    monkeypatch.setenv("VPS_API_KEY", KEY)
    monkeypatch.setenv("JUDGE_KEY", "the-judges")
    with standin(lambda seen: "ok") as main, standin(lambda seen: "ok") as other:
        judge = {"name": other.model, "api_key_env": "JUDGE_KEY"}
        settings = load_settings(model=main.model, reader=other.model, judge=judge)
        for role in ("model", "reader", "judge"):
            await open_model(settings, role).generate(question())
        beside = load_settings(model=main.model, reader=f"small@{main.url}")
        await open_model(beside, "reader").generate(question())
    assert [seen.headers["authorization"] for seen in main.seen] == [f"Bearer {KEY}"] * 2
    assert [seen.headers.get("authorization") for seen in other.seen] == [None, "Bearer the-judges"]
    assert "ambient" not in repr([main.seen, main.lookups, other.seen, other.lookups])
    assert KEY not in repr(other.lookups)


async def test_openai_gets_its_key_and_account(monkeypatch):
    with standin(lambda seen: "ok") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
        await served("openai:gpt").generate(question(max_tokens=9))
    [seen] = server.seen
    assert seen.headers["authorization"] == f"Bearer {KEY}"
    assert seen.headers["openai-organization"] == "org-1"
    assert (seen.body["max_completion_tokens"], "max_tokens" in seen.body) == (9, False)


@pytest.mark.parametrize("status", [200, 400, 401, 500])
@pytest.mark.parametrize("place", ["variable", "login", "query"])
async def test_a_key_is_sent_and_never_shown(monkeypatch, caplog, place, status):
    def echo(seen):
        sent = f"{seen.headers.get('authorization')} {seen.path}"
        return sent if status == 200 else error(status, sent)

    caplog.set_level(logging.DEBUG)
    login = b64encode(f"me:{KEY}".encode()).decode()
    with standin(echo) as server:
        name = {
            "variable": server.model,
            "login": server.model.replace("://", f"://me:{KEY}@"),
            "query": f"{server.model}?api-key={KEY}",
        }[place]
        if place == "variable":
            monkeypatch.setenv("VPS_API_KEY", KEY)
        model = served(name, retries=0)
        try:
            outcome = repr(await model.generate(question()))
        except Exception as failure:
            outcome = repr(failure)
    assert (login if place == "login" else KEY) in repr(server.seen)
    shown = outcome + model.name + repr(model.settings) + caplog.text
    assert KEY not in shown and login not in shown


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"])
async def test_neither_a_redirect_nor_a_proxy_takes_a_request_elsewhere(monkeypatch, host):
    for name in ("NO_PROXY", "no_proxy", "http_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("VPS_API_KEY", KEY)
    with standin(lambda seen: "ok") as elsewhere:
        monkeypatch.setenv("HTTP_PROXY", elsewhere.url.removesuffix("/v1"))
        moved = Raw(307, headers={"Location": f"{elsewhere.url}/chat/completions"})
        with standin(lambda seen: moved) as server, pytest.raises(Outage, match="redirects"):
            await served(server.model.replace("127.0.0.1", host)).generate(question())
    assert (server.count, elsewhere.count) == (1, 0)


@pytest.mark.parametrize("key", [KEY, "hf_aB3dE5gH7jK9"])
def test_a_key_given_in_place_of_its_variable_is_not_shown(key):
    with pytest.raises(InputError, match="name of a set variable") as raised:
        served("m@http://box.example", api_key_env=key)
    assert key not in str(raised.value)
