"""Headless Chromium, for the tests of pages."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as session:
        yield session.chromium.launch(executable_path=program)


def pixels_in(page, box):
    """The mean colour on the screen inside a box, away from its outline."""
    page.evaluate("new Promise(requestAnimationFrame)")
    inset = box["width"] / 8
    clip = {"x": box["x"] + inset, "y": box["y"] + inset, "width": 6 * inset, "height": box["height"] - 2 * inset}
    return np.asarray(Image.open(io.BytesIO(page.screenshot(clip=clip))).convert("RGB")).mean(axis=(0, 1))
