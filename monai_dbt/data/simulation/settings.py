"""Who is in a simulated cohort."""

from dataclasses import dataclass

from monai_dbt.core.errors import InputError, unknown_name

# The share of gland under the skin in each density class, from almost all fat to extremely dense.
GLANDULAR_FRACTIONS = {"a": (0.02, 0.05), "b": (0.05, 0.12), "c": (0.12, 0.24), "d": (0.24, 0.42)}


@dataclass(frozen=True)
class CohortSettings:
    """The population from which simulated patients are drawn.

    Args:
        with_mass: the share of patients who have a mass.
        second_mass: the share of those who have another.
        median_mass_mm: the median of a mass's size, which is the geometric mean side of its box and is lognormal.
        mass_range_mm: the smallest and the largest size.
        obscured: the share of masses that are put within gland, if the breast has enough.
        density_shares: the shares of the density classes a to d.
        split_shares: the shares of the train, val and test splits.
        breast_scale: 1 is a breast of ordinary size, and 0.3 the smallest.

    Examples:
        >>> from monai_dbt.data import CohortSettings
        >>> CohortSettings(median_mass_mm=8, mass_range_mm=(6, 10)).second_mass
        0.2
    """

    with_mass: float = 2 / 3
    second_mass: float = 0.2
    median_mass_mm: float = 16.0
    mass_range_mm: tuple[float, float] = (8.0, 30.0)
    obscured: float = 0.3
    density_shares: tuple[float, float, float, float] = (0.1, 0.4, 0.4, 0.1)
    split_shares: tuple[float, float, float] = (0.6, 0.15, 0.25)
    breast_scale: float = 1.0

    def __post_init__(self) -> None:
        for name in ("with_mass", "second_mass", "obscured"):
            if not 0 <= getattr(self, name) <= 1:
                raise InputError(f"{name} is a share from 0 to 1, not {getattr(self, name)}")
        for name, count in (("density_shares", 4), ("split_shares", 3)):
            shares = getattr(self, name)
            if len(shares) != count or min(shares) < 0 or not abs(sum(shares) - 1) < 1e-6:
                raise InputError(f"{name} must be {count} shares that add up to 1, not {shares}")
        if not 0.3 <= self.breast_scale <= 1:
            raise InputError(f"breast_scale must lie between 0.3 and 1, not {self.breast_scale}")
        if not 2 <= self.mass_range_mm[0] <= self.median_mass_mm <= self.mass_range_mm[1] <= 50:
            raise InputError(
                f"mass_range_mm {self.mass_range_mm} must lie within 2 to 50 mm and hold median_mass_mm, "
                f"{self.median_mass_mm}"
            )


COHORT_PRESETS = {
    "default": CohortSettings(),
    "tiny": CohortSettings(median_mass_mm=9.0, mass_range_mm=(7.0, 11.0), obscured=0.0, breast_scale=0.36),
    "hard": CohortSettings(
        median_mass_mm=9.0, mass_range_mm=(5.0, 18.0), obscured=0.6, density_shares=(0.0, 0.2, 0.5, 0.3)
    ),
}


def get_settings(settings: str | CohortSettings) -> CohortSettings:
    """The preset of that name; settings pass through."""
    if isinstance(settings, CohortSettings):
        return settings
    if settings not in COHORT_PRESETS:
        raise unknown_name("preset", settings, COHORT_PRESETS)
    return COHORT_PRESETS[settings]
