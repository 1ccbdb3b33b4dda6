"""What a server's list of models tells about one of them."""

from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from vps.errors import Outage
from vps.models.served.address import Address
from vps.models.served.explain import explain, some_of
from vps.models.served.faults import Fault, Kind
from vps.models.served.providers import OLLAMA
from vps.models.served.replies import Lenient
from vps.models.served.server import Terms, server_at
from vps.settings import ModelSettings

_TIMEOUT = 10  # seconds


class _Meta(Lenient):
    n_ctx: int = 0


class Listed(Lenient):
    id: str
    root: str = ""  # vLLM's: the weights behind an alias
    owned_by: str = ""
    status: Any = None
    max_model_len: int = 0  # vLLM's and SGLang's
    context_length: int = 0
    meta: _Meta = _Meta()  # llama-server's

    @property
    def context(self) -> int | None:
        return self.max_model_len or self.meta.n_ctx or self.context_length or None

    @property
    def on_llama_server(self) -> bool:
        return self.owned_by == "llamacpp"

    @property
    def on_transformers_serve(self) -> bool:
        return isinstance(self.status, dict) and not self.on_llama_server


class _Listing(Lenient):
    data: tuple[Listed, ...] = ()


UNLISTED = Listed(id="")


async def look_up(address: Address, settings: ModelSettings) -> tuple[Address, Listed, list[str]]:
    """The address with its gaps filled, the model's entry, and the names of all the models."""
    if address.model and not address.provider.self_hosted:
        return address, UNLISTED, []
    listing = await _fetch(address, settings)
    names = [listed.id for listed in listing]
    if not address.model:
        if len(names) != 1:
            has = f"has several models ({some_of(names)})" if names else "lists no model"
            raise Outage(f"{address.name} {has}; name one, as NAME@{address.name}.")
        address = replace(address, model=names[0], name=f"{names[0]}@{address.name}")
    if any(listed.owned_by == "library" for listed in listing):
        address = replace(address, provider=OLLAMA)
    if len(listing) == 1 and listing[0].on_llama_server:  # it answers to any name
        return address, listing[0], names
    return address, next((each for each in listing if each.id == address.model), UNLISTED), names


async def _fetch(address: Address, settings: ModelSettings) -> tuple[Listed, ...]:
    concurrency = settings.concurrency or address.provider.concurrency
    terms = Terms("", concurrency, min(1, settings.retries), settings.timeout or _TIMEOUT)
    try:
        text = await server_at(address.access.url).send(address.access, "/models", None, terms)
        return _Listing.model_validate_json(text).data
    except ValidationError:
        return ()
    except Fault as fault:
        if fault.kind in (Kind.UNREACHABLE, Kind.STALLED) or not address.model:
            raise explain(fault, address, ()) from None
        return ()  # some servers that chat well keep no list
