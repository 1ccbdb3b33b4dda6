"""Scoring and sampling with a transformers model."""

import inspect
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError
from functools import partial

import torch
from transformers.modeling_layers import GradientCheckpointingLayer

from vps.errors import ModelFailure
from vps.images.pixels import Pixels
from vps.models.chat import Chat
from vps.models.local.checkpoints import Checkpoint, first_sentence
from vps.models.local.engine import Draft, Engine, Job, Outcome
from vps.models.local.general.attention import attention_maps
from vps.models.local.general.batch import Batch, Row
from vps.models.local.general.encoding import Inputs, encode
from vps.models.local.general.features import Tower
from vps.models.local.general.pretrained import load_pretrained, quiet
from vps.models.local.general.sampling import draw_tokens, end_tokens, write_replies
from vps.models.local.general.unbatched import log_probability, steer
from vps.models.local.prompt import ProcessorTemplate

_ONE_IMAGE = Chat([{"role": "user", "content": [{"type": "image"}]}], [], [])


class GeneralEngine(ProcessorTemplate, Engine):
    def __init__(self, checkpoint: Checkpoint, device: str, precision: str | None) -> None:
        self.model, processor = load_pretrained(checkpoint, device, precision)
        config = self.model.config
        super().__init__(processor, config)
        self.model_type = config.model_type
        self.batch = 16 if device == "cpu" else 64  # the largest grid
        self._ends = end_tokens(self.model, self.tokenizer)
        takes = inspect.signature(self.model.forward).parameters
        usual = {"mm_encoder_outputs", "logits_to_keep", "position_ids"} <= set(takes)
        self.tower = Tower(self.model) if usual and not config.is_encoder_decoder else None
        self._running: Sequence[Job] = ()
        for module in self.model.modules():
            if isinstance(module, GradientCheckpointingLayer):
                module.register_forward_pre_hook(self._stop_if_unwanted)

    def knows(self, key: str) -> bool:
        return False  # the processor counts a view's tokens from its pixels

    def run(self, jobs: Sequence[Job], pixels: Mapping[str, Pixels]) -> None:
        with quiet(), torch.inference_mode():
            inputs = {}
            for job in jobs:
                try:
                    own = encode(self.processor, job.text, [pixels[s.key] for s in job.shown])
                except ValueError as error:
                    job.end(ModelFailure(f"The model refuses this input: {first_sentence(error)}."))
                    continue
                inputs[job] = own
                job.check_fit(own["input_ids"].shape[1], map(self._ids, job.continuations))
            self._run_or_halve(inputs, pixels)

    def _run_or_halve(self, inputs: Mapping[Job, Inputs], pixels: Mapping[str, Pixels]) -> None:
        jobs = self._running = [job for job in inputs if job.wanted]
        try:
            if jobs and self.tower:
                rows = self._rows(self.tower, {job: inputs[job] for job in jobs}, pixels)
                (self._sample if jobs[0].sampling else self._score)(jobs, rows)
            else:
                for job in jobs:
                    self._run_alone(job, inputs[job])
            return
        except CancelledError:
            return
        except torch.OutOfMemoryError:
            if len(jobs) == 1:
                jobs[0].end(ModelFailure("The GPU ran out of memory; lower the pixels setting."))
                return
        finally:
            self._running = ()
        for half in (jobs[: len(jobs) // 2], jobs[len(jobs) // 2 :]):
            self._run_or_halve({job: inputs[job] for job in half}, pixels)

    def _stop_if_unwanted(self, *_: object) -> None:
        if self._running and not any(job.wanted for job in self._running):
            raise CancelledError

    def _ids(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def _rows(
        self, tower: Tower, inputs: Mapping[Job, Inputs], pixels: Mapping[str, Pixels]
    ) -> list[Row]:
        owners = {shown.key: job for job in inputs for shown in job.shown}
        features = {key: tower.kept[key] for key in owners if key in tower.kept}
        new = {
            key: inputs[job]
            if len(job.shown) == 1
            else encode(self.processor, self.render(_ONE_IMAGE, None), [pixels[key]])
            for key, job in owners.items()
            if key not in features
        }
        features |= tower.encode(new)
        return [Row(own, [features[s.key] for s in job.shown]) for job, own in inputs.items()]

    def _score(self, jobs: Sequence[Job], rows: Sequence[Row]) -> None:
        batch = Batch(self.model, rows)
        scores = [[0.0] * len(job.continuations) for job in jobs]
        # Options that differ only in their last token, as "Yes" and "No" do, share a row.
        options: dict[tuple[int, tuple[int, ...]], list[tuple[int, list[int]]]] = {}
        for row, job in enumerate(jobs):
            for index, ids in enumerate(map(self._ids, job.continuations)):
                fed = (*batch.tails[row], *ids[:-1])
                options.setdefault((row, fed), []).append((index, ids))
        paths = sorted(options, key=lambda path: len(path[1]))
        for start in range(0, len(paths), self.batch):
            part = paths[start : start + self.batch]
            chosen, fed_tokens = [row for row, _ in part], [fed for _, fed in part]
            logits = batch.logits[chosen, None]
            if any(fed_tokens):
                logits = torch.cat([logits, batch.fork(chosen).read(fed_tokens)], 1)
            for (row, fed), own in zip(part, logits, strict=True):
                chances = own[len(batch.tails[row]) : len(fed) + 1].float().log_softmax(-1)
                for index, ids in options[row, fed]:
                    scores[row][index] = float(chances[list(range(len(ids))), ids].sum())
        by_job = dict(zip(jobs, rows, strict=True))
        maps = attention_maps(self.model, self.processor, by_job)
        for job, found in zip(jobs, scores, strict=True):
            job.end(Outcome(len(by_job[job].ids), found, attention=maps.get(job, ())))

    def _sample(self, jobs: Sequence[Job], rows: Sequence[Row]) -> None:
        prompts: dict[tuple[str, ...], tuple[Row, list[Draft]]] = {}
        for job, row in zip(jobs, rows, strict=True):
            _, drafts = prompts.setdefault((job.text, *(s.key for s in job.shown)), (row, []))
            drafts.append(self._draft(job, len(row.ids)))
        write_replies(self.model, list(prompts.values()))

    def _draft(self, job: Job, prompt_tokens: int) -> Draft:
        decode = partial(self.tokenizer.decode, skip_special_tokens=True)
        return Draft(job, prompt_tokens, self._ends, decode)

    def _run_alone(self, job: Job, inputs: Inputs) -> None:
        length = inputs["input_ids"].shape[1]
        if job.sampling:
            draft = self._draft(job, length)
            steer(self.model, inputs, lambda row: draw_tokens(row[None], [draft])[0], draft.most)
        else:
            options = map(self._ids, job.continuations)
            job.end(Outcome(length, [log_probability(self.model, inputs, ids) for ids in options]))
