"""The settings of both stages, and the recipes."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from monai_dbt.core.dataset import Case
from monai_dbt.core.errors import unknown_name
from monai_dbt.core.settings import Settings
from monai_dbt.detectors.featureless.thresholding import AreaRule, ThresholdRule

Scheme = Literal["A", "B", "C"]
_Sigma = Annotated[float, Field(ge=0.5, le=30)]


class StageOne(Settings):
    """The settings of stage 1, which finds candidates. Sigmas are standard deviations.

    Examples:
        >>> from monai_dbt.detectors.featureless import StageOne
        >>> StageOne(sigmas_mm=(1.5, 4)).method
        'peaks'
    """

    method: Literal["peaks", "threshold"] = "peaks"
    source: Literal["auto", "projections", "slices"] = "auto"  #: ``auto``: a case's projections, if it has them
    sigmas_mm: tuple[_Sigma, _Sigma] = (2.2, 6.6)  #: the filter's two; for ``peaks``, the ends of a ladder of filters
    pixel_mm: float = Field(default=0.8, ge=0.3, le=2)  #: the resolution of the search
    plane_mm: float = Field(default=2.0, ge=0.5, le=10)
    candidates: int = Field(default=16, ge=1, le=500)  #: the most that a volume gives
    system: str | None = None  #: with ``pitch_mm``, the geometry of projections that carry none
    pitch_mm: float | None = Field(default=None, gt=0)
    robust: bool = True  #: keep metal out of the window, and implants and the paddle out of the search for peaks
    # Of the ``peaks`` method alone:
    margin: float = Field(default=0.5, ge=0, le=2)  #: the weight of that term of ``mass_response``
    # Of the ``threshold`` method alone:
    equalise: bool = True  #: take the breast's own thickness out of each view first
    halting: ThresholdRule = "global"
    agreement: float = Field(default=0.9, ge=0, lt=1)  #: a voxel counts where more than this share of the views mark it
    focus: AreaRule = "greatest_area"

    @model_validator(mode="after")
    def _sigmas_rise(self) -> Self:
        if self.sigmas_mm[0] >= self.sigmas_mm[1]:
            raise ValueError("the first of sigmas_mm must be smaller than the second")
        return self

    def uses_projections(self, case: Case) -> bool:
        """Whether this case's projections are searched, and not its slices."""
        return self.source == "projections" or (self.source == "auto" and case.projections is not None)


class StageTwo(Settings):
    """The settings of stage 2, which cuts a region around each candidate and compares it with known ones.

    Examples:
        >>> from monai_dbt.detectors.featureless import StageTwo
        >>> StageTwo(scheme="C").bins
        16
    """

    scheme: Scheme = "A"  #: masses are set against false candidates (A), normal tissue (B) or both (C)
    region_mm: float | None = Field(default=None, ge=4, le=100)  #: None: in proportion to each mark
    pixels: int = Field(default=40, ge=8, le=256)  #: along a region's side
    slab_mm: float = Field(default=0.0, ge=0, le=20)  #: 0 is the central slice alone; the paper also tries 5
    picture: Literal["grey", "edges"] = "edges"  #: compare grey values, or the ranks of the gradient's magnitude
    bins: int = Field(default=16, ge=2, le=256)
    blend: bool = True  #: the score joins stage 1's cues and the decision index; else it is the index alone


class FeaturelessSettings(Settings):
    """The settings of both stages.

    Examples:
        >>> from monai_dbt.detectors.featureless import FeaturelessSettings
        >>> FeaturelessSettings().changed(bins=32).stage_two.bins
        32
    """

    stage_one: StageOne = StageOne()
    stage_two: StageTwo = StageTwo()

    @model_validator(mode="after")
    def _one_scale(self) -> Self:
        if self.stage_two.blend and (self.stage_one.method, self.stage_one.source) == ("threshold", "auto"):
            raise ValueError("blend needs source 'projections' here: a search of slices scores on another scale")
        return self

    def changed(self, **changes: Any) -> "FeaturelessSettings":
        """These settings with some fields of either stage replaced. None leaves a field as it is."""
        stages = self.model_dump()
        stage_of = {name: stage for stage in stages.values() for name in stage}
        for name, value in changes.items():
            if name not in stage_of:
                raise unknown_name("setting", name, stage_of)
            if value is not None:
                stage_of[name][name] = value
        return self.checked(stages)


_PAPER = FeaturelessSettings(
    stage_one=StageOne(method="threshold", sigmas_mm=(4.76, 8.16), plane_mm=1, candidates=30),
    stage_two=StageTwo(region_mm=21.76, pixels=256, picture="grey", bins=64, blend=False),
)
RECIPES = {
    "default": FeaturelessSettings(),
    "compact": FeaturelessSettings(),  # the default is small already
    "paper": _PAPER,
    "literal": _PAPER.changed(equalise=False, agreement=0, focus="least_area"),
}


def make_settings(recipe: str | None = None, **changes: Any) -> FeaturelessSettings:
    """The settings of a recipe, with changes to any field of either stage.

    Args:
        recipe: ``"default"``, ``"compact"``, ``"paper"`` or ``"literal"``.
        changes: new values for fields of ``StageOne`` or ``StageTwo``.

    Examples:
        >>> from monai_dbt.detectors.featureless import make_settings
        >>> make_settings("paper", scheme="C").stage_two.scheme
        'C'
    """
    if recipe is not None and str(recipe) not in RECIPES:
        raise unknown_name("recipe", recipe, RECIPES)
    return RECIPES[recipe or "default"].changed(**changes)
