"""How strongly each tissue attenuates: per mm at 20 keV, after the VICTRE project (FDA)."""

from collections.abc import Mapping

import numpy as np

from monai_dbt.core.errors import InputError

FAT = 0.0513
GLAND = 0.0767
MASS = 0.0786
SKIN = 0.0841
BLOOD = MUSCLE = MASS  # Our choice: water-like soft tissue.

VICTRE_MASS_LABEL = 200
VICTRE_ATTENUATION = {
    0: 0.0,  # air
    1: FAT,
    2: SKIN,
    29: GLAND,
    33: SKIN,  # nipple
    40: MUSCLE,
    50: 0.0,  # the paddle, which the detector's calibration removes
    88: SKIN,  # ligament
    95: GLAND,  # lobule
    125: GLAND,  # duct
    150: BLOOD,  # artery
    VICTRE_MASS_LABEL: MASS,
    225: BLOOD,  # vein
}


def attenuation_table(labels: np.ndarray, attenuation: Mapping[int, float]) -> np.ndarray:
    """A float32 table such that ``table[labels]`` is attenuation. Every label in use must have a value."""
    if labels.ndim != 3 or labels.dtype.kind not in "iu" or not labels.size or labels.min() < 0:
        raise InputError(f"a phantom is a (Z, Y, X) array of integer labels from 0, not {labels.dtype} {labels.shape}")
    used = sorted({int(label) for layer in labels for label in np.flatnonzero(np.bincount(layer.ravel()))})
    if unknown := [label for label in used if label not in attenuation]:
        raise InputError(f"the phantom's labels {unknown} have no attenuation; give each a value per mm")
    table = np.zeros(used[-1] + 1, np.float32)
    table[used] = [attenuation[label] for label in used]
    return table
