"""Archives of a test's own, on loopback: Debian's Orthanc, and a small one that counts what it is sent."""

import json
import os
import shutil
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest


def installed(name):
    """A system program. pynetdicom puts a storescu of its own beside Python, which takes other options."""
    folders = [folder for folder in (*os.get_exec_path(), "/usr/sbin") if not Path(folder, "qrscp").exists()]
    return shutil.which(name, path=os.pathsep.join(folders)) or pytest.skip(f"{name} is not installed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, seconds=120):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.05)


class Orthanc:
    """It answers only loopback, and has a DICOM port only if ``dicom``."""

    def __init__(self, folder, dicom=False, **settings):
        self.folder, self.port, self.dicom_port = folder, free_port(), free_port()
        self.url, self.address = f"http://127.0.0.1:{self.port}", f"ORTHANC@127.0.0.1:{self.dicom_port}"
        self.settings = {
            "StorageDirectory": str(folder / "archive"),
            "HttpPort": self.port,
            "HttpBindAddresses": ["127.0.0.1"],
            "RemoteAccessAllowed": False,
            "DicomServerEnabled": dicom,
            "DicomPort": self.dicom_port,
            "DicomAlwaysAllowStore": False,
            "DicomAlwaysAllowEcho": False,
            "DicomCheckModalityHost": True,
            "DicomModalities": {"node": ["MONAI_DBT", "127.0.0.1", free_port()]},
            **settings,
        }

    def __enter__(self):
        self.folder.mkdir(exist_ok=True)
        (self.folder / "orthanc.json").write_text(json.dumps(self.settings))
        (log := self.folder / "orthanc.log").write_text("")
        self.server = subprocess.Popen([installed("Orthanc"), f"--logfile={log}", self.folder / "orthanc.json"])
        try:
            wait_for(lambda: "Orthanc has started" in log.read_text() or self.server.poll() is not None)
            assert "Orthanc has started" in log.read_text(), log.read_text()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.server.kill()
        self.server.wait()

    def call(self, route, body=None):
        request = urllib.request.Request(f"{self.url}/{route}", body, {"Content-Type": "application/dicom"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as answer:
            return answer.read()


class CountingArchive:
    """``received`` has every object that it acknowledged, repeats included. ``answer`` gives each one's status."""

    def __init__(self, answer=lambda dataset: 0):
        self.port, self.received, self.answer = free_port(), [], answer
        self.address = f"ARCHIVE@127.0.0.1:{self.port}"

    def __enter__(self):
        from pynetdicom import AE, StoragePresentationContexts, evt

        def store(event):
            if (status := self.answer(event.dataset)) == 0:
                self.received.append(event.dataset)
            return status

        self.entity = AE("ARCHIVE")
        self.entity.supported_contexts = StoragePresentationContexts
        self.entity.start_server(("127.0.0.1", self.port), block=False, evt_handlers=[(evt.EVT_C_STORE, store)])
        return self

    def __exit__(self, *_):
        self.entity.shutdown()

    @property
    def modalities(self):
        return sorted(each.Modality for each in self.received)
