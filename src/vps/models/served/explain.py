"""The one sentence that a user reads when a server has failed for good."""

import re
from collections.abc import Sequence
from textwrap import shorten

from vps.errors import ContextOverflow, ModelFailure, Outage, TooManyImages, VpsError
from vps.models.served.address import Address
from vps.models.served.faults import Fault, Kind
from vps.models.served.providers import OLLAMA


def explain(fault: Fault, address: Address, offered: Sequence[str], images: int = 0) -> VpsError:
    """`offered` are the server's models, and `images` counts those in the request."""
    name, url = address.name, address.access.url
    said = shorten(fault.words[:1000], 240, placeholder="…").rstrip(".")
    match fault.kind:
        case Kind.UNREACHABLE:
            fix = "start the server" if address.provider.self_hosted else "check the network"
            return Outage(f"Cannot reach {url} ({said}); {fix}, or correct the address.")
        case Kind.NO_API:
            return Outage(f"There is no chat API at {url} ({said}); check the address and its /v1.")
        case Kind.NO_KEY:
            about_key = re.search(r"key|token|bearer", said, re.I)  # such words may hold part of it
            why = "no valid key" if about_key else said
            return Outage(f"{url} refused access ({why}); {address.access.key_advice}.")
        case Kind.NO_CREDIT:
            return Outage(
                f"The account at {url} has no credit left; add some, or use another model."
            )
        case Kind.NO_MODEL:
            fix = f"name one that it has: {some_of(offered)}" if offered else "check the name"
            pull = f"run `ollama pull {address.model}` or " if address.provider is OLLAMA else ""
            return Outage(f"{url} has no model {address.model!r}; {pull}{fix}.")
        case Kind.NO_VISION:
            return Outage(f"{name} cannot see images ({said}); name a vision-language model.")
        case Kind.RATE_LIMITED | Kind.CROWDED:
            return Outage(f"{url} is at its limit ({said}); try later, or lower --concurrency.")
        case Kind.STALLED:
            return Outage(f"{name} gave {said}; check the server, or raise the setting timeout.")
        case Kind.PASSING:
            return Outage(f"{url} keeps failing ({said}); check the server, or try later.")
        case Kind.TOO_MANY_IMAGES | Kind.TOO_LARGE if images > 1:
            message = f"{name} does not take {images} images at once ({said}); raise its limit."
            return TooManyImages(message, fault.limit)
        case Kind.OVERFLOW | Kind.TOO_LARGE:
            fix = f"raise {address.provider.more_context}, or lower the setting pixels"
            return ContextOverflow(
                f"The request is too long for {name} ({said}); {fix}.", fault.limit
            )
        case _:
            return ModelFailure(f"{name} refused the request ({said}); run `vps doctor` on it.")


def some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return ", ".join(names[:8]) + more
