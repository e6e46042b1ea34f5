"""The thread budget that decoders, filters and runtimes share, and this process's place under ``torchrun``."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from tqdm import tqdm


def thread_budget() -> int:
    """How many threads this process may keep busy: ``OMP_NUM_THREADS`` if set, else the cores it may run on."""
    requested = os.environ.get("OMP_NUM_THREADS", "")
    if requested.isdigit() and int(requested) > 0:
        return int(requested)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], progress: str | None = None
) -> list[Result]:
    """``map`` within the thread budget; a call from one of its own workers adds no threads.

    ``progress`` names a bar that appears when the work takes a while.
    """
    workers = min(thread_budget(), len(items))
    alone = workers < 2 or threading.current_thread().name.startswith(__name__)
    with ThreadPoolExecutor(max(workers, 1), thread_name_prefix=__name__) as pool:
        results = map(function, items) if alone else pool.map(function, items)
        return list(tqdm(results, progress, len(items), leave=False, delay=2) if progress else results)


def rank() -> int:
    """0 for the first or only process."""
    return int(os.environ.get("RANK", 0)) if world_size() > 1 else 0


def world_size() -> int:
    """The number of processes."""
    return int(os.environ.get("WORLD_SIZE", 1))
