"""One case, opened for both stages, and the check that its projections and its volume show the same breast."""

from functools import cached_property

import numpy as np
import pandas as pd

from monai_dbt import io
from monai_dbt.core.boxes import boxes_from_table
from monai_dbt.core.dataset import Case
from monai_dbt.core.errors import InputError
from monai_dbt.core.geometry import Grid, Projections
from monai_dbt.core.volume import plain_range
from monai_dbt.detectors.featureless.filtering import difference_of_gaussians, filter_each
from monai_dbt.detectors.featureless.knowledge import cut_regions, key_of
from monai_dbt.detectors.featureless.planes import Planes, inner_tissue
from monai_dbt.detectors.featureless.settings import FeaturelessSettings, StageOne, StageTwo
from monai_dbt.detectors.featureless.stage_one import Candidates, bin_views, search_projections, search_slices
from monai_dbt.detectors.pairing import find_nipple
from monai_dbt.physics.rays import shift_and_add

_PIXEL_MM, _PLANES = 0.8, 6
_DETAIL = (0.7, 1.4)  # in pixels: the band in which the two are compared
_LEAST_CORRELATION = 0.2
_NORMAL_REGIONS, _NORMAL_SIDE_MM = 10, 15.0  # the paper has 1,390 from about 145 normal volumes


def require_aligned(projections: Projections, volume: Grid, slices: Planes) -> None:
    """Raise ``InputError`` unless the views, shifted and added on ``volume``, show the detail of ``slices``.

    Otherwise a candidate found in the views would be marked at another place in the slices.
    """
    stored = slices.resampled(_PIXEL_MM, volume.shape[0] * volume.spacing[0] // _PLANES)
    binned = bin_views(projections, _PIXEL_MM)
    added = shift_and_add(binned.array, binned.geometry, Grid(stored.grid.shape, stored.grid.spacing, volume.corner))
    mask = inner_tissue(stored.array, _PIXEL_MM)
    ours, theirs = filter_each(
        lambda planes: difference_of_gaussians(planes, _DETAIL, mask)[:, mask], (added, stored.array)
    )
    upright, reversed_ = _correlation(ours, theirs), _correlation(ours, theirs[::-1])
    if upright < max(_LEAST_CORRELATION, reversed_):
        raise InputError(
            f"The projections do not show this volume: their detail correlates at {upright:.2f}, and at "
            f"{reversed_:.2f} with the slices in reverse. The volume must be of the same scan, start at the support "
            "and lie as the views do; check both geometries, or leave out the projections to search the slices."
        )


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Of the signs, so that a few strong edges do not decide."""
    return float(np.mean(np.sign(first) * np.sign(second))) if first.size else 0.0


class Scan:
    """One case, opened for both stages. Its slices and projections are each read once, and no finer than needed.

    The methods take other settings, such as other sigmas or another slab, if those need no finer images.

    Examples:
        >>> from monai_dbt import io
        >>> from monai_dbt.detectors.featureless import Scan, make_settings
        >>> scan = Scan(next(iter(io.read_dataset("cohort"))), make_settings())
        >>> scan.regions(scan.candidates()[:1]).shape
        (1, 40, 40)
    """

    def __init__(self, case: Case, settings: FeaturelessSettings):
        self.case, self.settings, self.source = case, settings, io.open_case(case)
        self.source.require_plausible_spacing()
        if not settings.stage_one.robust:
            self.source.windows = plain_range(self.source.windows)
        self.patient = key_of(case.patient or case.id)  #: the key under which a knowledge base knows her

    @cached_property
    def slices(self) -> Planes:
        """The reconstructed volume."""
        one, two = self.settings.stage_one, self.settings.stage_two
        return Planes.read(self.source, min(one.pixel_mm / 2, (two.region_mm or np.inf) / two.pixels))

    def candidates(self, settings: StageOne | None = None) -> pd.DataFrame:
        """Stage 1's marks, best first. The column ``searched`` says ``projections`` or, for the variant, ``slices``."""
        settings = settings or self.settings.stage_one
        if not settings.uses_projections(self.case):
            return search_slices(self.slices, settings).marks(self.source).assign(searched="slices")
        return search_projections(*self._placed_views, settings).marks(self.source).assign(searched="projections")

    def regions(self, marks: pd.DataFrame, settings: StageTwo | None = None) -> np.ndarray:
        """``(N, pixels, pixels)`` uint8: the regions at any detector's marks."""
        (slices, rows, columns), boxes, index = self.source.shape, boxes_from_table(marks), marks["slice"].to_numpy(int)
        touching = (boxes[:, 2:] >= np.maximum(boxes[:, :2], 0)).all(axis=1) & (boxes[:, :2] <= (rows, columns)).all(
            axis=1
        )
        if (outside := ~touching | (index < 0) | (index >= slices)).any():
            x, y, z = marks[["x", "y", "slice"]].to_numpy(float)[outside.argmax()]
            raise InputError(
                f"The mark at x {x:g}, y {y:g}, slice {z:g} lies outside {self.source.path}, which has {slices} slices "
                f"of {rows} rows and {columns} columns. Check that the marks are of this image."
            )
        in_mm, places = boxes * np.tile(self.source.spacing[1:], 2), np.argsort(self.source.order)[index]
        return cut_regions(self.slices, in_mm, places, settings or self.settings.stage_two)

    def nipple(self) -> tuple[float, float] | None:
        """The (row, column) of the nipple in stored pixels, if the case is a CC or an MLO view."""
        grid = self.slices.grid
        if (found := find_nipple(self.slices.array[grid.shape[0] // 2], grid.spacing[1:], self.case.view)) is None:
            return None
        row, column = (np.multiply(found, grid.spacing[1:]) + grid.corner[1:]) / self.source.spacing[1:]
        return float(row), float(column)

    def random_marks(self, rng: np.random.Generator) -> pd.DataFrame:
        """Marks at random places in the breast, at evenly spread depths."""
        planes = self.slices.resampled(1.0, 5.0)
        inside = np.argwhere(inner_tissue(planes.array, 1.0, self.settings.stage_one.robust))
        centres = rng.permutation(inside)[:_NORMAL_REGIONS] + 0.5
        depths = (np.arange(len(centres)) + 0.5) / _NORMAL_REGIONS * self.source.shape[0] * self.source.spacing[0]
        boxes = np.hstack([centres - _NORMAL_SIDE_MM / 2, centres + _NORMAL_SIDE_MM / 2])
        return Candidates(boxes, depths, np.zeros(len(centres))).marks(self.source)

    @cached_property
    def _placed_views(self) -> tuple[Projections, Grid]:
        """The projections, and where the stored volume lies in their scanner."""
        settings = self.settings.stage_one
        if self.case.projections is None:
            raise InputError(
                "The case has no projections, and these settings search nothing else. Name them in the "
                "projections column of cases.csv, or train with the source 'auto'."
            )
        projections = io.read_projections(self.case.projections, settings.system, settings.pitch_mm)
        volume = projections.geometry.volume_grid(self.source.shape, self.source.spacing)
        projections = bin_views(projections, settings.pixel_mm / 2)
        require_aligned(projections, volume, self.slices)
        return projections, volume
