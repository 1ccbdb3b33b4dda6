"""From a model's string to its server, and to the one key that this server may be given."""

import os
import re
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlsplit

from vps.errors import InputError
from vps.models.naming import split_address
from vps.models.served.providers import ANY_SERVER, OLLAMA, OPENAI, PROVIDERS, Provider
from vps.settings import ModelSettings

_SECRET_PARAMETER = re.compile(r"key|token|secret|sig|pass|code|auth", re.IGNORECASE)
_OPENAI_ACCOUNT = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


@dataclass(frozen=True)
class Access:
    """How to reach a server. Only `url` and `key_advice` are safe to show."""

    url: str
    key_advice: str
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    query: tuple[tuple[str, str], ...] = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)

    def redact(self, text: str, shortest: int = 3) -> str:
        for secret in self.secrets:
            if len(secret) >= shortest:
                text = text.replace(secret, "[key]")
        return text


@dataclass(frozen=True)
class Address:
    name: str  # the model's string, without any key
    model: str  # what the server calls it; empty for its only model
    provider: Provider
    access: Access


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def locate(settings: ModelSettings, main: str | None) -> Address:
    prefix, model, parts = _split(settings.name or "")
    path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
    url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"
    if prefix:
        provider, name = PROVIDERS[prefix], f"{prefix}:{model}"
        variables = (
            ("OLLAMA_API_KEY",) if parts.hostname == "ollama.com" else provider.key_variables
        )
    else:
        known = (p for p in PROVIDERS.values() if _origin(urlsplit(p.url)) == _origin(parts))
        provider, name = next(known, ANY_SERVER), f"{model}@{url}" if model else url
        variables = ("VPS_API_KEY",) if _is_server_of(main, parts) else ()
    if settings.api_key_env:
        # Many keys would pass for a name, and a name is repeated in errors.
        named = re.fullmatch(r"[A-Z_][A-Z\d_]*", settings.api_key_env)
        if not named and settings.api_key_env not in os.environ:
            raise InputError("The setting api_key_env takes the name of a set variable, not a key.")
        variables = (settings.api_key_env,)
    variable, key = _read_key(variables)
    if variable and not key and (prefix or settings.api_key_env):
        raise InputError(f"{name} needs a key: set the environment variable {variable}.")
    if variable:
        advice = f"{'check the key in' if key else 'put its key in'} {variable}"
    else:
        advice = "put its key in a variable, and name that in the setting api_key_env"
    account = prefix and provider is OPENAI
    headers = {h: os.environ[v] for h, v in _OPENAI_ACCOUNT.items() if account and v in os.environ}
    return Address(name, model, provider, _access(url, parts, key, advice, headers))


def _access(url: str, parts: SplitResult, key: str, advice: str, headers: dict[str, str]) -> Access:
    query = tuple(parse_qsl(parts.query))
    secrets = [key, *(value for name, value in query if _SECRET_PARAMETER.search(name))]
    if parts.username or parts.password:
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        login = b64encode(f"{user}:{password}".encode()).decode()
        headers["Authorization"], advice = f"Basic {login}", "check the login in its URL"
        secrets += [login, password or user]
    elif key:
        headers["Authorization"] = f"Bearer {key}"
    spellings = {form for secret in secrets if secret for form in (secret, quote(secret, safe=""))}
    longest_first = sorted(spellings, key=lambda secret: (-len(secret), secret))
    return Access(url, advice, tuple(headers.items()), query, tuple(longest_first))


def _split(name: str) -> tuple[str, str, SplitResult]:
    """The provider's prefix if there is one, the model and the server's URL."""
    model, url = split_address(name)
    if url:
        return "", model, _parse(url, "The model's URL")
    prefix, _, model = name.strip().partition(":")
    provider = PROVIDERS.get(prefix.lower())
    if provider is None or not model:
        # The string is not repeated, since a mistyped URL may hold a key.
        raise InputError(
            "A served model is named NAME@http://HOST:PORT/v1 or PROVIDER:NAME, "
            f"where PROVIDER is one of {', '.join(PROVIDERS)}."
        )
    url = os.environ.get(provider.url_variable, "").strip() or provider.url
    if provider is OLLAMA and "://" not in url:  # its variable may hold a bare host or port
        host = re.sub(r"^(0\.0\.0\.0)?(?=:|$)", "localhost", url.rstrip("/"))
        url = f"http://{host}" if re.search(r":\d+$", host) else f"http://{host}:11434"
    return prefix.lower(), model, _parse(url, provider.url_variable)


def _parse(url: str, what: str) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(url)
        # An @ further on means a login with an unescaped character, which would pass for a path.
        stray = "@" in parts.path + parts.fragment or re.search(r"[\s\x00-\x1f]", url)
        if parts.scheme in ("http", "https") and _origin(parts)[1] and not stray:
            return parts
    raise InputError(f"{what} is not of the form http://HOST:PORT/v1.")


def _origin(parts: SplitResult) -> tuple[str, str | None, int]:
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _is_server_of(main: str | None, parts: SplitResult) -> bool:
    _, url = split_address(main or "")
    return bool(url and _origin(_parse(url, "The model's URL")) == _origin(parts))


def _read_key(variables: tuple[str, ...]) -> tuple[str, str]:
    """The first of `variables` that is set, or else the first, and its value."""
    for variable in variables:
        if key := os.environ.get(variable, "").strip():
            if not (key.isascii() and key.isprintable()):
                raise InputError(f"The key in {variable} holds a character that no key has.")
            return variable, key
    return variables[0] if variables else "", ""
