"""The review as a radiologist meets it in Chromium, served by the real command."""

import shutil

import pytest

from monai_dbt import io
from monai_dbt.apps.review.session import Review
from monai_dbt.apps.review.verdicts import Action
from monai_dbt.cli.main import main
from tests.apps.review.reviews import boxes, serving, write_study
from tests.browsing import browser, pixels_in  # noqa: F401
from tests.runs import TINY, options
from tests.studies import results_of

pytest.importorskip("flask")
pytest.importorskip("waitress")


@pytest.fixture
def tab(browser):  # noqa: F811
    """Opens tabs, and afterwards checks that none raised an error or asked another host for anything."""
    context, trouble = browser.new_context(viewport={"width": 1366, "height": 700}), []
    context.on("weberror", lambda error: trouble.append(error.error))
    context.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or trouble.append(request.url))

    def opened(address):
        page = context.new_page()
        page.goto(address)
        return page

    yield opened
    context.close()
    assert not trouble


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    data, results = write_study(tmp_path_factory.mktemp("study"))
    with serving(data, results) as address:
        yield address, results.with_name("results-review")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def expect(page, selector, text):
    from playwright.sync_api import expect

    expect(page.locator(selector)).to_contain_text(text, timeout=20_000)


def drag(page, start, end, button="left"):
    page.mouse.move(*start)
    page.mouse.down(button=button)
    page.mouse.move(*end, steps=2)
    page.mouse.up(button=button)


def chosen_box(page):
    """Where the chosen box is on the screen, without its outline."""
    page.evaluate("new Promise(requestAnimationFrame)")
    page.wait_for_selector("rect.chosen")
    return page.evaluate("document.querySelector('rect.chosen').getBoundingClientRect().toJSON()")


def test_verdicts_survive_a_kill_and_are_trained_on(tab, tmp_path, tiny_cohort, tiny_run):
    dataset = io.read_dataset(tiny_cohort)
    case = dataset.split("train").cases["case"].iloc[0]
    slices = io.open_case(next(iter(dataset.select([case])))).shape[0]
    shutil.copytree(tiny_cohort, data := tmp_path / "data", ignore=shutil.ignore_patterns("truth"))
    io.write_results(results_of(dataset.cases["case"], [(case, 20, 12, 8, 8, 1, 0.9)], slices=None), tmp_path / "r")

    with serving(data, tmp_path / "r") as address:
        page = tab(address)
        page.get_by_role("link", name=case).click()
        mark = chosen_box(page)
        press(page, "r", *["PageDown"] * 9, "l")
        step = mark["width"] / 8
        drag(page, (mark["x"] + 10 * step, mark["y"] + 20 * step), (mark["x"] + 22 * step, mark["y"] + 30 * step))
        expect(page, "#findings", "added")
        page.close()
    with serving(data, tmp_path / "r") as address:
        page = tab(address)
        page.locator("tr", has_text="started").click()
        expect(page, "#findings .rejected", "Mark 1")
        expect(page, "#findings", "added")
        expect(page, ".place", "slice")
        press(page, "s")
        expect(page, "#signing", f"of its {slices} slices")
        press(page, "Enter", "q")
        expect(page, "#progress", "1 of 8 exams signed")
    with Review(data, tmp_path / "r") as review:
        review.act(Action(signed={other: True for other in dataset.cases["case"] if other != case}))

    reviewed = io.read_dataset(review.out)
    assert boxes(reviewed.negatives) == [(case, 20, 12, 8, 8, 1)]
    assert boxes(reviewed.lesions) == sorted([*boxes(dataset.lesions), (case, 30, 32, 12, 10, slices - 1)])
    settings = {
        **TINY,
        "max_epochs": 1,
        "dataset_dir": review.out,
        "output_dir": tmp_path / "run",
        "init_from": tiny_run,
    }
    assert main(["train", *options(settings)]) == 0 and (tmp_path / "run/models/model.pt").exists()


def test_views_hang_right_to_left_with_boxes_on_their_lesions_under_zoom_pan_and_window(tab, served):
    page = tab(served[0] + "#case=a")
    expect(page, "#findings [aria-pressed=true]", "0.500")
    assert [name.strip() for name in page.locator(".pane .name").all_inner_texts()] == ["R CC mirrored", "L CC"]
    expect(page, "#findings [aria-pressed=true]", "pairs with a mark of 0.70 in R CC")
    expect(page, ".pane.right .place", "slice 12")
    assert "simulated" in page.inner_text("aside")
    press(page, "Escape", "j")
    expect(page, ".pane.active .place", "slice 10 of")
    page.wait_for_function("() => !document.querySelector('.pane.active .place').textContent.includes('load')")
    fitted = chosen_box(page)
    assert pixels_in(page, fitted).min() > 200
    press(page, "+")
    drag(page, (40, 100), (70, 140))
    zoomed = chosen_box(page)
    assert zoomed["width"] == pytest.approx(1.4 * fitted["width"], rel=0.02) and pixels_in(page, zoomed).min() > 200
    page.mouse.wheel(0, 100)
    expect(page, ".pane.active .place", "slice 11")
    dark = pixels_in(page, zoomed).mean()
    drag(page, (40, 300), (40, 200), "right")
    assert dark < 60 and pixels_in(page, zoomed).mean() > dark + 40


def test_a_mark_is_moved_resized_undone_and_signed_by_keyboard(tab, served):
    address, out = served
    page = tab(address)
    page.select_option("#by-content", "lesions")
    page.fill("#search", "Q")
    expect(page, "#listed", "1 exam,")
    page.click("#start")
    expect(page, "#findings [aria-pressed=true]", "0.800")
    press(page, "Shift+ArrowRight", "Shift+ArrowRight", "Alt+Shift+ArrowUp", "ArrowDown", "m", "r", "z", "z", "Shift+Z")
    press(page, "a", "l", "Enter", "Delete", "s")
    expect(page, "#signing", "L MLO: you have seen")
    press(page, "Enter")
    expect(page, "[data-do=sign]", "Reopen")
    assert boxes(io.read_dataset(out).lesions) == [("c", 60, 100, 12, 12, 3), ("d", 28, 29, 10, 12, 6)]
    expect(page, "#saved", "All is saved")
    press(page, "j", "r")
    expect(page, "#message", "Not saved. This view is signed")
    press(page, "z")
    expect(page, "[data-do=sign]", "Sign as read")
    assert io.read_dataset(out).lesions.empty


def test_a_second_tab_sees_the_first_s_box_and_signing_asks_about_an_unjudged_mark(tab, served):
    address, out = served
    first, second = tab(address + "#case=a"), tab(address + "#case=b")
    box = chosen_box(first)
    step, corner = box["width"] / 10, (box["right"], box["bottom"])
    drag(first, corner, (corner[0] + 4 * step, corner[1] + 2 * step))
    expect(second, "#findings [aria-pressed=true]", "6 mm")
    press(second, "s")
    expect(second, "#signing[open]", "1 mark without a verdict")
    press(second, "Enter")
    expect(first, "[data-do=sign]", "Reopen")
    assert ("a", 80, 120, 14, 12, 6, True) in boxes(io.read_dataset(out).lesions, "ignore")

    expect(second, "#saved", "All is saved")
    press(second, "z", "s")
    expect(second, "#signing[open]", "1 mark without a verdict")
    press(second, "r")
    expect(second, "[data-do=sign]", "Reopen")
    assert boxes(io.read_dataset(out).negatives) == [("a", 80, 120, 14, 12, 6)]
