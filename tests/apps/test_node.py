import io as streams
import json
import logging
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pynetdicom import AE

from monai_dbt import InputError, io, load_detector
from monai_dbt.apps.node import Limits, Node
from monai_dbt.apps.node.sending import Archive
from monai_dbt.apps.review.session import Review
from monai_dbt.cli.main import main
from tests.archives import CountingArchive, Orthanc, free_port, installed, wait_for
from tests.io import dicom_files as files
from tests.runs import ROOT
from tests.stand_ins import BrightestVoxel

ROOMY = Limits(free_gb=0)


def node(out, archive=None, detector=None, **options):
    return Node(detector or BrightestVoxel(), out, 0, archive and archive.address, **{"limits": ROOMY} | options)


def volume(path, spot=(2, 20, 10), *arguments, **attributes):
    array = files.noise(top=500)
    array[spot] = 1000
    return files.write(path, array, *arguments, **attributes)


def send(port, paths, title="SENDER", called="MONAI_DBT", sign_off=True):
    """The status of each file; None if the association is refused."""
    datasets, entity = [pydicom.dcmread(path) for path in paths], AE(title)
    for kind, syntax in {(each.SOPClassUID, each.file_meta.TransferSyntaxUID) for each in datasets}:
        entity.add_requested_context(kind, syntax)
    association = entity.associate("127.0.0.1", port, ae_title=called)
    if not association.is_established:
        return None
    statuses = [association.send_c_store(each).get("Status") for each in datasets]
    association.release() if sign_off else association.abort()
    return statuses


def referenced(report):
    (series,) = report.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
    return [each.ReferencedSOPInstanceUID for each in series.ReferencedSOPSequence]


class Gated(BrightestVoxel):
    def __init__(self):
        super().__init__()
        self.gate = threading.Event()

    def detect(self, case):
        self.gate.wait(60)
        return super().detect(case)


def test_volumes_are_reported_once_and_the_rest_is_left(tmp_path, caplog):
    caplog.set_level(logging.INFO, "monai_dbt")
    plain = volume(tmp_path / "Secret.dcm", ImageLaterality="R", ViewPosition="CC")
    packed = volume(tmp_path / "b.dcm", (4, 9, 5), uid.JPEG2000Lossless)
    other = [files.write_single(tmp_path / "2d.dcm", files.noise()[0])]
    other += files.write_series(tmp_path / "chest", files.noise(), Modality="CT")[:1]
    with CountingArchive() as archive, node(tmp_path / "out", archive) as running:
        assert send(running.port, [plain, *other, packed]) == [0] * 4 and running.wait_until_idle(60)
        echoed = list(tmp_path.glob("out/viewer/*/*.dcm"))  # as from an archive that forwards all it gets
        assert send(running.port, [plain, *echoed]) == [0] * 5 and running.wait_until_idle(60)
    assert archive.modalities == ["PR", "PR", "SR", "SR"]
    assert {(each.StudyInstanceUID, *referenced(each)) for each in archive.received if each.Modality == "SR"} == {
        (each.StudyInstanceUID, each.SOPInstanceUID) for each in map(pydicom.dcmread, (plain, packed))
    }
    dataset, results = io.read_dataset(tmp_path / "out"), io.read_results(tmp_path / "out")
    assert results.marks[["x", "y", "slice"]].to_numpy().tolist() == [[7, 17, 2], [2, 6, 4]]
    assert results.cases["status"].tolist() == ["ok", "ok"] and not len(dataset.labelled())
    first, second = dataset
    assert (first.side, first.view, first.patient, first.pixel_mm) == ("right", "cc", second.patient, None)
    np.testing.assert_array_equal(io.read_case(second).array, io.read_volume(packed).array)
    assert "Left an object from 'SENDER': it is a 2D mammogram" in caplog.text
    assert "secret" not in (caplog.text + (tmp_path / "out/cases.csv").read_text()).lower()
    assert len(list(tmp_path.glob("out/images/*"))) == 2 and not list(tmp_path.glob("out/.incoming/*"))


