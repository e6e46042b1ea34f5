"""The reports, as a reader meets them in Chromium."""

from dataclasses import replace

import pandas as pd
import pytest

from monai_dbt.engines import write_comparison, write_evaluation, write_prediction_report
from tests.browsing import browser, pixels_in  # noqa: F401
from tests.studies import Explainer, with_images, worked_example

MARKUP = "<img src=x onerror=\"document.title='ran'\"></script>'&"
ABOUT = {"threshold": {"score": 0.55, "per": "volume"}, "trained_on": {"simulated": True, "single_slices": True}}


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    dataset, results = worked_example(
        site=[MARKUP, MARKUP, "y", "y"], patient=list("pqqr"), view=["rcc", "lmlo", "lcc", "rmlo"]
    )
    dataset.cases.loc[3, "case"] = results.cases.loc[3, "case"] = results.marks.loc[1, "case"] = MARKUP
    dataset = with_images(dataset, folder / "phantoms")
    spaced = results.cases.assign(pixel_mm=0.5, pixel_source=["read", "supplied", "read", "assumed"])
    results = replace(results, cases=spaced, about={**results.about, "notes": [MARKUP]})
    write_evaluation(dataset, results, folder / "scored", fps=[0.25, 1], detector=Explainer(), bootstrap=100)
    write_prediction_report(dataset, results, folder / "foreign")
    failed = replace(
        results,
        marks=results.marks.query("case != 'c'"),
        cases=results.cases.assign(
            status=["ok", "ok", "failed", "ok"], reason=["", "", "/home/me/c.nii is cut short", ""]
        ),
    )
    write_comparison(dataset, {"first": results, MARKUP: failed}, folder, bootstrap=100)
    failed = replace(failed, about=failed.about | ABOUT)
    write_evaluation(dataset, failed, folder / "operating", bootstrap=0, pictures=1)
    skipped = pd.DataFrame({"case": ["notes"], "status": "skipped", "reason": "not an image file"})
    write_prediction_report(dataset, replace(failed, cases=pd.concat([failed.cases, skipped])), folder / "predicted")
    return folder


@pytest.fixture
def visit(browser, reports):  # noqa: F811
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


def rows(page):
    return [
        [" ".join(cell.split()) for cell in row.split("\t")]
        for row in page.locator("#exams tbody tr").all_inner_texts()
    ]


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
    assert pixels_in(page, box).max() < 60 and page.inner_text("#slice-number") == "7"
    assert page.locator("#stage rect.mark.away").count() == 0
    page.hover("#stage")
    page.mouse.wheel(0, 100)
    page.wait_for_selector("#stage rect.mark.away")
    assert page.inner_text("#slice-number") == "8"

    page.click("#whole")
    page.wait_for_selector("#stage rect.mark:not(.away)")
    small = page.locator("#stage rect.mark").bounding_box()
    assert small["width"] < 0.6 * box["width"] and pixels_in(page, small).min() > 230
    page.click("#next")
    page.wait_for_selector("#slice-number:text-is('12')")
    assert page.inner_text("#viewer-title") == "Hit · L MLO · b"
    page.keyboard.press("Escape")
    assert page.is_hidden("#viewer")


def test_the_page_does_not_scroll_behind_the_dialog(visit):
    page = visit()
    page.click("#hits .card")
    page.hover("#details")
    before = page.evaluate("scrollY")
    page.mouse.wheel(0, 400)
    page.keyboard.press("End")
    page.wait_for_timeout(300)
    assert page.evaluate("scrollY") == before


def test_an_evaluation_opens_at_the_model_s_threshold_and_every_miss_opens(visit):
    page = visit("operating/report.html")
    assert counts(page, "threshold", "found", "false") == ["0.55", "2", "1"]
    assert "longer side of the lesion's box" in page.inner_text("#subgroups")
    captions = [" ".join(text.split()) for text in page.locator("#misses .caption").all_inner_texts()]
    assert captions == ["Miss · R CC a score 0.300 · slice 12", "Miss · L CC c not searched · slice 3"]
    page.locator("#misses .card").last.click()
    assert pixels_in(page, page.locator("#stage rect.lesion").bounding_box()).min() > 230
    assert "1 of 20 in this report" in page.inner_text("#details")
    assert "Failed: c.nii is cut short" in page.inner_text("#unanswered") and rows(page)[0][-1].endswith(
        "from the file"
    )
    assert "Every lesion is pictured" in page.inner_text("#left-out")


def test_a_prediction_opens_at_the_model_s_threshold_and_accounts_for_every_exam_and_file(visit):
    page = visit("predicted/report.html")
    assert counts(page, "threshold", "marks", "exams") == ["0.55", "4", "3"]
    notes = page.inner_text(".notes")
    assert all(words in notes for words in ("only on simulated", "only on single slices", "1 case is not in the files"))
    assert rows(page) == [
        ["a R CC", "2", "0.900", "0.5 mm pixels, from the file"],
        [f"{MARKUP} R MLO", "1", "0.800", "0.5 mm pixels, assumed"],
        ["q", "1 1 of 2 views not searched", "0.700", ""],
        ["L CC c", "not searched", "0.5 mm pixels, from the file"],
        ["L MLO b", "1", "0.700", "0.5 mm pixels, supplied"],
    ]
    unanswered = " ".join(page.inner_text("#unanswered").split())
    assert unanswered == "Failed: c.nii is cut short c Skipped: not an image file notes"

    page.locator("#threshold").fill("1")
    assert [row[1] for row in rows(page)][:2] == ["1", "none"] and page.locator(".card:visible").count() == 1
    page.get_by_role("button", name="L MLO").click()
    page.wait_for_selector("#viewer[open]")
    assert page.inner_text("#viewer-title") == "Mark below the threshold · L MLO · b"


def test_marks_without_a_threshold_do_not_flood_the_report(visit):
    page = visit("foreign/report.html")
    assert counts(page, "threshold", "marks") == ["0.6", "4"] and "no operating threshold" in page.inner_text("main")


@pytest.mark.parametrize("name", ["scored/report.html", "predicted/report.html", "comparison.html"])
def test_pages_fit_a_phone_and_keep_text_as_text(visit, name):
    page = visit(name, width=360)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert MARKUP in page.inner_text("main") and page.locator("img").count() == 0
    for control in page.locator("#threshold, .stops button").all():
        assert control.bounding_box()["height"] >= 36
