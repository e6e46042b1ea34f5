"""The reports, as a reader meets them in Chromium."""

import io
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from monai_dbt.engines import write_comparison, write_evaluation, write_prediction_report
from tests.studies import Explainer, with_images, worked_example

MARKUP = "<img src=x onerror=\"document.title='ran'\"></script>'&"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as session:
        yield session.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    dataset, results = worked_example(site=[MARKUP, MARKUP, "y", "y"])
    dataset.cases.loc[3, "case"] = results.cases.loc[3, "case"] = results.marks.loc[1, "case"] = MARKUP
    dataset, results = (
        with_images(dataset, folder / "phantoms"),
        replace(results, about={**results.about, "notes": [MARKUP]}),
    )
    write_evaluation(dataset, results, folder / "scored", fps=[0.25, 1], detector=Explainer(), bootstrap=100)
    failed = replace(results, cases=results.cases.assign(status=["ok", "ok", "failed", "ok"]))
    write_prediction_report(dataset, replace(failed, marks=results.marks.query("case != 'c'")), folder / "predicted")
    write_comparison(dataset, {"first": results, MARKUP: failed}, folder, bootstrap=100)
    return folder


@pytest.fixture
def visit(browser, reports):
    """Opens a report, and afterwards checks that it raised no error and asked for nothing else."""
    page, trouble = browser.new_page(), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))

    def opened(name="scored/report.html", width=1280):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto((reports / name).as_uri())
        return page

    yield opened
    page.close()
    assert not trouble


def counts(page, *names):
    return [page.inner_text(f"[data-count={name}]") for name in names]


def pixels_in(page, box):
    inset = box["width"] / 8
    clip = {"x": box["x"] + inset, "y": box["y"] + inset, "width": 6 * inset, "height": box["height"] - 2 * inset}
    return np.asarray(Image.open(io.BytesIO(page.screenshot(clip=clip))).convert("RGB")).mean(axis=(0, 1))


def test_the_slider_updates_the_counts_and_the_galleries(visit):
    page = visit()
    assert all(fact in page.inner_text("header") for fact in ("phantoms", "centre", "Example", "9.9"))
    assert page.inner_text("#mean b") == "62.5%"

    def state():
        shown = [page.locator(f"#{name} .card:visible").count() for name in ("hits", "misses", "false")]
        return counts(page, "threshold", "found", "false", "rate"), shown

    assert state() == (["0.7", "2", "1", "0.25"], [2, 2, 1])
    page.get_by_role("button", name="1 FP").click()
    assert state() == (["0.2", "3", "4", "1.00"], [3, 1, 4])
    page.press("#threshold", "Home")
    assert state() == (["above all", "0", "0", "0.00"], [0, 4, 0])


def test_the_viewer_scrolls_through_slices_with_box_and_heat_on_the_lesion(visit):
    page = visit()
    page.click("#hits .card")
    box = page.locator("#stage rect.mark").bounding_box()
    red, _, blue = pixels_in(page, box)
    assert red > blue + 40
    page.uncheck("input[data-layer=heat]")
    assert page.inner_text("#slice-number") == "6" and pixels_in(page, box).min() > 240
    assert page.locator(".edges svg").count() == 4 and page.is_hidden("input[data-layer=density]")

    page.keyboard.press("ArrowDown")
    assert page.inner_text("#slice-number") == "7" and pixels_in(page, box).max() < 60
    assert page.locator("#stage rect.mark.away").count() == 0
    page.hover("#stage")
    page.mouse.wheel(0, 100)
    page.wait_for_selector("#stage rect.mark.away")
    assert page.inner_text("#slice-number") == "8"
    page.click("#next")
    assert (page.inner_text("#viewer-title"), page.inner_text("#slice-number")) == ("b", "12")
    page.keyboard.press("Escape")
    assert page.is_hidden("#viewer")


def test_a_report_without_labels_shows_failures_and_filters_marks(visit):
    page = visit("predicted/report.html")
    assert page.inner_text("#unanswered").split() == ["c", "failed"]
    assert counts(page, "marks", "cases") == ["7", "3"]
    page.locator("#threshold").fill("2")
    assert counts(page, "threshold", "marks", "cases") == ["0.8", "2", "2"]
    assert page.locator(".card:visible").count() == 2


@pytest.mark.parametrize("name", ["scored/report.html", "predicted/report.html", "comparison.html"])
def test_pages_fit_a_phone_and_keep_text_as_text(visit, name):
    page = visit(name, width=360)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert MARKUP in page.inner_text("main") and page.locator("img").count() == 0
