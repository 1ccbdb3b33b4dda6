"""transformers' Trainer, told how to score a pass and what to keep."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import EvalPrediction, PrinterCallback, Trainer, TrainingArguments
from transformers.utils import SAFE_WEIGHTS_NAME

from vps.errors import InputError
from vps.training.group import PATIENCE
from vps.training.logs import Log
from vps.training.policy import ROLES, Policy
from vps.training.sft.batches import Passes
from vps.training.sft.config import SftConfig

STATE = "state"


class _OneDevice(TrainingArguments):
    @property
    def n_gpu(self) -> int:
        """Seeing several GPUs, a lone process would take a pass for each, and train on one."""
        return min(1, int(super().n_gpu))


def arguments(config: SftConfig) -> TrainingArguments:
    """Making these starts the processes' group, and picks this one's device."""
    own = config.optimiser
    on_cpu = not torch.accelerator.is_available()
    made = _OneDevice(
        output_dir=str(config.out / STATE),
        use_cpu=on_cpu,
        seed=config.seed,
        num_train_epochs=config.epochs,
        per_device_train_batch_size=1,
        per_device_eval_batch_size=1,
        learning_rate=own.learning_rate,
        lr_scheduler_type="constant_with_warmup" if own.schedule == "constant" else own.schedule,
        warmup_steps=own.warmup,
        adam_beta2=0.98,  # at 0.999, the first large gradients damp the next thousand steps
        weight_decay=own.weight_decay,
        max_grad_norm=own.max_norm,
        logging_steps=config.log_every,
        eval_steps=config.validation.every,
        save_steps=config.save_every,
        save_total_limit=1,
        label_names=["labels"],
        remove_unused_columns=False,
        dataloader_pin_memory=False,
        ddp_find_unused_parameters=False,
        ddp_broadcast_buffers=False,
        ddp_timeout=int(PATIENCE.total_seconds()),
        disable_tqdm=True,
        report_to="none",
    )
    if own.passes % made.world_size:
        raise InputError(
            f"{made.world_size} processes cannot share {own.passes} passes a step; set"
            " optimiser.passes to a multiple of their number."
        )
    made.gradient_accumulation_steps = own.passes // made.world_size
    return made


class SftTrainer(Trainer):
    """The loss is a mean over the targets of a whole step, on all processes."""

    def __init__(
        self,
        policy: Policy,
        args: TrainingArguments,
        train: Passes,
        validation: Passes,
        record: Log | None,
        publish: Callable[[], None],
    ) -> None:
        """`publish` writes the checkpoint that users run."""
        args.eval_strategy = type(args.eval_strategy)("steps" if len(validation) else "no")
        super().__init__(
            policy,
            args,
            data_collator=lambda passes: passes[0],
            train_dataset=train,
            eval_dataset=validation,
            compute_metrics=_validation_losses,
        )
        self.remove_callback(PrinterCallback)
        self.model_accepts_loss_kwargs = True
        self._policy, self._record, self._publish = policy, record, publish
        self._sums = torch.zeros(len(ROLES), 3, device=args.device)
        self._since = time.monotonic()

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        loss, sums = self._score(model, inputs)
        self._sums += sums
        return loss * self.args.world_size / num_items_in_batch  # gradients are then averaged

    def prediction_step(
        self, model: Any, inputs: Any, prediction_loss_only: bool, ignore_keys: Any = None
    ) -> Any:
        with torch.no_grad():
            sums = self._score(model, inputs)[1][None]
        return None, sums, sums

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        figures = {f"validation {r}/loss": logs.get(f"eval_{r}") for r in ROLES}
        seconds, self._since = time.monotonic() - self._since, time.monotonic()
        if "grad_norm" in logs:
            sums = self.accelerator.reduce(self._sums, "sum").tolist()
            self._sums.zero_()
            for role, (loss, targets, _) in zip(ROLES, sums, strict=True):
                figures[f"{role}/loss"] = loss / targets if targets else None
            figures["learning rate"] = logs["learning_rate"]
            figures["gradient norm"] = logs["grad_norm"]
            figures["tokens a second"] = sum(tokens for *_, tokens in sums) / seconds
            steps_left = self.state.max_steps - self.state.global_step
            figures["minutes left"] = steps_left * seconds / self.args.logging_steps / 60
        if self._record and any(value is not None for value in figures.values()):
            self._record.write(self.state.global_step, figures)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Only the trained weights. Under FSDP, Trainer saves its shards by itself."""
        if not all(weights.isfinite().all() for weights in self._policy.weights().values()):
            raise InputError("Training has diverged; lower optimiser.learning_rate.")
        self._publish()
        if output_dir and self.args.should_save and not self.is_fsdp_enabled:
            trained = {k: v for k, v in self._policy.named_parameters() if v.requires_grad}
            Path(output_dir).mkdir(parents=True, exist_ok=True)
            save_file(dict(trained), Path(output_dir, SAFE_WEIGHTS_NAME))

    def _score(self, model: Any, inputs: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """A pass's summed loss; and that, its targets and its tokens in its role's row."""
        scores = model(inputs["rows"], entropy=False)
        loss, sums = -scores.log_probs.sum(), torch.zeros_like(self._sums)
        figures = [loss.item(), len(scores.log_probs), scores.tokens]
        sums[ROLES.index(inputs["rows"][0].role)] = sums.new_tensor(figures)
        return loss, sums


def _validation_losses(found: EvalPrediction) -> dict[str, float]:
    sums = zip(ROLES, torch.tensor(found.predictions).sum(0).tolist(), strict=True)
    return {role: loss / targets for role, (loss, targets, _) in sums if targets}
