"""Work shared among the processes that ``torchrun`` started. With one process, each function does the plain thing.

Every process must make the same calls in the same order.
"""

import atexit
import logging
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Any

from monai_dbt.core.errors import InputError
from monai_dbt.core.parallel import rank, world_size

if TYPE_CHECKING:
    import torch

_PATIENCE = timedelta(days=7)  # One process may decode for hours while others wait; a dead one is noticed at once.


def join_processes(device: "torch.device | None" = None) -> None:
    """Form the process group if need be: NCCL for a CUDA ``device``, else gloo. Only the first process logs.

    Examples:
        >>> join_processes()
        >>> leave_processes()
    """
    if world_size() == 1:
        return
    import ignite.distributed as idist
    import torch
    import torch.distributed as dist

    if dist.is_initialized():
        return
    if cuda := device is not None and device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if cuda else "gloo")  # idist.initialize refuses torchrun on several Slurm nodes.
    if not cuda:  # After an error, leaving NCCL could wait for processes that wait for this one.
        atexit.register(leave_processes)
    idist.sync()
    if rank() > 0:
        logging.getLogger("monai_dbt").setLevel(logging.WARNING)


def leave_processes() -> None:
    """End the process group, if there is one."""
    import torch.distributed as dist

    if dist.is_initialized():
        dist.destroy_process_group()
    _host_group.cache_clear()


def own_share[Item](items: Sequence[Item]) -> list[Item]:
    """Every item is in the share of exactly one process; a share may be empty."""
    return list(items[rank() :: world_size()])


def gather[Item](own: Item) -> list[Item]:
    """What each process gave, in order of rank. No device waits for this."""
    if world_size() == 1:
        return [own]
    import torch.distributed as dist

    group, gathered = _host_group(), [own] * world_size()
    dist.all_gather_object(gathered, own, group)
    return gathered


def on_first[Item](function: Callable[..., Item], *arguments: Any) -> Item:
    """Call it in the first process alone. All return its result, or raise its ``InputError``.

    Examples:
        >>> on_first(sum, [1, 2])
        3
    """
    if rank() > 0:
        result, problem = gather((None, None))[0]
        if problem is not None:
            raise InputError(problem)
        return result  # type: ignore[return-value]
    try:
        own = function(*arguments)
    except (InputError, OSError) as error:
        gather((None, str(error)))
        raise
    gather((own, None))
    return own


@cache
def _host_group() -> Any:
    import torch.distributed as dist

    join_processes()
    return dist.new_group(backend="gloo", timeout=_PATIENCE)