def test_reports_wait_for_the_archive_also_across_a_restart(tmp_path, caplog):
    archive = CountingArchive(lambda dataset: 0xA700 * (dataset.Modality == "PR"))
    with node(tmp_path / "out", archive) as running:
        assert send(running.port, [volume(tmp_path / name) for name in "ab"]) == [0, 0]
        wait_for(lambda: "it does not answer" in caplog.text and len(list(tmp_path.glob("out/viewer/*/*.dcm"))) == 4)
    with archive:
        with node(tmp_path / "out", archive) as running:
            wait_for(lambda: "status A700" in caplog.text)
            assert archive.modalities == ["SR", "SR"]
            archive.answer = lambda dataset: 0
            assert running.wait_until_idle(60)
        with node(tmp_path / "out", archive, threshold=0.99) as running:
            assert running.wait_until_idle(60)
    assert archive.modalities == ["PR", "PR", "SR", "SR"]


@pytest.mark.slow
def test_whatever_step_a_kill_falls_on_the_volume_gets_one_report(tmp_path, monkeypatch):
    """The folder is copied before each change to it, and a node whose scores differ a little starts in each copy."""
    image, out, copies, lock, acknowledged = volume(tmp_path / "a"), tmp_path / "out", [], threading.RLock(), []

    def copying(change):
        def changed(path, *arguments, **options):
            with lock:
                if out in path.parents and (change.__name__ != "unlink" or path.exists()):
                    sent = {each.SOPInstanceUID for each in archive.received}
                    copy = tmp_path / str(len(copies))
                    copies.append((shutil.copytree(out, copy), bool(acknowledged), sent))
                return change(path, *arguments, **options)

        return changed

    with CountingArchive() as archive:
        with node(out, archive, detector := Gated(), formats=["sr"]) as running, monkeypatch.context() as patch:
            assert running.wait_until_idle(60)
            for name in ("replace", "unlink", "touch"):
                patch.setattr(Path, name, copying(getattr(Path, name)))
            acknowledged += send(running.port, [image])
            detector.gate.set()
            assert running.wait_until_idle(60)
        assert len(copies) > 10
        for copy, was_acknowledged, sent in copies:
            if (results := io.read_results(copy)).cases["status"].eq("ok").any():
                assert len(results.marks) == 1
            archive.received.clear()
            with node(copy, archive, BrightestVoxel(score=0.91), formats=["sr"]) as running:
                assert was_acknowledged or send(running.port, [image]) == [0]
                assert running.wait_until_idle(60)
            assert len(sent | {each.SOPInstanceUID for each in archive.received}) == 1
            assert io.read_results(copy).cases["status"].tolist() == ["ok"] and len(io.read_results(copy).marks) == 1


def test_a_series_is_taken_when_its_sender_has_signed_off(tmp_path):
    slices = files.write_series(tmp_path / "series", array := files.noise())
    lone = files.write_series(tmp_path / "lone", array)[:1]
    with CountingArchive() as archive:
        with node(tmp_path / "out", archive, series_wait_s=0.3) as running:
            assert send(running.port, slices[:3], sign_off=False) == [0] * 3
        with node(tmp_path / "out", archive, series_wait_s=0.3) as running:
            assert not running.wait_until_idle(1) and not archive.received
            assert send(running.port, slices[2:] + lone) == [0] * 4 and running.wait_until_idle(60)
            assert send(running.port, slices) == [0] * 5 and running.wait_until_idle(60)
    assert archive.modalities == ["PR", "SR"] and len(referenced(archive.received[0])) == 5
    assert io.read_results(tmp_path / "out").cases["status"].tolist() == ["ok", "skipped"]
    np.testing.assert_array_equal(io.read_case(next(iter(io.read_dataset(tmp_path / "out")))).array, array)


def test_a_failed_volume_gets_no_report_until_it_is_sent_whole(tmp_path):
    whole = pydicom.dcmread(volume(tmp_path / "whole"))
    whole.PixelData = whole.PixelData[:2400]
    with CountingArchive() as archive, node(tmp_path / "out", archive) as running:
        assert send(running.port, [files.save(whole, tmp_path / "cut")]) == [0] and running.wait_until_idle(60)
        (row,) = io.read_results(tmp_path / "out").failed.itertuples()
        assert row.reason.startswith(f"images/{row.case}.dcm is truncated") and not archive.received
        assert send(running.port, [tmp_path / "whole"]) == [0] and running.wait_until_idle(60)
    assert archive.modalities == ["PR", "SR"] and io.read_results(tmp_path / "out").failed.empty


