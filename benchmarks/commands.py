"""Times the commands around training and prediction, on one exam and on many: python benchmarks/commands.py

Each runs as a whole process, and then in this one, where the imports are done. The volumes are miniatures, so the
times show what grows with the number of cases. The DICOM node also gets one volume of clinical size.
"""

import argparse
import contextlib
import io
import tempfile
from dataclasses import replace
from pathlib import Path

import pydicom
from clinical_volume import write_clinical_volume
from pynetdicom import AE
from speed_inputs import python_process, timed

import monai_dbt
from monai_dbt import data
from monai_dbt.apps.node import Node
from monai_dbt.cli.main import main as run_command
from monai_dbt.data.simulation.mock_export import write_mock_export
from monai_dbt.data.simulation.settings import COHORT_PRESETS

# {out} is named after the command, so later ones find the results of earlier ones in {first}.
COMMANDS = {
    "info": "info {image}",
    "import dicom": "import dicom {pacs}/export --annotations {pacs}/masks --table {pacs}/pathology.xlsx --out {out}",
    "check": "check {cohort} --out {out}.png",
    "predict": "predict starter {cohort} --out {out}",
    "predict --support --report": "predict starter {cohort} --support --report --out {out}",
    "predict --write sr,gsps": "predict starter {cohort} --write sr,gsps --out {out}",
    "evaluate": "evaluate {cohort} {first}/predict --out {out}",
    "compare": "compare {cohort} {first}/predict {first}/predict--support--report --out {out}",
    "export coco": "export coco {cohort} --out {out}",
    "reconstruct": "reconstruct {projections} --out {out}.dcm",
    "pack": "pack starter --out {out}.zip",
}


def time_commands(folder: Path, exams: int) -> None:
    patients = replace(COHORT_PRESETS["tiny"], split_shares=(0, 0, 1))
    cohort = data.simulate_cohort(folder / "cohort", exams, settings=patients, projections=True, exams=True)
    write_mock_export(cohort, folder / "pacs")
    case = next(iter(cohort))
    places = {name: folder / name for name in ("cohort", "pacs", "first")}
    places |= {"image": case.image, "projections": case.projections}
    print(f"{len(cohort)} volumes{'Command':>30}{'Memory':>10}{'Python':>10}")
    for name, line in COMMANDS.items():
        first, second = (
            [word.format(**places, out=folder / turn / name.replace(" ", "")) for word in line.split()]
            for turn in ("first", "second")
        )
        seconds, gigabytes = python_process("-m", "monai_dbt", *first)
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            status, in_python = timed(lambda words=second: run_command(words))
        assert status == 0, name
        print(f"  {name:<30}{seconds:7.1f} s{gigabytes:7.2f} GB{in_python:8.1f} s", flush=True)
    time_node(folder / "node", [each.image for each in cohort])


def time_node(folder: Path, files: list[Path]) -> None:
    """From the first byte sent until all reports are written."""
    sender, volumes = AE(), [pydicom.dcmread(file) for file in files]
    sender.add_requested_context(volumes[0].SOPClassUID, volumes[0].file_meta.TransferSyntaxUID)
    with Node(monai_dbt.load_detector("starter"), folder, port=0) as node:
        association = sender.associate("127.0.0.1", node.port, ae_title="MONAI_DBT")
        statuses, sending = timed(lambda: {association.send_c_store(each).Status for each in volumes})
        association.release()
        done, waiting = timed(lambda: node.wait_until_idle(3600))
    assert done and statuses == {0}
    print(f"  The node: acknowledged after {sending:.1f} s, reported after {sending + waiting:.1f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exams", type=int, nargs="+", default=[1, 12])
    with tempfile.TemporaryDirectory() as scratch:
        for count in parser.parse_args().exams:
            time_commands(Path(scratch, str(count)), count)
        print("One volume of clinical size")
        time_node(Path(scratch, "node"), [write_clinical_volume(Path(scratch, "clinical.dcm"))])
