"""Times the readers against pydicom, and measures how scanning and tables scale.

python benchmarks/reading.py volume     a clinical-size JPEG 2000 volume: time, memory and equality
python benchmarks/reading.py scaling    folders of 1,000 to 10,000 files, and datasets of as many cases
python benchmarks/reading.py importing  PACS exports of 1,000 to 10,000 volumes, with a table of boxes and a spreadsheet
"""

import argparse
import hashlib
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pydicom.pixels
from clinical_volume import write_clinical_volume

from monai_dbt.core.parallel import thread_budget
from monai_dbt.io.discovery import find_cases
from monai_dbt.io.exchange.pacs.importing import import_dicom
from monai_dbt.io.folders.dataset import read_dataset
from monai_dbt.io.folders.validation import require_sound
from monai_dbt.io.volumes import open_volume

READERS: dict[str, Callable[[Path], np.ndarray]] = {
    "pydicom with pylibjpeg": lambda path: pydicom.pixels.pixel_array(path, decoding_plugin="pylibjpeg"),
    "monai_dbt": lambda path: open_volume(path).read().array,
    "monai_dbt, half size": lambda path: open_volume(path).read(reduce=1).array,
    "monai_dbt, three slices": lambda path: open_volume(path).read(slice(30, 33)).array,
}


def memory(field: str) -> int:
    """A size in bytes from Linux's account of this process."""
    return 1024 * int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0])


def measure(reader: str, path: Path) -> tuple[float, float, float, str]:
    """Seconds, processor seconds, peak extra memory as a multiple of the result, and the result's checksum."""
    before, start, cpu = memory("VmRSS"), time.perf_counter(), time.process_time()
    array = READERS[reader](path)
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    return seconds, cpu, (memory("VmHWM") - before) / array.nbytes, hashlib.sha256(array).hexdigest()


def volume(folder: Path) -> None:
    path = write_clinical_volume(folder / "clinical.dcm")
    print(f"70 x 2457 x 1890, {path.stat().st_size / 1e6:.0f} MB, {thread_budget()} threads")
    peer = None
    for reader in READERS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            seconds, cpu, extra, checksum = fresh.submit(measure, reader, path).result()
        peer = peer or (seconds, checksum)
        equal = ", same bits" if checksum == peer[1] else ""
        print(f"{reader:24} {seconds:6.2f} s ({cpu:5.1f} CPU) {peer[0] / seconds:6.2f}x, memory {extra:.2f}x{equal}")


def scaling(folder: Path) -> None:
    sample = write_clinical_volume(folder / "sample.dcm", (2, 64, 48), 2)
    content, instance = sample.read_bytes(), pydicom.dcmread(sample).SOPInstanceUID.encode()
    for count in (1_000, 3_000, 10_000):
        root, names = folder / str(count), [f"export/p{index}/1-1.dcm" for index in range(count)]
        for index, name in enumerate(names):
            (root / name).parent.mkdir(parents=True)
            (root / name).write_bytes(content.replace(instance, instance[:-5] + b"%05d" % index))
        (root / "cases.csv").write_text("case,image\n" + "".join(f"c{i},{name}\n" for i, name in enumerate(names)))
        (root / "lesions.csv").write_text(
            "case,x,y,width,height,slice\n" + "".join(f"c{i},1,2,3,4,0\n" for i in range(count))
        )
        with mock.patch("monai_dbt.io.dicom.pixels.decode_frame") as decode:
            times = [time.process_time()]
            assert len(find_cases(root / "export")[0]) == count
            times.append(time.process_time())
            dataset = read_dataset(root)
            times.append(time.process_time())
            require_sound(dataset)
            times.append(time.process_time())
        scan, tables, headers = 1000 * np.diff(times) / count
        print(
            f"{count:6} cases, CPU ms each: scan {scan:.2f}, tables {tables:.3f}, header checks {headers:.2f}; "
            f"frames decoded: {decode.call_count}"
        )


def importing(folder: Path) -> None:
    header = pydicom.dcmread(write_clinical_volume(folder / "sample.dcm", (2, 64, 48), 2))
    for count in (1_000, 3_000, 10_000):
        root, boxes, facts = folder / str(count), ["SeriesInstanceUID,x,y,width,height,slice"], ["PatientID,Age"]
        (root / "export").mkdir(parents=True)
        for index in range(count):
            header.PatientID, header.StudyInstanceUID = f"id{index // 4}", f"1.2.{index // 4}"
            header.SeriesInstanceUID, header.SOPInstanceUID = f"1.3.{index}", f"1.4.{index}"
            header.save_as(root / f"export/IM{index}")
            boxes += [f"1.3.{index},1,2,3,4,0"] * (index % 10 == 0)
            facts += [f"id{index // 4},60"] * (index % 4 == 0)
        (root / "boxes.csv").write_text("\n".join(boxes))
        (root / "facts.csv").write_text("\n".join(facts))
        times = [time.process_time()]
        with mock.patch("monai_dbt.io.dicom.pixels.decode_frame") as decode:
            for _ in range(2):
                done = import_dicom(root / "export", root / "dataset", root / "boxes.csv", root / "facts.csv")
                assert (len(done.dataset), len(done.dataset.lesions), done.problems) == (count, count // 10, [])
                times.append(time.process_time())
        first, again = 1000 * np.diff(times) / count
        print(
            f"{count:6} files, CPU ms each: first {first:.2f}, again {again:.2f}; frames decoded: {decode.call_count}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=("volume", "scaling", "importing"))
    with tempfile.TemporaryDirectory() as scratch:
        {"volume": volume, "scaling": scaling, "importing": importing}[parser.parse_args().part](Path(scratch))
