"""One SFT run, from its config file to its checkpoint. The same command resumes it."""

import json
import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError
from transformers import TrainerState, TrainingArguments
from transformers.trainer import TRAINER_STATE_NAME

from vps.errors import InputError
from vps.models import Family, family_of
from vps.models.local.general.pretrained import quiet
from vps.settings import Settings
from vps.storage import differences, explain, locked, replacing, write_json, writing
from vps.supervision.student import student_agent
from vps.training.checkpoints import save_checkpoint
from vps.training.config import load_config
from vps.training.logs import Log, require_trackers
from vps.training.policy import Policy
from vps.training.sft.batches import Passes, by_role
from vps.training.sft.config import SftConfig
from vps.training.sft.corpus import Corpus, Pictures, read_corpus
from vps.training.sft.trainer import STATE, SftTrainer, arguments

log = logging.getLogger(__name__)

_MAY_CHANGE = {"data", "out", "save_every", "log_every", "report_to", "validation"}


class _Setup(BaseModel):
    """What must stay the same for a run to be resumed."""

    version: Literal[1] = 1
    config: dict[str, object]
    examples: str


def train(path: Path, assignments: Sequence[str] = ()) -> Path | None:
    """Returns the checkpoint's folder, in the process that wrote it."""
    config = load_config(SftConfig, path, assignments)
    require_trackers(config.report_to)
    corpus, args = read_corpus(config.data), arguments(config)
    leads, folder = args.process_index == 0, config.out / "checkpoint"
    with ExitStack() as stack:
        if not leads:
            logging.getLogger("vps").setLevel(logging.ERROR)
        with args.main_process_first(local=False):
            policy = Policy(config.policy, _device(args), seed=config.seed)
            _check_student(corpus, policy)
            if leads:
                stack.enter_context(locked(config.out))
                _claim(config, corpus)
            prompts = corpus.student.write_prompts(config.out / STATE / "prompts")
        settings = Settings.model_validate(corpus.student.settings | {"prompts": prompts})
        step, state = _last_state(config.out)
        pictures = stack.enter_context(closing(Pictures([*corpus.train, *corpus.validation])))
        training, validation = (Passes(policy, settings, pictures) for _ in range(2))
        _fill(config, corpus, policy, training, validation, leads)
        _see_ahead(policy, [training, validation], pictures, args)

        def publish() -> None:
            save_checkpoint(
                policy,
                folder,
                stage="sft",
                config=config.model_dump(mode="json"),
                settings=settings,
                pools=corpus.pools,
                write=leads,
            )

        record = Log(config.out, config.report_to, step or None) if leads else None
        if record:
            stack.callback(record.close)
        if state:
            log.info("Resuming after step %s.", step)
        with quiet(), writing(config.out):
            trainer = SftTrainer(policy, args, training, validation, record, publish)
            trainer.train(resume_from_checkpoint=str(state) if state else None)
            publish()
    return folder if leads else None


def _device(args: TrainingArguments) -> str:
    return "cpu" if args.device.type == "cpu" else str(args.device)


def _check_student(corpus: Corpus, policy: Policy) -> None:
    """Views are sized and boxes written for one family of models."""
    named = Settings.model_validate({"model": {"name": corpus.student.name}})
    meant, own = student_agent(named).main.family, family_of(policy.model.config.model_type)
    if meant != Family() and (meant.frame, meant.step) != (own.frame, own.step):
        raise InputError(
            f"The data was made for {corpus.student.name}, which sees pictures otherwise than"
            f" {policy.base_name}; make it again with that as --model."
        )


def _claim(config: SftConfig, corpus: Corpus) -> None:
    file = config.out / ".setup.json"
    setup = _Setup(
        config=config.model_dump(mode="json", exclude=_MAY_CHANGE), examples=corpus.digest
    )
    if not file.exists():
        if any(not entry.name.startswith(".") for entry in config.out.iterdir()):
            raise InputError(f"{config.out} holds other files; set `out` to a new folder.")
    elif _last_state(config.out)[1] or (config.out / "checkpoint").exists():
        try:
            changed = differences(_Setup.model_validate_json(file.read_bytes()), setup)
        except ValidationError:
            raise InputError(
                f"{config.out} holds another kind of run; set another `out`."
            ) from None
        if changed:
            named = {key.removeprefix("config."): both for key, both in changed.items()}
            raise InputError(
                f"{config.out} holds another run ({explain(named)}); set another `out`."
            )
    write_json(file, setup)


def _last_state(out: Path) -> tuple[int, Path | None]:
    """The last step that was saved whole. Trainer writes its own state last."""
    whole: dict[int, Path] = {}
    for file in out.glob(f"{STATE}/checkpoint-*/{TRAINER_STATE_NAME}"):
        with suppress(ValueError):
            whole[TrainerState.load_from_json(str(file)).global_step] = file.parent
    return max(whole.items()) if whole else (0, None)


def _fill(
    config: SftConfig,
    corpus: Corpus,
    policy: Policy,
    training: Passes,
    validation: Passes,
    leads: bool,
) -> None:
    limit, size = min(config.max_tokens, policy.encoder.context), config.optimiser.pass_tokens
    for examples in by_role(corpus.train, config.seed):
        training.fill(examples, size, limit)
    for examples in by_role(corpus.validation, config.seed):
        validation.fill(examples[: config.validation.max_examples], size, limit)
    if (too_long := training.too_long + validation.too_long) and leads:
        with replacing(file := config.out / "too_long.jsonl") as lines:
            lines.writelines(json.dumps({"version": 1} | e._asdict()) + "\n" for e in too_long)
        log.warning(
            f"Left out {len(too_long):,} examples of more than {limit:,} tokens (the longest has"
            f" {max(e.tokens for e in too_long):,}); %s lists them.",
            file,
        )
    if not len(training):
        fix = "raise max_tokens" if training.too_long else "make data from more tasks"
        raise InputError(f"No example is left to train on; {fix}.")
    roles = [example.role for group in training.groups for example in group]
    log.info(
        f"An epoch has {roles.count('main'):,} main and {roles.count('reader'):,} reader examples:"
        f" {training.targets:,} targets, {training.tokens:,} tokens to compute,"
        f" {-(-len(training) // config.optimiser.passes):,} steps."
    )


def _see_ahead(
    policy: Policy, sets: Sequence[Passes], pictures: Pictures, args: TrainingArguments
) -> None:
    """Fill the cache of a frozen tower's features, so that each picture is decoded once."""
    if not policy.sight.frozen:
        return
    examples = (example for passes in sets for group in passes.groups for example in group)
    views = {view: None for e in examples for message in e.messages for view in message.views}
    own = set(sorted(pictures)[args.process_index :: args.world_size])
    new = [view for view in views if view.region.source in own and not policy.sight.knows(view)]
    said = 0.0
    for done, view in enumerate(sorted(new, key=lambda view: view.region.source)):
        if time.monotonic() - said > 60:
            said = time.monotonic()
            log.info(f"Encoding views: {done:,} of {len(new):,}.")
        policy.sight.features(view, pictures)
