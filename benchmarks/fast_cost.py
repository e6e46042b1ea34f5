"""What --fast costs in mean sensitivity: python benchmarks/fast_cost.py MODEL DATASET [--fold K] [--jpeg2000]

``--jpeg2000`` first stores each image as lossless JPEG 2000 DICOM, so that reduced decoding takes part.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
from pydicom.encaps import encapsulate
from speed_inputs import timed

from monai_dbt import engines, io, load_detector, metrics
from monai_dbt.core import Case


def as_jpeg2000(case: Case, path: Path) -> Case:
    volume = io.read_case(case)
    frames = np.rint(volume.windowed() * 1023).astype(np.uint16)
    io.write_tomosynthesis(path, frames, volume.spacing, (0, 1023), io.Exam("lcc", {}))
    dataset = pydicom.dcmread(path)
    streams = [imagecodecs.jpeg2k_encode(frame, codecformat="j2k", reversible=True) for frame in frames]
    dataset.add_new("PixelData", "OB", encapsulate(streams))
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.JPEG2000Lossless
    dataset.save_as(path)
    return replace(case, image=path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--fold", type=int)
    parser.add_argument("--jpeg2000", action="store_true")
    args = parser.parse_args()
    dataset, results = io.read_dataset(args.dataset), {}
    if args.fold is not None:
        dataset = dataset.select(dataset.cases.loc[dataset.cases["fold"] == args.fold, "case"])
    with tempfile.TemporaryDirectory() as scratch:
        cases = [
            as_jpeg2000(case, Path(scratch, f"{i}.dcm")) if args.jpeg2000 else case for i, case in enumerate(dataset)
        ]
        for name in ("default", "fast"):
            detector = load_detector(args.model, fast=name == "fast")
            results[name], seconds = timed(lambda d=detector: engines.predict_cases(d, cases, Path(scratch, "results")))
            print(f"{name}: {seconds:.0f} s", *results[name].about.get("notes", []))
    comparison = metrics.compare(dataset, results, fps=None)
    print(f"{len(dataset)} cases, {len(dataset.lesions)} lesions, centre rule")
    for name, evaluation in comparison.evaluations.items():
        print(
            f"{name}: mean sensitivity {evaluation.mean_sensitivity:.3f} at {evaluation.fps} per {evaluation.rate_unit}"
        )
    change = comparison.differences().set_index("figure").loc["mean_sensitivity"]
    print(f"Change: {change['value']:+.3f} (95% interval {change['low']:+.3f} to {change['high']:+.3f})")
