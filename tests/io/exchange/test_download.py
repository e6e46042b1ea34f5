"""Plans are tested against the archive's real index, and transfers against a small S3 server on loopback."""

import hashlib
import re
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pandas as pd
import pytest
from pydicom import uid

from monai_dbt import InputError, io
from monai_dbt.cli.main import main
from monai_dbt.io.exchange import archive
from tests.io import dicom_files as files

PART = 5000


class Bucket(BaseHTTPRequestHandler):
    """Lists and serves ``server.objects``. ``server.faults`` says, for a series, what goes wrong with each request."""

    def log_message(self, *_):
        pass

    def answer(self, status, body, sent=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:sent])

    def etag(self, body):
        if not self.server.in_parts:
            return hashlib.md5(body).hexdigest()
        parts = [hashlib.md5(body[start : start + PART]).digest() for start in range(0, len(body), PART)]
        return f"{hashlib.md5(b''.join(parts)).hexdigest()}-{len(parts)}"

    def do_HEAD(self):
        url = urlsplit(self.path)
        start = PART * (int(parse_qs(url.query)["partNumber"][0]) - 1)
        self.answer(206, self.server.objects[url.path.removeprefix("/bucket/")][start : start + PART], 0)

    def do_GET(self):
        url = urlsplit(self.path)
        if url.query:
            entries = "".join(
                f"<Contents><Key>{key}</Key><ETag>&quot;{self.etag(body)}&quot;</ETag><Size>{len(body)}</Size></Contents>"
                for key, body in self.server.objects.items()
                if key.startswith(parse_qs(url.query)["prefix"][0])
            )
            xmlns = "http://s3.amazonaws.com/doc/2006-03-01/"
            return self.answer(200, f'<ListBucketResult xmlns="{xmlns}">{entries}</ListBucketResult>'.encode())
        key, start = url.path.removeprefix("/bucket/"), int(self.headers["Range"][6:-1])
        series, body = key.partition("/")[0], self.server.objects[key]
        self.server.requests.append((series, start))
        fault = (self.server.faults.get(series) or [None]).pop(0)
        if fault == "no ranges":
            return self.answer(200, body)
        body = body[:-1] + bytes([body[-1] ^ 1]) if fault == "damaged" else body
        return self.answer(503 if fault == "busy" else 206, body[start:], 1000 if fault == "cut" else None)


@pytest.fixture
def server(monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Bucket)
    server.objects, server.faults, server.requests, server.in_parts = {}, {}, [], False
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def read_index(collection):
        sizes = pd.Series(server.objects).map(len).groupby(lambda key: key.partition("/")[0])
        index = pd.DataFrame({"megabytes": sizes.sum() / 1e6, "files": sizes.size(), "licence": "CC0", "doi": "10.1/x"})
        return index.assign(url="s3://bucket/" + index.index + "/*")

    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(archive, "read_index", read_index)
    monkeypatch.setattr(archive, "_PAUSES_S", (0, 0, 0))
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def tables(tmp_path, server):
    """Volume 0 has a cancer and is stored turned, 1 is actionable, and 2 to 5 are normal."""
    array = files.noise((4, 40, 30))
    array[:, :, :8] = 0
    for number in range(6):
        path = files.write(tmp_path / "a.dcm", array + number, SeriesInstanceUID=f"1.2.{number}")
        server.objects[f"1.2.{number}/file.dcm"] = path.read_bytes()
    rows = [f"P{number},S{number},{'rl'[number == 0]}cc" for number in range(6)]
    labels = ["0,0,0,1", "0,1,0,0", *["1,0,0,0"] * 4]
    content = {
        "file-paths": ["classic_path", *(f"{row},c/p/s/1.2.{number}/1-1.dcm" for number, row in enumerate(rows))],
        "labels": ["Normal,Actionable,Benign,Cancer", *map(",".join, zip(rows, labels, strict=True))],
        "boxes": ["Slice,X,Y,Width,Height,Class,AD", f"{rows[0]},2,3,4,5,6,cancer,0"],
    }
    (folder := tmp_path / "tables").mkdir()
    for name, lines in content.items():
        (folder / f"BCS-DBT {name}-train.csv").write_text("PatientID,StudyUID,View," + "\n".join(lines))
    return folder


