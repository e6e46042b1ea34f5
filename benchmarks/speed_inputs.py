"""Models, datasets and clocks for the speed benchmarks."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """The result and the seconds it took."""
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def python_process(*arguments: object) -> tuple[float, float]:
    """The seconds and the peak gigabytes of a whole Python process.

    A fresh interpreter starts it, because a child's peak begins at the size of its parent.
    """
    measure = (
        "import resource, subprocess, sys, time; start = time.perf_counter(); "
        "subprocess.run([sys.executable, *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True); "
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    done = subprocess.run([sys.executable, "-c", measure, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-3000:])
    seconds, kibibytes = map(float, done.stdout.split())
    return seconds, kibibytes * 1024 / 1e9


def write_untrained_model(folder: Path, recipe: str, **changes: Any) -> Path:
    """As fast as a trained one, but for the merging: every location scores above the threshold."""
    from monai_dbt.detectors.store import write_model
    from monai_dbt.engines import initial_network, make_recipe

    settings = make_recipe(recipe, **changes)
    write_model(folder / "models", settings.description(), initial_network(settings, "random").state_dict())
    return folder


def write_copies(folder: Path, image: Path, count: int, shape: Sequence[int]) -> Path:
    """A dataset of hard links to one image, each with a box in the middle of the breast."""
    folder.mkdir()
    names = [f"{number}{image.suffix}" for number in range(count)]
    for name in names:
        os.link(image, folder / name)
    pd.DataFrame({"case": names, "image": names, "pixel_mm": 0.1}).to_csv(folder / "cases.csv", index=False)
    box = {"x": shape[2] // 5, "y": shape[1] // 2, "width": shape[2] // 12, "height": shape[2] // 12}
    pd.DataFrame({"case": names, **box, "slice": shape[0] // 2}).to_csv(folder / "lesions.csv", index=False)
    return folder
