"""Examples as rows, gathered by role into passes of about one size."""

import json
import logging
import random
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from vps.errors import InputError, ModelFailure
from vps.images import Picture
from vps.models import Request
from vps.settings import Settings
from vps.storage import replacing
from vps.supervision.examples import Example
from vps.training import processes
from vps.training.packing import Tree
from vps.training.passes import pass_size
from vps.training.policy import ROLES, Policy
from vps.training.rows import Role, Row
from vps.training.sft.config import SftConfig
from vps.training.sft.corpus import Corpus

log = logging.getLogger(__name__)


class Pass(NamedTuple):
    """Token ids take far more room than examples do, so they are made again when it is run."""

    role: Role
    examples: list[Example]
    tokens: int  # that are computed
    targets: int


class Batcher:
    def __init__(self, policy: Policy, settings: Settings, pictures: Mapping[str, Picture]) -> None:
        self.policy, self._pictures = policy, pictures
        self._settings = {"main": settings.role("model"), "reader": settings.role("reader")}
        self.too_long: list[tuple[Example, int]] = []  # with the tokens that each has

    def passes(self, examples: Iterable[Example], pass_tokens: int, max_tokens: int) -> list[Pass]:
        """Of examples of one role, in their order."""
        passes: list[Pass] = []
        rows: list[Row] = []  # of the last
        for example in examples:
            own = self.rows(example)
            if (longest := max(len(row.ids) for row in own)) > max_tokens:
                self.too_long.append((example, longest))
                continue
            if passes and (size := self._size([*rows, *own])) <= pass_tokens:
                together, rows = [*passes.pop().examples, example], [*rows, *own]
            else:
                together, rows, size = [example], own, self._size(own)
            passes.append(Pass(example.role, together, size, sum(len(r.targets) for r in rows)))
        return passes

    def rows(self, example: Example) -> list[Row]:
        """One for each of the assistant's turns, after the prompt that it has at inference."""
        messages, settings = example.messages, self._settings[example.role]
        turns = [at for at, message in enumerate(messages) if at and message.role == "assistant"]
        if not turns:
            raise InputError(f"The example {example.id} holds no reply to learn; remove it.")
        try:
            return [
                self.policy.encoder.reply(
                    Request(messages[:at], self._pictures, example.tools),
                    messages[at],
                    settings,
                    example.role,
                )
                for at in turns
            ]
        except ModelFailure as error:
            raise InputError(f"Cannot train on the example {example.id}. {error}") from None

    def see_ahead(self, passes: Iterable[Pass]) -> None:
        """Fill the cache of a frozen tower's features, so that each picture is decoded once."""
        if not (sight := self.policy.sight).frozen:
            return
        messages = (message for one in passes for e in one.examples for message in e.messages)
        views = {view: None for message in messages for view in message.views}
        own = set(processes.share(sorted(self._pictures)))
        new = [view for view in views if view.region.source in own and not sight.knows(view)]
        said = 0.0
        for done, view in enumerate(sorted(new, key=lambda view: view.region.source)):
            if time.monotonic() - said > 60:
                said = time.monotonic()
                log.info(f"Encoding views: {done:,} of {len(new):,}.")
            sight.features(view, self._pictures)

    def _size(self, rows: Sequence[Row]) -> int:
        return pass_size(self.policy.model.config, Tree(rows, self.policy.encoder))


def prepare(batcher: Batcher, corpus: Corpus, config: SftConfig) -> tuple[list[Pass], list[Pass]]:
    """The passes for training, and those for validation."""
    limit = min(config.max_tokens, batcher.policy.encoder.context)

    def passes(examples: Sequence[Example], most: int | None = None) -> list[Pass]:
        roles, size = by_role(examples, config.seed), config.optimiser.pass_tokens
        return [one for own in roles for one in batcher.passes(own[:most], size, limit)]

    training, held = passes(corpus.train), config.validation
    validation = passes(corpus.validation, held.max_examples) if held.every else []
    if batcher.too_long and processes.leads():
        with replacing(file := config.out / "too_long.jsonl") as lines:
            for example, tokens in batcher.too_long:
                named = example.model_dump(include={"id", "role", "split"})
                lines.write(json.dumps({"version": 1, **named, "tokens": tokens}) + "\n")
        log.warning(
            f"Left out {len(batcher.too_long):,} examples of more than {limit:,} tokens (the"
            f" longest has {max(tokens for _, tokens in batcher.too_long):,}); %s lists them.",
            file,
        )
    if not training:
        fix = "raise max_tokens" if batcher.too_long else "make data from more tasks"
        raise InputError(f"No example is left to train on; {fix}.")
    roles = [example.role for one in training for example in one.examples]
    log.info(
        f"An epoch has {roles.count('main'):,} main and {roles.count('reader'):,} reader examples:"
        f" {sum(one.targets for one in training):,} targets,"
        f" {sum(one.tokens for one in training):,} tokens to compute."
    )
    batcher.see_ahead([*training, *validation])
    return training, validation


def by_role(examples: Sequence[Example], seed: int) -> list[list[Example]]:
    """Each role's examples, shuffled by their first view: those with the same share the most."""
    firsts = [next((v for m in e.messages for v in m.views), e.task) for e in examples]
    distinct = sorted(set(firsts), key=repr)
    random.Random(seed).shuffle(distinct)
    places = {first: place for place, first in enumerate(distinct)}
    # A folder that is named twice must not meet itself in one pass.
    copies: dict[tuple[str, str], int] = {}
    keyed = []
    for example, first in zip(examples, firsts, strict=True):
        key = (example.role, example.id)
        copies[key] = copies.get(key, 0) + 1
        keyed.append(((copies[key], places[first]), example))
    ordered = [example for _, example in sorted(keyed, key=lambda pair: pair[0])]
    return [[example for example in ordered if example.role == role] for role in ROLES]
