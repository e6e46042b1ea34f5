"""Times the review page in headless Chromium: a clinical-size JPEG 2000 volume, and a worklist of 5,000 exams.

python benchmarks/review.py [--volume clinical.dcm]

It needs Linux, Chromium on the PATH, and the `review` and `test` extras.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from clinical_volume import SHAPE, write_clinical_volume
from playwright.sync_api import Page, sync_playwright

EXAMS, MARKS_PER_VIEW = 5000, 10
# The caption under a view ends in its zoom once all slices are there at the resolution that this zoom needs.
CAPTION = "document.querySelector('.place')?.textContent"
SCROLL = """async ([key, steps]) => {
  const caption = document.querySelector(".place"), seen = new Set(), start = performance.now();
  for (let step = 0; step < steps; step++) {
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    await new Promise(requestAnimationFrame);
    if (caption.textContent.endsWith("%")) seen.add(caption.textContent);
  }
  return (1000 * seen.size) / (performance.now() - start);
}"""


def write_study(folder: Path, volume: Path, exams: int, views: list[str]) -> Path:
    """A dataset in which every case is the one volume, with random marks."""
    names = [(f"{exam}-{view}", f"patient{exam}", view) for exam in range(exams) for view in views]
    cases = pd.DataFrame(names, columns=["case", "patient", "view"])
    marks = pd.DataFrame({"case": cases["case"].repeat(MARKS_PER_VIEW), "width": 200, "height": 200, "slice": 35})
    x, y, score = np.random.default_rng(0).random((3, len(marks)))
    for part in ("data", "results"):
        (folder / part).mkdir(parents=True)
    cases.assign(image=str(volume.resolve()), pixel_mm=0.1).to_csv(folder / "data/cases.csv", index=False)
    cases[["case"]].assign(status="ok", slices=SHAPE[0]).to_csv(folder / "results/cases.csv", index=False)
    marks.assign(x=600 * x, y=800 + 700 * y, score=score).to_csv(folder / "results/marks.csv", index=False)
    return folder


@contextmanager
def serving(study: Path) -> Iterator[str]:
    command = [sys.executable, "-m", "monai_dbt", "review", study / "data", study / "results", "--threshold", "0.8"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[1]
            print(f"  the command prints its address after {time.perf_counter() - start:.2f} s")
            yield address
        finally:
            server.kill()


@contextmanager
def peak_memory() -> Iterator[None]:
    """Of the server, Chromium and its driver together, with shared pages counted once."""
    peak, done = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(1):
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_full_info().pss for each in psutil.Process().children(recursive=True)))

    threading.Thread(target=watch, daemon=True).start()
    yield
    done.set()
    print(f"  peak memory of server and browser: {peak / 1e9:.2f} GB")


def seconds_until(page: Page, condition: str, start: float) -> float:
    page.wait_for_function(f"() => {condition}", polling=20, timeout=180_000)
    return time.perf_counter() - start


def time_volume(page: Page, address: str) -> None:
    start = time.perf_counter()
    page.goto(f"{address}#case=0-lcc")
    print(f"  first slice: {seconds_until(page, f'/(%|loaded)$/.test({CAPTION})', start):.2f} s")
    for name, keys in (("whole breast", ""), ("full resolution", "x")):
        for key in keys:
            start = time.perf_counter()
            page.keyboard.press(key)
            seconds_until(page, f"{CAPTION}.includes('100%')", start)
        loaded = seconds_until(page, f"{CAPTION}.endsWith('%')", start)
        page.evaluate(SCROLL, ["PageUp", SHAPE[0] // 10])
        rate = min(page.evaluate(SCROLL, [key, SHAPE[0] - 1]) for key in ("ArrowDown", "ArrowUp"))
        print(f"  {name}: all slices loaded in {loaded:.1f} s, then {rate:.0f} slices a second")


def main(volume: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as session:
        volume = volume or write_clinical_volume(Path(scratch, "clinical.dcm"))
        browser = session.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        print(f"One volume of {' x '.join(map(str, SHAPE))}:")
        with serving(write_study(Path(scratch, "one"), volume, 1, ["lcc"])) as address, peak_memory():
            time_volume(page, address)
        print(f"A worklist of {EXAMS:,} exams of four views:")
        with serving(write_study(Path(scratch, "many"), volume, EXAMS, ["rcc", "lcc", "rmlo", "lmlo"])) as address:
            start = time.perf_counter()
            page.goto(address)
            print(f"  the page shows it after {seconds_until(page, 'document.querySelector(`td`)', start):.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--volume", type=Path, help="one that clinical_volume.py wrote (default: write it anew)")
    main(parser.parse_args().volume)
