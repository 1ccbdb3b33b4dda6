"""Scoring and sampling on the compiled graphs."""

import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from vps.errors import InputError
from vps.images.pixels import Pixels
from vps.models.chat import Chat
from vps.models.local.checkpoints import Checkpoint
from vps.models.local.drafting import Drafter
from vps.models.local.engine import Chances, Draft, Engine, Job, Outcome
from vps.models.local.pointing import END, IMAGE, attention_gain, name_tokens
from vps.models.local.tuned.build import Builder
from vps.models.local.tuned.layout import Layout
from vps.models.local.tuned.tree import Node, Token, lineage
from vps.models.local.tuned.weights import Floats

_OPENING = "<|im_start|>User:<fake_token_around_image><global-img>"  # what usually precedes a tile
_GROUP_BYTES = 128 * 2**20  # of keys and values, for the prompts that are worked on together
_LOGIT_ROWS = 64  # at a time, since each is as long as the vocabulary


class TunedEngine(Engine):
    batch = 24

    def __init__(self, checkpoint: Checkpoint, layout: Layout, stop: threading.Event) -> None:
        self.model_type, self.context = checkpoint.config["model_type"], layout.context
        self._layout = layout
        folder = checkpoint.processor_folder
        self._tokenizer = Tokenizer.from_buffer((folder / "tokenizer.json").read_bytes())
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        added = self._tokenizer.get_added_tokens_decoder().values()
        self.special_tokens = [token.content for token in added if token.special]
        self._image, self._end = self._ids(IMAGE + END)
        templates = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        self._template = templates.from_string(_read_template(folder))
        parts = Builder(checkpoint, layout, stop).parts(self._ids(_OPENING))
        self.tower, self._decoder, self._head = parts
        self._drafter = Drafter()
        self._promised: dict[str, Floats | None] = {}  # since another engine may use the tower too

    def render(self, chat: Chat, thinking: bool | None) -> str:
        return self._template.render(messages=chat.messages, add_generation_prompt=True)

    def knows(self, key: str) -> bool:
        self._promised[key] = self.tower.recall(key)
        return self._promised[key] is not None

    def encode(self, job: Job) -> list[Token]:
        """The prompt's tokens, in which each image token names a row of its view's features."""
        first, *rest = job.text.split(IMAGE)
        pieces, rows = [first], []
        for shown, text in zip(job.shown, rest, strict=True):
            placeholder, key = self._layout.placeholder(shown.view.size), shown.key
            pieces += [placeholder, text]
            rows += [(key, row) for row in range(placeholder.count(IMAGE))]
        next_row = iter(rows).__next__
        return [next_row() if id == self._image else id for id in self._ids("".join(pieces))]

    def run(self, jobs: Sequence[Job], pixels: Mapping[str, Pixels]) -> None:
        prompts = {job: self.encode(job) for job in jobs}
        options = {job: [self._ids(text) for text in job.continuations] for job in jobs}
        for job in jobs:
            job.check_fit(len(prompts[job]), options[job])
        features = self._see(jobs, pixels)
        most = _GROUP_BYTES // self._decoder.node_bytes
        for group in _groups({job: len(prompts[job]) for job in jobs}, most):
            ends = {job: self._decoder.path(prompts[job])[-1] for job in group if job.wanted}
            used = list(ends.values())
            try:
                if jobs[0].sampling:
                    self._sample(ends, features, used)
                else:
                    self._score(ends, options, features, used)
            finally:
                self._decoder.trim(used)

    def _ids(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def _see(self, jobs: Sequence[Job], pixels: Mapping[str, Pixels]) -> dict[str, Floats]:
        features = {key: known for key, known in self._promised.items() if known is not None}
        self._promised.clear()
        needs: dict[str, list[Job]] = {}
        for job in jobs:
            for key in sorted({s.key for s in job.shown if job.wanted} - features.keys()):
                needs.setdefault(key, []).append(job)
        keys = list(needs)
        found = self.tower.features_of(
            [pixels[key] for key in keys], lambda at: any(job.wanted for job in needs[keys[at]])
        )
        for index, new in found.items():
            features[keys[index]] = new
            self.tower.keep(keys[index], new)
        return features

    def _logits(self, nodes: Sequence[Node]) -> Iterator[Floats]:
        """A row for each node, good until the next is taken."""
        for start in range(0, len(nodes), _LOGIT_ROWS):
            hidden = np.array([[node.hidden for node in nodes[start : start + _LOGIT_ROWS]]])
            yield from self._head.run([hidden])[0][0]

    def _score(
        self,
        ends: Mapping[Job, Node],
        options: Mapping[Job, list[list[int]]],
        features: Mapping[str, Floats],
        used: list[Node],
    ) -> None:
        scores = {job: [0.0] * len(options[job]) for job in ends}
        reads: dict[Node, list[tuple[Job, int, int]]] = {}  # which token each option needs there
        for job, end in ends.items():
            for index, ids in enumerate(options[job]):
                for node, id in zip([end, *self._decoder.path(ids[:-1], end)], ids, strict=False):
                    reads.setdefault(node, []).append((job, index, id))
        nodes = list(reads)
        used += nodes
        self._decoder.compute(nodes, features, lambda: any(job.wanted for job in ends))
        if not any(job.wanted for job in ends):
            return
        for node, logits in zip(nodes, self._logits(nodes), strict=True):
            total = logits.max() + np.log(np.exp(logits - logits.max()).sum())
            for job, index, id in reads[node]:
                scores[job][index] += float(logits[id] - total)
        for job, end in ends.items():
            job.end(Outcome(end.position + 1, scores[job], attention=self._attention(job, end)))

    def _attention(self, job: Job, end: Node) -> list[list[float]]:
        one_tile = len(job.shown) == 1 and not self._layout.grid(job.shown[0].view.size)
        if job.about and one_tile and (places := name_tokens(job.text, job.about, self._tokenizer)):
            return attention_gain(self._decoder.attention(end, places))
        return []

    def _sample(
        self, ends: Mapping[Job, Node], features: Mapping[str, Floats], used: list[Node]
    ) -> None:
        """Each pass also checks guesses at what follows, and keeps those that are drawn anyway."""
        tips = dict(ends)
        drafts = {
            job: Draft(job, end.position + 1, [self._end], self._tokenizer.decode)
            for job, end in ends.items()
        }
        ids = {
            job: [n.token if isinstance(n.token, int) else self._image for n in lineage([end])]
            for job, end in ends.items()
        }

        def wanted() -> bool:
            return any(job.wanted for job in drafts)

        while tips := {job: tip for job, tip in tips.items() if job.wanted}:
            # The more replies share a pass, the less a right guess saves.
            least = (len(tips) + 2) / (len(tips) + 32)
            steps = [
                (job, node)
                for job, tip in tips.items()
                for node in [tip, *self._decoder.path(self._drafter.propose(ids[job], least), tip)]
            ]
            used += (nodes := [node for _, node in steps])
            self._decoder.compute(nodes, features, wanted)
            if not wanted():
                return
            for (job, node), logits in zip(steps, self._logits(nodes), strict=True):
                if node is tips[job] and job.wanted:
                    ids[job].append(drafts[job].draw(Chances(logits, drafts[job].sampling)))
                    (tips[job],) = self._decoder.path(ids[job][-1:], node)
                    used.append(tips[job])
            for job in tips:
                if not job.wanted:
                    self._drafter.learn(ids[job], ends[job].position + 1)
            self._decoder.trim(used)
            used[:] = tips.values()


def _groups(lengths: Mapping[Job, int], most: int) -> list[list[Job]]:
    groups: list[list[Job]] = []
    for job, length in lengths.items():
        if not groups or sum(map(lengths.__getitem__, groups[-1])) + length > most:
            groups.append([])
        groups[-1].append(job)
    return groups


def _read_template(folder: Path) -> str:
    if (folder / "chat_template.jinja").is_file():
        return (folder / "chat_template.jinja").read_text(encoding="utf-8")
    if (folder / "chat_template.json").is_file():
        return str(json.loads((folder / "chat_template.json").read_bytes())["chat_template"])
    raise InputError(f"{folder} holds no chat template; save the model's processor there too.")
