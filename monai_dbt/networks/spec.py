"""Networks as plain data. Reading this needs no torch."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from monai_dbt.core.errors import unknown_name
from monai_dbt.core.settings import Settings

STRIDES = (8, 16, 32)
DINOV2_SMALL = "vit_small_patch14_reg4_dinov2.lvd142m"


@dataclass(frozen=True)
class Architecture:
    """Which modules a network has."""

    family: Literal["fcos", "gfl", "retinanet", "faster_rcnn", "cascade_rcnn"]
    attention: bool = False
    density: bool = False
    boundary: Literal["point", "distribution", "ubm"] = "point"

    @property
    def dense(self) -> bool:
        """It is a ``DenseDetector``, and not one of torchvision's."""
        return self.family in ("fcos", "gfl")


ARCHITECTURES = {
    "cunet": Architecture("fcos", attention=True, density=True, boundary="ubm"),
    "fcos": Architecture("fcos"),
    "fcos_cafpn": Architecture("fcos", attention=True),
    "fcos_cafpn_bdpm": Architecture("fcos", attention=True, density=True),
    "fcos_ubm": Architecture("fcos", boundary="ubm"),
    "gfl": Architecture("gfl", boundary="distribution"),
    "gfl_ubm": Architecture("gfl", boundary="ubm"),
    "retinanet": Architecture("retinanet"),
    "faster_rcnn": Architecture("faster_rcnn"),
    "cascade_rcnn": Architecture("cascade_rcnn"),
}


def _known(name: str) -> str:
    if name not in ARCHITECTURES:
        raise unknown_name("architecture", name, ARCHITECTURES)
    return name


class NetworkSpec(Settings):
    """All that is needed to build a network. The defaults are CU-Net at the paper's size.

    A stored model that lacks a field is built with the field's default, so a default never changes.

    Examples:
        >>> NetworkSpec(architecture="fcos_ubm").modules.boundary
        'ubm'
    """

    architecture: Annotated[str, AfterValidator(_known)] = "cunet"
    backbone: str = "resnet50.tv_in1k"
    channels: int = Field(256, ge=8, le=1024, multiple_of=8)  #: of the pyramid and the head
    tower_depth: int = Field(4, ge=1, le=8)
    group_norm: bool = True  #: in the towers; it ties each location to the whole image, which crops do not show
    bins: int = Field(8, ge=2, le=64)  #: UBM's k
    top_down: bool = False  #: give CA-FPN the top-down path of an ordinary FPN too
    attention_sigma: float | None = Field(None, gt=0)  #: CA-FPN's preference for what is near, in cells of 16 pixels
    density_on_maps: bool = False  #: BDPM weights the maps that reach the head, and not only CA-FPN's queries
    density_per_positive: bool = False  #: the density term is divided by the positives, and not by the pixels
    start_distance: float | None = Field(None, gt=0)  #: of every edge before training, in strides
    centre_radius: float | None = Field(None, gt=0)  #: FCOS's centre sampling, in strides
    freeze_stem: bool = True
    freeze_norm: bool = True
    adapter_rank: int | None = Field(None, ge=1, le=256)  #: freeze the backbone, and train low-rank adapters in it
    skip_air: bool = False  #: a plain transformer predicts from the breast's tokens and a sample of the air's

    @property
    def modules(self) -> Architecture:
        """The architecture's row."""
        return ARCHITECTURES[self.architecture]