def download(tables, server, *options, collection="bcs-dbt"):
    out = str(tables.parent / "set")
    return main(["download", collection, "--tables", str(tables), "--out", out, "--endpoint", server.url, *options])


def test_lesions_and_a_seeded_choice_of_normals_become_a_dataset_that_can_grow(tables, server, capsys):
    assert download(tables, server) == 0
    printed = capsys.readouterr().out
    assert printed.index("2 volumes, 0.0 GB") < printed.index("Terms: CC0") < printed.index("Wrote")
    dataset = io.require_sound(io.read_dataset(folder := tables.parent / "set"))
    assert sorted(dataset.cases["label"]) == ["cancer", "normal"]
    assert dataset.lesions[["x", "y", "slice"]].to_numpy().tolist() == [[30 - 3 - 5, 40 - 4 - 6, 2]]
    io.write_table(dataset.lesions.assign(x=21), folder / "lesions.csv")
    assert download(tables, server, "--normals", "3") == 0
    assert len(server.requests) == len(io.read_dataset(folder)) == 4  # nothing is fetched twice
    assert io.read_dataset(folder).lesions["x"].tolist() == [21]
    assert len({tuple(io.plan_download("bcs-dbt", tables, 1, seed).series.index) for seed in range(8)}) > 1
    assert io.plan_download("bcs-dbt", tables, "all").volumes == 6


@pytest.mark.parametrize("in_parts", [False, True])
@pytest.mark.parametrize(
    ("faults", "starts"),
    [(["cut", "cut"], [0, 1000, 2000]), (["damaged"], [0, 0]), (["busy"], [0, 0]), (["cut", "no ranges"], [0, 1000])],
)
def test_a_transfer_resumes_within_a_file_and_a_damaged_one_is_fetched_again(tables, server, faults, starts, in_parts):
    server.faults["1.2.0"], server.in_parts = list(faults), in_parts
    assert download(tables, server, "--normals", "0") == 0
    assert [start for _, start in server.requests] == starts
    assert (tables.parent / "set/images/1.2.0/file.dcm").read_bytes() == server.objects["1.2.0/file.dcm"]


def test_a_download_that_breaks_off_is_named_and_the_next_run_finishes_it(tables, server, capsys):
    server.faults["1.2.0"] = ["cut"] * 3
    server.objects["1.2.2/file.dcm"] = server.objects["1.2.3/file.dcm"]
    assert download(tables, server, "--normals", "all") == 1
    printed = capsys.readouterr().err
    assert "'P0_S0_lcc': not downloaded: the transfer broke off after 3,000" in printed
    assert "'P2_S2_rcc': not downloaded: a file on the server belongs to another series" in printed
    assert len(io.read_dataset(tables.parent / "set")) == 4
    server.requests.clear()
    assert download(tables, server, "--normals", "0") == 0
    dataset = io.read_dataset(tables.parent / "set")
    assert (server.requests, len(dataset), len(dataset.lesions)) == ([("1.2.0", 3000)], 5, 1)


def test_too_small_a_disk_or_a_server_that_refuses_stops_it_in_a_line(tables, server, monkeypatch, capsys):
    server.faults["1.2.0"] = ["busy"] * 3
    assert download(tables, server, "--normals", "0") == 2
    assert "Nothing could be fetched" in capsys.readouterr().err
    nearly_full = shutil.disk_usage(tables)._replace(free=10**8)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    server.requests.clear()
    with pytest.raises(InputError, match=r"has 0\.1 GB free"):
        io.download_dataset(io.plan_download("bcs-dbt", tables), tables.parent / "set", server.url)
    assert not server.requests


