"""The processes of `accelerate launch`, or just this one.

Adapters are small, so every process holds them whole and their gradients are summed once a step.
FSDP2 shards the frozen decoder blocks, which are most of a model's memory.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import gather_object, parse_flag_from_env
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from transformers.modeling_layers import GradientCheckpointingLayer

from vps.training.group import PATIENCE
from vps.training.policy import Policy

log = logging.getLogger(__name__)

T = TypeVar("T")


class Processes:
    def __init__(self) -> None:
        state = PartialState(cpu=not torch.accelerator.is_available(), timeout=PATIENCE)
        self.rank: int = state.process_index
        self.count: int = state.num_processes
        self.device = torch.device("cpu") if state.device.type == "cpu" else state.device
        self.leads = self.rank == 0  # and so writes the files
        self._blocks: list[FSDPModule] = []

    def share(self, items: Sequence[T]) -> list[T]:
        """This process's part of the work."""
        return list(items[self.rank :: self.count])

    def gather(self, items: Sequence[T]) -> list[T]:
        """Every process's items, by rank."""
        return list(gather_object(list(items)))

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.count > 1:
            distributed.all_reduce(tensor)
        return tensor

    def passes(self, needed: int) -> int:
        """How many passes to run. With shards, all processes must take part in each."""
        return max(self.gather([needed])) if self._blocks else needed

    def shard(self, policy: Policy) -> None:
        """Does nothing unless FSDP was asked for."""
        if self.count == 1 or not parse_flag_from_env("ACCELERATE_USE_FSDP"):
            return
        decoder = policy.model.get_decoder()
        blocks = [m for m in decoder.modules() if isinstance(m, GradientCheckpointingLayer)]
        frozen = {p for block in blocks for p in block.parameters() if not p.requires_grad}
        whole = set(decoder.parameters()) - frozen
        mesh = init_device_mesh(self.device.type, (self.count,))
        self._blocks = [fully_shard(block, mesh=mesh, ignored_params=whole) for block in blocks]
        fully_shard(decoder, mesh=mesh, ignored_params=whole)
        # By default it would follow the order of past passes, which sampling makes unequal.
        for before, block in pairwise([self._blocks[0], *self._blocks]):
            block.set_modules_to_backward_prefetch([before])
        log.info("Sharded %d blocks over %d processes with FSDP2.", len(blocks), self.count)

    @contextmanager
    def unsharded(self) -> Iterator[None]:
        """For sampling, where each process runs the model as often as its own episodes need."""
        for block in self._blocks:
            block.set_reshard_after_forward(False)
            block.unshard()
        yield
        for block in self._blocks:
            block.set_reshard_after_forward(True)
            block.reshard()
