"""This process's place among those that ``torchrun`` started."""

import os


def rank() -> int:
    """0 for the first or only process."""
    return int(os.environ.get("RANK", 0)) if world_size() > 1 else 0


def world_size() -> int:
    """The number of processes."""
    return int(os.environ.get("WORLD_SIZE", 1))
