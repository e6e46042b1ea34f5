"""A small study to review, and a reader's actions on it."""

import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace

import nibabel
import numpy as np

from monai_dbt import io
from monai_dbt.apps.review.verdicts import Action
from tests.runs import ROOT
from tests.studies import with_images, worked_example

PLACE = ("x", "y", "width", "height", "slice")


def write_study(folder, labelled=True):
    """``worked_example`` as two exams, with a threshold of 0.45. Gives the folders of the dataset and the results."""
    dataset, results = worked_example(patient=list("ppqq"), view=["lcc", "rcc", "rmlo", "lmlo"])
    with_images(dataset, folder / "data")
    for name, air in (("1.nii", slice(94, None)), ("3.nii", slice(16))):  # So b and d face the wrong way.
        image = nibabel.load(folder / "data" / name, mmap=False)
        (array := np.asarray(image.dataobj))[air] = 0
        nibabel.save(nibabel.Nifti1Image(array, image.affine, image.header), folder / "data" / name)
    if not labelled:
        (folder / "data/lesions.csv").unlink()
    about = {"model": "Example", "threshold": {"score": 0.45, "per": "volume"}, "trained_on": {"simulated": True}}
    results.marks.loc[[2, 4], ["pair", "pair_case"]] = [[1, "a"], [1, "b"]]
    io.write_results(replace(results, about=about), folder / "results")
    return folder / "data", folder / "results"


def findings(review, case):
    """A case's findings by their score, or for lesions by their id."""
    (view,) = (view for view in review.exam(case)["views"] if view["case"] == case)
    return {finding["score"] or finding["id"]: finding for finding in view["findings"]}


def change(case, finding, verdict, **place):
    after = {name: finding[name] for name in PLACE} | place | {"verdict": verdict}
    return {"case": case, "finding": finding["id"], "before": finding["saved"], "after": after}


def judge(review, case, verdicts, sign=False):
    changes = [change(case, findings(review, case)[name], verdict) for name, verdict in verdicts.items()]
    review.act(Action(changes=changes, signed={case: True} if sign else {}))


def boxes(table, *more):
    return sorted(map(tuple, table[["case", *PLACE, *more]].to_numpy().tolist()))


@contextmanager
def serving(*arguments):
    """Runs the command and gives its address. The server is then killed, so it cannot save anything on its way out."""
    command = [sys.executable, "-m", "monai_dbt", "review", *map(str, arguments)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[1]
        finally:
            server.kill()