def test_past_a_limit_the_sender_is_refused_and_the_node_goes_on(tmp_path, caplog):
    one, two, large = (
        volume(tmp_path / "1"),
        volume(tmp_path / "2"),
        files.write(tmp_path / "3", files.noise((5, 999, 999))),
    )
    limits = Limits(object_gb=0.002, queue=1, free_gb=0)
    with node(tmp_path / "out", None, detector := Gated(), limits=limits) as running:
        assert send(running.port, [large]) == [None]
        assert send(running.port, [one, two]) == [0, 0xA700]
        detector.gate.set()
        assert running.wait_until_idle(60) and send(running.port, [two]) == [0]
    with node(tmp_path / "full", limits=Limits(free_gb=1e9)) as running:
        assert send(running.port, [one]) == [0xA700]
    assert len(list(tmp_path.glob("*/images/*"))) == 2
    assert all(words in caplog.text for words in ("over 0.002 GiB", "1 volumes are waiting", "of disk would be free"))


def test_only_named_titles_may_call_and_other_machines_need_them(tmp_path, caplog):
    image = volume(tmp_path / "a")
    with node(tmp_path / "out", callers=["PACS"]) as running:
        assert send(running.port, [image], "OTHER") is None and send(running.port, [image], "PACS", "ANY") is None
        assert send(running.port, [image], "PACS") == [0]
    assert "Turned 'OTHER' away: Calling AE title not recognised" in caplog.text
    for host in ("0.0.0.0", "", "::", "pacs.example"):
        with pytest.raises(InputError, match="name the AE titles that may call"):
            node(tmp_path / "out", host=host)


def test_a_folder_that_is_not_this_nodes_is_left_alone(tmp_path):
    with node(tmp_path / "out") as running:
        assert send(running.port, [volume(tmp_path / "a")]) == [0] and running.wait_until_idle(60)
        with pytest.raises(InputError, match="Cannot listen"), Node(BrightestVoxel(), tmp_path / "2", running.port):
            pass
    with pytest.raises(InputError, match="another model"), node(tmp_path / "out", None, BrightestVoxel("second")):
        pass
    assert io.read_results(tmp_path / "out").about["model"] == "brightest voxel"
    (tmp_path / "cases.csv").write_text("case,image\na,a\n")
    with pytest.raises(InputError, match="that no node wrote"), node(tmp_path):
        pass


@pytest.mark.parametrize("text", ["PACS", "PACS@host", "@host:1", "PACS@host:0", "PACS@host:70000", f"{'A' * 17}@h:1"])
def test_a_mistyped_archive_is_named_before_the_model_is_loaded(text, capsys):
    assert main(["serve", "no-model", "--out", "unused", "--send-to", text]) == 2
    assert "TITLE@HOST:PORT" in capsys.readouterr().err
    assert Archive.parse("MY PACS@[::1]:104") == ("MY PACS", "::1", 104)


@pytest.mark.slow
def test_the_command_gives_the_marks_of_predict_and_stops_when_told(tiny_run, tiny_cohort, tmp_path):
    image, port, log = next(tiny_cohort.glob("images/*.dcm")), free_port(), tmp_path / "log"
    with CountingArchive() as archive, log.open("w") as stream:
        words = ["serve", tiny_run, "--out", tmp_path / "out", "--port", port, "--send-to", archive.address]
        process = subprocess.Popen([sys.executable, "-m", "monai_dbt", *map(str, words)], cwd=ROOT, stderr=stream)
        try:
            wait_for(lambda: "only on simulated images" in log.read_text())
            subprocess.run([installed("echoscu"), "-aec", "MONAI_DBT", "127.0.0.1", str(port)], check=True)
            assert send(port, [image]) == [0]
            wait_for(lambda: len(archive.received) == 2)
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0
        finally:
            process.kill()
    marks = io.read_results(tmp_path / "out").marks
    np.testing.assert_allclose(marks["score"], load_detector(tiny_run).predict(image)["score"], atol=1e-3)


NODE = """
import sys, time
from monai_dbt.apps.node import Limits, Node
from tests.stand_ins import BrightestVoxel

class Slow(BrightestVoxel):
    def detect(self, case):
        time.sleep(0.1)
        return super().detect(case)

with Node(Slow(), sys.argv[1], int(sys.argv[2]), sys.argv[3], limits=Limits(free_gb=0)) as node:
    node.wait()
"""


