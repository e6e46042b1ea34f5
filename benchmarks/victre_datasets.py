"""Passes VICTRE's example phantom (FDA, CC0) through the simulated scanner.

    python benchmarks/victre_datasets.py FOLDER OUT [--system siemens] [--pixel-mm 0.4]

FOLDER holds pcl_1.mhd, pcl_1.raw.gz and pcl_1.loc. The labels hold one mass; the .loc file lists four other sites,
where they hold none. OUT/as_given is the phantom as it is. OUT/four_sites has copies of its mass at those sites too.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np

from monai_dbt.data import simulate_phantom
from monai_dbt.physics.anatomy import VICTRE_MASS_LABEL


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--system", default="siemens")
    parser.add_argument("--pixel-mm", type=float, default=0.4)
    args = parser.parse_args()
    header = dict(line.split(" = ") for line in (args.folder / "pcl_1.mhd").read_text().splitlines())
    shape = [int(size) for size in header["DimSize"].split()[::-1]]
    voxel_mm = float(header["ElementSpacing"].split()[0])
    labels = np.frombuffer(gzip.decompress((args.folder / "pcl_1.raw.gz").read_bytes()), np.uint8).reshape(shape)

    mass, with_copies = np.argwhere(labels == VICTRE_MASS_LABEL), labels.copy()
    for z, x, y, _ in np.loadtxt(args.folder / "pcl_1.loc", int):  # VICTRE's order of axes.
        with_copies[*(mass - np.rint(mass.mean(axis=0)).astype(int) + (z, y, x)).T] = VICTRE_MASS_LABEL
    for name, phantom in (("as_given", labels), ("four_sites", with_copies)):
        dataset = simulate_phantom(args.out / name, phantom, voxel_mm, 0, args.system, args.pixel_mm, projections=True)
        print(name, dataset.lesions.to_string(index=False), sep="\n")


if __name__ == "__main__":
    main()
