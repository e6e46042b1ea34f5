"""Seeded damage to sound files: each gives a result or an ``InputError``, in bounded memory.

``MONAI_DBT_FUZZ`` multiplies the number of inputs.
"""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pydicom import uid

from monai_dbt import InputError, io
from monai_dbt.core import Case
from monai_dbt.engines.workflows.viewer_files import OUTPUT_FORMATS, write_outputs
from tests.io import dicom_files as files

ROUNDS = int(os.environ.get("MONAI_DBT_FUZZ", "1"))
EXTRA_MEMORY, CPU_SECONDS = 2**30, 60 * ROUNDS
MARK = pd.DataFrame([{"x": 1, "y": 2, "width": 3, "height": 4, "slice": 0, "z": 0, "depth": 1, "score": 0.5}])
TEXTS = [
    *'",;\t\n\r\x00{}=\\.-',
    "",
    "1e999",
    "nan",
    "9" * 400,
    "1,234",
    "²",
    "٣",
    "\ufeff",
    "case",
    "x",
    "-1",
    "1e18",
    "''",
]
VALUES = [None, True, -1, 0, 1.5, 1e308, 10**30, "", "a", "\x00", "..", [], {}, [1, 2], [[1]] * 4]
NUMBERS = [
    b"\x00\x00",
    b"\xff\xff",
    b"\xff\xff\xff\xff",
    b"\xff\xff\xff\x7f",
    b"\x01\x00",
    b"-1",
    b"0 ",
    b"\\\\",
    b"SQ",
    b"UN",
]


def damaged(content, pieces, rng):
    for _ in range(rng.choice([1, 1, 2, 5])):
        start, piece = rng.randrange(len(content) + 1), rng.choice(pieces)
        content = content[:start] + piece + content[start + rng.choice([len(piece)] * 4 + [0, 8]) :]
    return content[: rng.randrange(len(content))] if rng.random() < 0.1 else content


def dicom_inputs(folder, rng):
    table = {"LUTDescriptor": ("US", [4, 0, 8]), "LUTData": ("US", [0, 1, 2, 3])}
    syntaxes = [*files.ENCODERS, uid.RLELossless, uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
    identity = {f"{name}InstanceUID": "1.2.3" for name in ("SOP", "Series", "Study")}
    for syntax in syntaxes:
        shared = {"FrameVOILUTSequence": {"VOILUTSequence": table}} if syntax.is_implicit_VR else {}
        path = files.write(folder / "a.dcm", files.noise((2, 12, 10)), syntax, shared=shared, **identity)
        sound = path.read_bytes()
        for _ in range(60 * ROUNDS):
            path.write_bytes(sound[:132] + damaged(sound[132:], [*NUMBERS, rng.randbytes(1), rng.randbytes(2)], rng))
            yield lambda path=path: json.dumps(io.describe_file(path), allow_nan=False)
            yield lambda path=path: io.find_cases(path.parent)
            yield lambda path=path: require_grey(io.open_volume(path).read(reduce=rng.randrange(2)).windowed())
            if rng.random() < 0.1:
                yield lambda path=path: write_outputs(Case("a", path), MARK, folder / ".out", OUTPUT_FORMATS)


def require_grey(grey):
    assert grey.dtype == np.float32
    assert 0 <= grey.min() <= grey.max() <= 1


def table_inputs(folder, rng):
    np.save(folder / "a.npy", files.noise())
    sound = {
        "cases.csv": "case,image,patient,split,fold,pixel_mm,labelled,status,age\na,a.npy,p,train,0,0.1,true,ok,50\n",
        "lesions.csv": "case;x;y;width;height;slice;depth;kind;ignore\na;1,5;2;3;4;0;2;mass;no\n",
        "marks.csv": "case,x,y,width,height,slice,z,depth,score\na,1,2,3,4,1,0,3,0.5\n",
    }
    for _ in range(80 * ROUNDS):
        victim = rng.choice(list(sound))
        for name, text in sound.items():
            (folder / name).write_text(damaged(text, TEXTS, rng) if name == victim else text, encoding="utf-8")
        if victim != "marks.csv":
            yield lambda: io.require_sound(io.read_dataset(folder))
        if victim != "lesions.csv":
            yield lambda: io.read_results(folder)


def coco_inputs(folder, rng):
    np.save(folder / "a.npy", files.noise((1, 40, 30)))
    for _ in range(50 * ROUNDS):
        image = {
            "id": 1,
            "file_name": "a.npy",
            "width": 30,
            "case": "a",
            "slice": 0,
            "slices": 1,
            "patient": "p",
            "split": "val",
            "pixel_mm": 1,
        }
        box = {
            "image_id": 1,
            "bbox": [1, 2, 3, 4],
            "score": 1,
            "category_id": 1,
            "iscrowd": 0,
            "depth": 1,
            "central_slice": 0,
        }
        content = {"images": [image], "annotations": [box], "categories": [{"id": 1, "name": "mass"}]}
        victim = rng.choice([image, image, box, box, content])
        victim[rng.choice(list(victim))] = rng.choice(VALUES)
        (path := folder / "a.json").write_text(json.dumps(content))
        yield lambda path=path: io.import_coco(path)
        yield lambda path=path: (io.read_coco_results(path, path), io.read_coco_cases(path))


INPUTS = {"dicom": dicom_inputs, "tables": table_inputs, "coco": coco_inputs}


def fuzz(folder):
    """Runs in a process of its own, under the caps; prints how many inputs of each sort were read and refused."""
    import resource

    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + EXTRA_MEMORY,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)
    outcomes = {}
    for name, inputs in INPUTS.items():
        (folder / name).mkdir()
        outcomes[name] = {"read": 0, "refused": 0}
        for attempt in inputs(folder / name, random.Random(0)):
            try:
                attempt()
                outcomes[name]["read"] += 1
            except InputError as error:
                assert len(str(error)) > 20
                outcomes[name]["refused"] += 1
    print(json.dumps(outcomes))


@pytest.mark.skipif(sys.platform != "linux", reason="the caps need Linux")
def test_damaged_files_give_a_result_or_a_clear_error(tmp_path):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}
    command = [sys.executable, "-m", "tests.io.test_fuzz", tmp_path]
    run = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True, errors="replace"
    )
    assert run.returncode == 0, run.stderr[-3000:]
    outcomes = json.loads(run.stdout.splitlines()[-1])
    assert all(outcomes[name]["read"] > 5 and outcomes[name]["refused"] > 5 for name in INPUTS)


if __name__ == "__main__":
    fuzz(Path(sys.argv[1]))
