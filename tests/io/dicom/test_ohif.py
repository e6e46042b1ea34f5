"""Opens our reports in OHIF, over Orthanc's DICOMweb on loopback.

It needs Debian's orthanc-dicomweb, and ``MONAI_DBT_TEST_OHIF`` set to ``package/dist`` of ``npm pack @ohif/app``.
"""

import io
import json
import os
from pathlib import Path
from urllib.parse import urlparse

import numpy as np
import pandas as pd
import pydicom
import pytest
from PIL import Image

from monai_dbt.core import Case
from monai_dbt.engines import write_outputs
from tests.archives import Orthanc, installed
from tests.io import dicom_files as files

PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
SOURCE = {"qidoRoot": "/dicom-web", "wadoRoot": "/dicom-web", "imageRendering": "wadors", "enableStudyLazyLoad": True}
SQUARE = {"PixelMeasuresSequence": {"PixelSpacing": [0.1, 0.1]}}  # OHIF misplaces marks on other pixels.
CONFIG = {
    "extensions": [],
    "modes": [],
    "maxNumberOfWebWorkers": 1,
    "investigationalUseDialog": {"option": "never"},
    "defaultDataSourceName": "orthanc",
    "dataSources": [
        {
            "namespace": "@ohif/extension-default.dataSourcesModule.dicomweb",
            "sourceName": "orthanc",
            "configuration": SOURCE | {"omitQuotationForMultipartRequest": True, "bulkDataURI": {"enabled": True}},
        }
    ],
}


@pytest.fixture
def ohif(tmp_path):
    """An archive, a page whose every request but those to the archive gets OHIF's files, and the page's errors."""
    if not (dist := os.environ.get("MONAI_DBT_TEST_OHIF")) or not PLUGIN.exists():
        pytest.skip("MONAI_DBT_TEST_OHIF is not set, or orthanc-dicomweb is not installed")
    playwright = pytest.importorskip("playwright.sync_api")

    def answer(route):
        path = urlparse(route.request.url).path
        if not route.request.url.startswith(f"{orthanc.url}/"):
            route.abort()
        elif path.startswith("/dicom-web"):
            route.continue_()
        elif path == "/app-config.js":
            route.fulfill(body=f"window.config = {json.dumps(CONFIG)}", content_type="text/javascript")
        else:
            route.fulfill(path=file if (file := Path(dist, path[1:])).is_file() else Path(dist, "index.html"))

    with Orthanc(tmp_path / "orthanc", Plugins=[str(PLUGIN)]) as orthanc, playwright.sync_playwright() as session:
        arguments = [*QUIET, "--enable-unsafe-swiftshader"]
        browser = session.chromium.launch(executable_path=installed("chromium"), args=arguments)
        page, errors = browser.new_page(viewport={"width": 1280, "height": 800}, service_workers="block"), []
        page.set_default_timeout(120_000)
        page.context.route("**/*", answer)
        page.on("pageerror", errors.append)
        page.add_init_script("""localStorage.setItem("shownTours", '["basicViewerTour"]')""")
        yield orthanc, page, errors
        browser.close()


@pytest.mark.slow
@pytest.mark.parametrize("header", [{"shared": SQUARE}, files.bcs_quirks(6)], ids=["plain", "bcs-dbt"])
def test_ohif_draws_the_mark_on_its_frame_and_opens_a_report_without_marks(ohif, tmp_path, header):
    orthanc, page, errors = ohif
    array = np.full((6, 200, 120), 400, np.uint16)
    array[3, 120:150, 20:60] = 1023
    case = Case("a", files.write(tmp_path / "a.dcm", array, FrameOfReferenceUID="1.2.3", **header))
    marks = pd.DataFrame(
        [{"x": 20, "y": 120, "width": 40, "height": 30, "slice": 3, "z": 3, "depth": 1, "score": 0.93}]
    )
    for path in (case.image, *write_outputs(case, marks, tmp_path / "some", ["sr"])):
        orthanc.call("instances", path.read_bytes())
    orthanc.call("instances", write_outputs(case, marks[:0], tmp_path / "none", ["sr"])[0].read_bytes())
    page.goto(f"{orthanc.url}/viewer?StudyInstanceUIDs={pydicom.dcmread(case.image).StudyInstanceUID}")
    pane, series = page.locator("[data-cy=viewport-pane]"), page.locator("[data-cy^=study-browser-thumbnail]")
    outline = pane.locator("svg.svg-layer polyline")
    pane.get_by_text("(1/6)").wait_for()

    series.filter(has_text="1 mark").dblclick()
    pane.get_by_text("(4/6)").wait_for()
    page.get_by_role("button", name="No", exact=True).click()
    pane.hover()
    for turn, frame, state in ((100, 5, "detached"), (-100, 4, "attached")):
        page.mouse.wheel(0, turn)
        pane.get_by_text(f"({frame}/6)").wait_for()
        outline.wait_for(state=state)
    assert pane.locator("svg.svg-layer text").text_content() == "Detection score: 0.93 {score}"
    box = outline.evaluate("line => line.getBoundingClientRect().toJSON()")
    screen = np.asarray(Image.open(io.BytesIO(page.screenshot(path=tmp_path / "with.png"))).convert("RGB"))
    left, top, right, bottom = (round(box[edge]) for edge in ("left", "top", "right", "bottom"))
    white = np.argwhere(screen[top - 30 : bottom + 30, left - 30 : right + 20].min(axis=2) > 250) - 30
    np.testing.assert_allclose([white.min(0), white.max(0)], [[0, 0], [bottom - top, right - left]], atol=6)

    series.filter(has_text="no marks").dblclick()
    pane.get_by_text("All algorithms succeeded; without findings").wait_for()
    page.screenshot(path=tmp_path / "without.png")
    assert not errors
