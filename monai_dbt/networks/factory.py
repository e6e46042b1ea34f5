"""From a specification to a network."""

from typing import Any

from monai_dbt.losses.modules import CUNetLoss, GFLLoss
from monai_dbt.networks.backbones import Backbone
from monai_dbt.networks.baselines import FasterRCNN, RetinaNet
from monai_dbt.networks.dense import DenseDetector, DetectionNetwork
from monai_dbt.networks.heads import UBM, Boundary, DenseHead, DistributionBoundary, PointBoundary
from monai_dbt.networks.necks import CAFPN, FeaturePyramid
from monai_dbt.networks.spec import NetworkSpec


def build_network(spec: NetworkSpec | None = None, weights: str = "imagenet", **changes: Any) -> DetectionNetwork:
    """The paper's CU-Net, or what ``spec`` and ``changes`` to its fields describe. See ``Backbone`` for ``weights``.

    >>> network = build_network(architecture="fcos", backbone="resnet18", weights="random")
    """
    spec = NetworkSpec.checked((spec.model_dump() if spec else {}) | changes)
    modules, channels = spec.modules, spec.channels
    backbone = Backbone(spec.backbone, weights, spec.freeze_stem, spec.freeze_norm)
    attention = CAFPN(channels, density=modules.density) if modules.attention else None
    neck = FeaturePyramid(backbone.channels, channels, spec.top_down or not modules.attention, attention)
    if modules.family == "retinanet":
        return RetinaNet(backbone, neck, channels)
    if modules.family == "faster_rcnn":
        return FasterRCNN(backbone, neck, channels)
    fcos = modules.family == "fcos"
    head = DenseHead(channels, _boundary(spec), spec.tower_depth, group_norm=spec.group_norm, centerness=fcos)
    return DenseDetector(backbone, neck, head, CUNetLoss(centre_radius=spec.centre_radius) if fcos else GFLLoss())


def _boundary(spec: NetworkSpec) -> Boundary:
    if spec.modules.boundary == "ubm":
        return UBM(spec.bins)
    return DistributionBoundary() if spec.modules.boundary == "distribution" else PointBoundary()
