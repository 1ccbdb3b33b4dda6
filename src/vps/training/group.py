"""The group that the processes of one run form."""

from datetime import timedelta

from torch import distributed

# How long processes wait for one another. One's rollouts can outlast NCCL's usual ten minutes.
PATIENCE = timedelta(hours=6)


def leave_group() -> None:
    """A process that just exits can abort, while the group's threads still hold its tensors."""
    if distributed.is_initialized():
        distributed.barrier()
        distributed.destroy_process_group()
