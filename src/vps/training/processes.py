"""The processes of `accelerate launch`, or just this one.

Adapters are small, so every process holds them whole and their gradients are summed once a step.
FSDP2 shards the frozen decoder blocks, which are most of a model's memory.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from itertools import pairwise
from typing import TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import disable_fsdp_ram_efficient_loading, parse_flag_from_env
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from transformers.modeling_layers import GradientCheckpointingLayer

from vps.errors import VpsError
from vps.training.policy import Policy

log = logging.getLogger(__name__)

T = TypeVar("T")

_PATIENCE = timedelta(hours=6)  # one process's rollouts can outlast NCCL's usual ten minutes


@contextmanager
def joined() -> Iterator[torch.device]:
    """Joins the other processes, if there are any, and gives this one's device."""
    state = PartialState(cpu=not torch.accelerator.is_available(), timeout=_PATIENCE)
    on_cpu = state.device.type == "cpu"
    disable_fsdp_ram_efficient_loading()  # every process needs the weights that stay whole
    if not leads():
        logging.getLogger("vps").setLevel(logging.ERROR)
    # A process that just exits can abort, while the group's threads still hold its tensors.
    try:
        yield torch.device("cpu") if on_cpu else state.device
    except BaseException:
        if on_cpu:  # NCCL would wait for the others, which may know of no failure
            state.destroy_process_group()
        raise
    state.wait_for_everyone()
    state.destroy_process_group()


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def leads() -> bool:
    """Whether this is the process that writes the files."""
    return rank() == 0


def share(items: Sequence[T]) -> list[T]:
    """This process's part of the work."""
    return list(items[rank() :: count()])


def gather(item: T) -> list[T]:
    """Every process's item, by rank."""
    items = [item] * count()
    if count() > 1:
        distributed.all_gather_object(items, item)
    return items


def total(tensor: torch.Tensor) -> torch.Tensor:
    if count() > 1:
        distributed.all_reduce(tensor)
    return tensor


def from_leader(work: Callable[[], T]) -> T:
    """The leader does the work, and every process gets its result or raises its error."""
    news: list[T | VpsError] = [VpsError()]
    if leads():
        try:
            news[0] = work()
        except VpsError as error:
            news[0] = error
    if count() > 1:
        distributed.broadcast_object_list(news)
    if isinstance(result := news[0], VpsError):
        raise result
    return result


def shard(policy: Policy) -> None:
    """Does nothing unless FSDP was asked for."""
    if not _sharding():
        return
    decoder = policy.model.get_decoder()
    blocks = [m for m in decoder.modules() if isinstance(m, GradientCheckpointingLayer)]
    frozen = {p for block in blocks for p in block.parameters() if not p.requires_grad}
    whole = set(decoder.parameters()) - frozen
    # Else a trained tower would take only some processes back through blocks without an adapter.
    blocks[0].register_forward_pre_hook(lambda _, given: (given[0].requires_grad_(), *given[1:]))
    mesh = init_device_mesh(policy.model.device.type, (count(),))
    sharded = [fully_shard(block, mesh=mesh, ignored_params=whole) for block in blocks]
    fully_shard(decoder, mesh=mesh, ignored_params=whole)
    # By default it would follow the order of past passes, which sampling makes unequal.
    for before, block in pairwise([sharded[0], *sharded]):
        block.set_modules_to_backward_prefetch([before])
    log.info("Sharded %d blocks over %d processes with FSDP2.", len(blocks), count())


def idle_passes(own: int) -> range:
    """What to run beyond `own` passes: with shards, all processes must take part in each."""
    return range(max(gather(own)) - own if _sharding() else 0)


@contextmanager
def unsharded(policy: Policy) -> Iterator[None]:
    """For sampling, where each process runs the model as often as its own episodes need."""
    _, *inside = policy.model.get_decoder().modules()
    blocks = [module for module in inside if isinstance(module, FSDPModule)]
    for block in blocks:
        block.set_reshard_after_forward(False)
        block.unshard()
    yield
    for block in blocks:
        block.set_reshard_after_forward(True)
        block.reshard()


def _sharding() -> bool:
    return count() > 1 and parse_flag_from_env("ACCELERATE_USE_FSDP")
