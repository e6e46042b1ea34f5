"""Passes a voxel phantom made elsewhere, such as VICTRE's, through the simulated scanner."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path

import numpy as np
from scipy import ndimage

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike
from monai_dbt.core.geometry import System, get_system
from monai_dbt.data.simulation.case import SimulatedCase, covering_grid, lesion_row, require_scan_options
from monai_dbt.data.simulation.cohort import PlannedCase, fill_folder
from monai_dbt.physics.anatomy import VICTRE_ATTENUATION, VICTRE_MASS_LABEL, attenuation_table
from monai_dbt.physics.fbp import reconstruct
from monai_dbt.physics.scanner import scan_labels

_SPICULE_MM = 1.4  # Parts of a mass thinner than this do not count towards its box.


def simulate_phantom(
    out: PathLike,
    labels: np.ndarray,
    voxel_mm: float,
    seed: int = 0,
    system: str | System = "hologic",
    pixel_mm: float = 0.4,
    projections: bool = False,
    attenuation: Mapping[int, float] = VICTRE_ATTENUATION,
    mass_label: int = VICTRE_MASS_LABEL,
) -> Dataset:
    """Write a dataset of one test case from the (Z, Y, X) tissue labels of a compressed breast, in cubic voxels.

    The chest wall is at column 0 and the support under slice 0. ``attenuation`` gives each label's value per mm.
    Each separate body of ``mass_label`` becomes a lesion; ``seed`` decides only the noise. The other arguments are
    those of ``simulate_cohort``.

    Examples:
        >>> import numpy as np
        >>> from monai_dbt.data import simulate_phantom
        >>> labels = np.zeros((20, 50, 40), int)
        >>> labels[:, 5:45, :30], labels[6:14, 20:28, 10:18] = 1, 200  # Fat, and a mass.
        >>> simulate_phantom("scanned", labels, voxel_mm=1.0, pixel_mm=1.0).lesions["size_mm"].tolist()
        [8.0]
    """
    scanner = get_system(system)
    require_scan_options(seed, pixel_mm)
    table = attenuation_table(labels, attenuation)
    filled = np.flatnonzero([table[layer].any() for layer in labels])
    if not (len(filled) and 5 <= (np.ptp(filled) + 1) * voxel_mm <= 150):
        raise InputError(f"with voxels of {voxel_mm} mm, the phantom is not a compressed breast 5 to 150 mm thick")
    labels = np.ascontiguousarray(labels[filled[0] : filled[-1] + 1])

    def simulate() -> SimulatedCase:
        scan = scan_labels(labels, voxel_mm, scanner, pixel_mm, np.random.default_rng(seed), attenuation)
        extent = np.multiply(labels.shape, voxel_mm)
        grid = covering_grid(scan.geometry, extent.tolist(), pixel_mm)
        boxes = (box * voxel_mm - (0, extent[1] / 2, 0) for box in _bodies(labels == mass_label, voxel_mm))
        facts = {"view": "lcc", "thickness_mm": scan.thickness_mm}
        return SimulatedCase(reconstruct(scan, grid), grid, scan, facts, [lesion_row(box, grid) for box in boxes])

    recipe = {
        "phantom": [hashlib.sha256(labels.data).hexdigest(), labels.shape, voxel_mm, mass_label, table.tolist()],
        "seed": int(seed),
        "system": asdict(scanner),
        "pixel_mm": pixel_mm,
    }
    return fill_folder(Path(out), [PlannedCase("phantom", "test", simulate)], recipe, projections)


def _bodies(mass: np.ndarray, voxel_mm: float) -> Iterator[np.ndarray]:
    """The (2, 3) corners, in voxels, of each mass without its spicules."""
    for around in ndimage.find_objects(mass.view(np.uint8)):
        opened = ndimage.grey_opening(mass[around], 2 * int(_SPICULE_MM / voxel_mm / 2) + 1, mode="constant")
        for box in ndimage.find_objects(ndimage.label(opened)[0]):
            yield np.array([(side.start, side.stop) for side in box]).T + np.array([side.start for side in around])
