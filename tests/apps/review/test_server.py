"""Who is served, and what."""

import json
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import clinical_volume
from monai_dbt import io
from monai_dbt.apps.review.images import OpenImage
from monai_dbt.apps.review.session import Review
from monai_dbt.cli.main import main
from monai_dbt.core import Case, Volume
from monai_dbt.core.volume import Window
from monai_dbt.engines import write_evaluation
from monai_dbt.io.folders.validation import check_images
from monai_dbt.reporting.exams import View
from tests.apps.review.reviews import write_study
from tests.io import dicom_files
from tests.studies import dataset_of, results_of

server = pytest.importorskip("monai_dbt.apps.review.server", exc_type=ModuleNotFoundError)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="module")
def client(study):
    with Review(*study) as review:
        yield server.build_app(review, "secret").test_client()


@pytest.mark.parametrize("path", ["", "main.js", "viewer.js", "api/worklist", "api/slice?case=a&slice=0&halvings=0"])
def test_nothing_is_served_without_the_token(client, path):
    assert client.get(f"/secret/{path}").status_code == 200
    assert [client.get(start + path).status_code for start in ("/", "/sécret/", "/static/")] == [403] * 3


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.test"},
        {"Origin": "http://example.test"},
        {"Origin": "http://localhost:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_other_sites_are_refused_even_with_the_token(client, headers):
    assert client.get("/secret/api/worklist", headers=headers).status_code in (400, 403)
    assert client.post("/secret/api/action", json={"signed": {"c": True}}, headers=headers).status_code in (400, 403)
    assert client.get("/secret/api/worklist").json["exams"][1]["state"] == "unread"


def test_only_the_dataset_s_slices_are_served_and_a_bad_request_is_explained(client, study):
    queries = [f"case={study[0] / '0.nii'}&slice=0&halvings=0", "case=a&slice=20&halvings=0", "case=a&slice=x"]
    assert [client.get(f"/secret/api/slice?{query}").status_code for query in queries] == [422] * 3
    assert client.get("/secret/../server.py").status_code == 404
    assert client.post("/secret/api/action", json={"changes": [{"case": "a"}]}).status_code == 422
    assert client.post("/secret/api/action", data="{}").status_code == 415


@pytest.mark.parametrize("halvings", [0, 1, 3])
def test_a_lesion_is_sent_where_it_lies_at_every_resolution(client, halvings):
    response = client.get(f"/secret/api/slice?case=b&slice=10&halvings={halvings}")
    layout = json.loads(response.headers["X-Layout"])
    greys = np.frombuffer(response.data, "<u2").reshape(layout["height"], layout["width"])
    excess = (greys - 0.435 * 65535).clip(0)
    centre = ((np.indices(greys.shape) + 0.5) * excess).sum(axis=(1, 2)) / excess.sum() / greys.shape
    x, y, width, height = layout["extent"]
    assert (x + centre[1] * width, y + centre[0] * height) == pytest.approx((55, 52), abs=0.5)
    assert response.headers["Cache-Control"] == "no-store"


@pytest.mark.parametrize(("invert", "expected"), [(False, [-0.5, 0, 1, 1.5]), (True, [1.5, 1, 0, -0.5])])
def test_values_beyond_the_file_s_window_reach_the_page(invert, expected):
    volume = Volume(
        np.array([[[512, 0, 256, 768, 1024, 512]]], np.uint16), windows=(Window((256, 768), invert=invert),)
    )
    greys, _ = OpenImage(View(Case("a", volume), {})).greys(0, 0)
    assert (greys[0, 1:-1] / 65535 - 0.375) * 4 == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("halvings", [0, 1, 2])
def test_a_jpeg_2000_slice_is_sent_without_its_air_and_in_its_place(tmp_path, monkeypatch, halvings):
    frames = np.zeros((1, 200, 160), np.uint16)
    frames[0, 61:140, 37:90] = 600
    monkeypatch.setattr(clinical_volume, "breast_frames", lambda *_: frames)
    path = clinical_volume.write_clinical_volume(tmp_path / "volume.dcm", (3, 200, 160))
    greys, (x, y, width, height) = OpenImage(View(Case("a", path), {})).greys(1, halvings)
    weights = (greys - 0.25 * 65535).clip(0)  # A stored 0 lies half a window below the window.
    row, column = ((np.indices(greys.shape) + 0.5) * weights).sum(axis=(1, 2)) / weights.sum() / greys.shape
    assert (x + column * width, y + row * height) == pytest.approx((63.5, 100.5), abs=0.4)
    assert 53 <= width < 80 and width / greys.shape[1] == 2**halvings


def test_a_port_that_cannot_be_had_is_a_short_message(study, tmp_path, capsys):
    assert main(["review", *map(str, study), "--out", str(tmp_path), "--port", "70000"]) == 2
    assert "Port 70000 cannot be used" in capsys.readouterr().err


def test_a_damaged_image_is_named_without_the_patient_in_its_path(tmp_path, caplog):
    image = dicom_files.write(tmp_path / "QUIXLEY_HESTER/a.dcm", PatientName="Quixley^Hester")
    image.write_bytes(image.read_bytes()[:-500])
    dataset, results = dataset_of(["a"], [("a", 2, 2, 9, 9, 1)]), results_of(["a"], [])
    dataset = replace(dataset, cases=dataset.cases.assign(image=str(image)))
    io.write_dataset(dataset, tmp_path / "data")
    io.write_results(results, tmp_path / "results")
    with Review(tmp_path / "data", tmp_path / "results") as review:
        page = server.build_app(review, "secret").test_client().get("/secret/api/volume?case=a").text
    write_evaluation(dataset, results, tmp_path / "results", bootstrap=0)
    for message in (page, caplog.text, *check_images(dataset).problems):
        assert "a.dcm is truncated" in message and "QUIXLEY" not in message