def test_cbis_ddsm_gets_boxes_from_its_masks_and_resizes_none(tmp_path, server, capsys):
    def serve(series, name, image):
        attributes = {
            "SOPClassUID": uid.SecondaryCaptureImageStorage,
            "SeriesInstanceUID": series,
            "PixelSpacing": None,
        }
        server.objects[f"{series}/{name}"] = files.write_single(tmp_path / "a", image, **attributes).read_bytes()

    mask = np.zeros((40, 30), np.uint8)
    mask[7:12, 20:24] = 255
    rows = ["patient_id,left or right breast,image view,mass shape,pathology,image file path"]
    rows[0] += ",cropped image file path,ROI mask file path"
    for number, (view, pathology, own) in enumerate([("CC", "BENIGN", mask), ("MLO", "MALIGNANT", mask[:36, :28])]):
        serve(f"1.{number}", "image.dcm", files.noise(seed=number)[0])
        serve(f"2.{number}", "a.dcm", files.noise()[0, :9, :9].copy())
        serve(f"2.{number}", "b.dcm", own.copy())
        image, other = (f"Mass-Test_P_1_LEFT_{view}/9/{kind}.{number}/000000.dcm" for kind in (1, 2))
        rows.append(f'P_1,LEFT,{view},OVAL,{pathology},{image},{other},"{other}\n"')
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables/mass_case_description_test_set.csv").write_text("\n".join(rows))
    assert download(tmp_path / "tables", server, collection="cbis-ddsm") == 1
    assert "'P_1_LEFT_MLO': its mask has 36 x 28 pixels and its image 40 x 30" in capsys.readouterr().err
    dataset = io.read_dataset(tmp_path / "set")
    assert dataset.lesions[["case", "x", "y", "width", "height"]].to_numpy().tolist() == [["P_1_LEFT_CC", 20, 7, 4, 5]]
    assert dataset.cases[["split", "side", "pathology", "labelled"]].to_numpy().tolist() == [
        ["test", "left", "cancer", labelled] for labelled in (True, False)
    ]


@pytest.mark.parametrize(
    ("pattern", "options", "expected"),
    [
        ("bcs_dbt_other_splits/*validation*", [], "1,163 volumes, 84.7 GB"),
        ("bcs_dbt_other_splits/*validation*", ["--normals", "all"], "1,163 volumes, 84.7 GB"),
        ("bcs_dbt_tables/BCS*", ["--normals", "0"], "200 volumes, 16.8 GB"),
    ],
)
def test_a_plan_has_the_sizes_of_the_real_index(real_data, tmp_path, monkeypatch, capsys, pattern, options, expected):
    pytest.importorskip("idc_index_data")
    monkeypatch.setattr(socket, "getaddrinfo", None)  # so that no connection can be opened
    for table in real_data.glob(pattern):
        shutil.copy(table, tmp_path)
    assert (
        main(["download", "bcs-dbt", "--tables", str(tmp_path), "--out", str(tmp_path / "set"), "--plan", *options])
        == 0
    )
    printed = capsys.readouterr().out
    assert expected in printed and "CC BY-NC 4.0" in printed and not (tmp_path / "set").exists()


def test_a_plan_for_cbis_ddsm_takes_every_mass_of_the_real_index(tmp_path, capsys):
    """The tables are made from the index, whose PatientID is the first folder of the real tables' paths."""
    index = pd.read_parquet(
        pytest.importorskip("idc_index_data").IDC_INDEX_PARQUET_FILEPATH,
        columns=["PatientID", "StudyInstanceUID", "SeriesInstanceUID"],
        filters=[("collection_id", "==", "cbis_ddsm")],
    )
    paths = (index.agg("/".join, axis=1) + "/000000.dcm").groupby(index["PatientID"]).agg(list)
    rows = ["patient_id,left or right breast,image view,pathology,image file path"]
    rows[0] += ",cropped image file path,ROI mask file path"
    for name, own in paths.items():
        if mass := re.fullmatch("(Mass-[A-Za-z]+_(P_[0-9]+)_([A-Z]+)_([A-Z]+))_[0-9]+", name):
            rows.append(",".join([*mass.groups()[1:], "BENIGN", *paths[mass[1]], own[0], own[-1]]))
    (tmp_path / "mass_case_description_train_set.csv").write_text("\n".join(rows))
    assert main(["download", "cbis-ddsm", "--tables", str(tmp_path), "--plan"]) == 0
    printed = capsys.readouterr().out
    assert len(rows) == 1 + 1696 and "1,592 volumes, 82.5 GB" in printed and "CC BY 3.0" in printed