@pytest.mark.parametrize(("count", "kills"), [(6, 1), pytest.param(50, 10, marks=pytest.mark.slow)])
def test_two_senders_and_a_node_that_is_killed_give_orthanc_one_report_each(tmp_path, count, kills):
    studies = [uid.generate_uid() for _ in range(count // 2)]
    paths = [
        volume(tmp_path / f"{n}.dcm", (n % 5, 9, 9), StudyInstanceUID=studies[n // 2], PatientID=f"P{n // 2}")
        for n in range(count)
    ]
    storescu, port, out, rng, ended = installed("storescu"), free_port(), tmp_path / "out", random.Random(0), []

    def sender(title, own):
        """Like a scanner, it sends each volume again until it is acknowledged."""
        for path in own:
            command = [storescu, "-R", "-aet", title, "-aec", "MONAI_DBT", "127.0.0.1", str(port), path]
            while not ended and subprocess.run(command, capture_output=True).returncode:
                time.sleep(0.3)
            time.sleep(0.3)

    def start():
        return subprocess.Popen([sys.executable, "-c", NODE, out, str(port), orthanc.address], cwd=ROOT)

    with Orthanc(tmp_path / "orthanc", dicom=True) as orthanc, ThreadPoolExecutor(2) as pool:
        for path in paths:
            orthanc.call("instances", path.read_bytes())
        process = start()
        try:
            sending = [pool.submit(sender, f"SCANNER{side}", paths[side::2]) for side in (0, 1)]
            for kill in range(1, kills + 1):
                before = len(list(out.glob("images/*")))
                wait_for(lambda before=before: len(list(out.glob("images/*"))) > before or before == count)
                time.sleep(rng.uniform(0, 0.6) * (kill % 3 != 1))
                process.kill()
                process.wait()
                assert len(list(out.glob(".sent/*"))) < 2 * count  # It fell in the middle of the work.
                process = start()
            wait_for(lambda: all(each.done() for each in sending) and len(list(out.glob(".sent/*"))) >= 2 * count)
            wait_for(lambda: not list(out.glob(".journal/*")))
        finally:
            ended.append(True)
            process.kill()
            process.wait()
        stored = [orthanc.call(f"instances/{name}/file") for name in json.loads(orthanc.call("instances"))]
        assert len(json.loads(orthanc.call("studies"))) == len(studies)
    stored = [pydicom.dcmread(streams.BytesIO(each)) for each in stored]
    assert sorted(each.Modality for each in stored) == ["MG"] * count + ["PR"] * count + ["SR"] * count
    assert {(each.PatientID, each.StudyInstanceUID, *referenced(each)) for each in stored if each.Modality == "SR"} == {
        (each.PatientID, each.StudyInstanceUID, each.SOPInstanceUID) for each in map(pydicom.dcmread, paths)
    }
    results = io.read_results(out)
    assert results.cases["status"].tolist() == ["ok"] * count and len(results.marks) == count


def test_review_opens_the_folder_while_the_node_runs(tmp_path):
    exam = {"StudyInstanceUID": "1.2.3", "ViewPosition": "CC"}
    with node(out := tmp_path / "out") as running:
        assert send(running.port, [volume(tmp_path / side, ImageLaterality=side, **exam) for side in "LR"]) == [0, 0]
        assert running.wait_until_idle(60)
        with Review(out, out) as review:
            (listed,) = review.worklist()["exams"]
            assert (listed["views"], listed["marks"], listed["state"]) == (["R CC", "L CC"], 2, "unread")


def test_the_worklist_tells_exams_apart_and_keeps_a_damaged_view_in_its_own(tmp_path):
    paths = [
        volume(
            tmp_path / f"{study}{side}.dcm", StudyInstanceUID=f"1.2.3.{study}", ImageLaterality=side, ViewPosition="CC"
        )
        for study in (1, 2)
        for side in "LR"
    ]
    paths[0].write_bytes(paths[0].read_bytes()[:-500])
    with node(tmp_path / "out") as running:
        assert send(running.port, paths) == [0] * 4 and running.wait_until_idle(30)
    with Review(tmp_path / "out", tmp_path / "out") as review:
        exams = review.worklist()["exams"]
    assert sorted((exam["unsearched"], exam["views"]) for exam in exams) == [(n, ["R CC", "L CC"]) for n in (0, 1)]
    assert exams[0]["name"] != exams[1]["name"]
