"""The one thread budget that decoders, filters and runtimes share."""

import os


def thread_budget() -> int:
    """How many threads this process may keep busy: ``OMP_NUM_THREADS`` if set, else the cores it may run on."""
    requested = os.environ.get("OMP_NUM_THREADS", "")
    if requested.isdigit() and int(requested) > 0:
        return int(requested)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
