"""Networks as plain data. Reading this needs no torch."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from monai_dbt.core.errors import unknown_name
from monai_dbt.core.settings import Settings

STRIDES = (8, 16, 32)


@dataclass(frozen=True)
class Architecture:
    """Which modules a network has."""

    family: Literal["fcos", "gfl", "retinanet", "faster_rcnn"]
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
    "gfl": Architecture("gfl", boundary="distribution"),
    "gfl_ubm": Architecture("gfl", boundary="ubm"),
    "retinanet": Architecture("retinanet"),
    "faster_rcnn": Architecture("faster_rcnn"),
}


def _known(name: str) -> str:
    if name not in ARCHITECTURES:
        raise unknown_name("architecture", name, ARCHITECTURES)
    return name


class NetworkSpec(Settings):
    """All that is needed to build a network. The defaults are the paper's."""

    architecture: Annotated[str, AfterValidator(_known)] = "cunet"
    backbone: str = "resnet50.tv_in1k"
    channels: int = Field(256, ge=8, le=1024, multiple_of=8)  #: of the pyramid and the head
    tower_depth: int = Field(4, ge=1, le=8)
    group_norm: bool = True  #: in the towers; it ties each location to the whole image, which crops do not show
    bins: int = Field(8, ge=2, le=64)  #: UBM's k
    top_down: bool = False  #: give CA-FPN the top-down path of an ordinary FPN too
    centre_radius: float | None = Field(None, gt=0)  #: FCOS's centre sampling, in strides
    freeze_stem: bool = True
    freeze_norm: bool = True

    @property
    def modules(self) -> Architecture:
        """The architecture's row."""
        return ARCHITECTURES[self.architecture]
