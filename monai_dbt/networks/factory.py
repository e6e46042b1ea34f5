"""From a specification, and any parts of the user's own, to a network and its loss."""

import copy
from collections.abc import Callable
from typing import Any

from torch import nn

from monai_dbt.core.errors import InputError, unknown_name
from monai_dbt.losses.modules import CUNetLoss, GFLLoss
from monai_dbt.networks.adapters import add_adapters
from monai_dbt.networks.backbones import Backbone
from monai_dbt.networks.baselines import CascadeRCNN, FasterRCNN, RetinaNet
from monai_dbt.networks.dense import DenseAdapter, DenseDetector, DetectionNetwork
from monai_dbt.networks.heads import UBM, Boundary, DenseHead, DistributionBoundary, PointBoundary
from monai_dbt.networks.necks import CAFPN, FeaturePyramid
from monai_dbt.networks.spec import NetworkSpec

Part = nn.Module | Callable[..., nn.Module]
_BASELINES: dict[str, Any] = {"retinanet": RetinaNet, "faster_rcnn": FasterRCNN, "cascade_rcnn": CascadeRCNN}


def build_network(
    spec: NetworkSpec | dict[str, Any] | None = None,
    weights: str = "imagenet",
    *,
    backbone: str | Part | None = None,
    neck: Part | None = None,
    head: Part | None = None,
    **changes: Any,
) -> DetectionNetwork:
    """Build the paper's CU-Net, another architecture, or one with parts of your own.

    Args:
        spec: what to build. The default is the paper's CU-Net.
        weights: the backbone's starting weights; see ``Backbone``.
        backbone: a timm model's name, or a module that gives maps at strides 8, 16 and 32 and lists their numbers of
            channels in its attribute ``channels``.
        neck: a module, or a class that is called with the backbone's ``channels`` and the network's.
        head: a module, or a class that is called with the network's ``channels``.
        changes: fields of ``NetworkSpec``.

    Examples:
        >>> network = build_network(architecture="fcos", backbone="lcnet_035", weights="random")
        >>> type(network.criterion).__name__
        'CUNetLoss'
    """
    named = {"backbone": backbone} if isinstance(backbone, str) else {}
    spec = NetworkSpec.checked(dict(spec or {}) | changes | named)
    family, channels = spec.modules.family, spec.channels
    body: Any
    if backbone is None or isinstance(backbone, str):
        body = Backbone(spec.backbone, weights, spec.freeze_stem, spec.freeze_norm, spec.adapter_rank, spec.skip_air)
    elif not hasattr(body := _built(backbone), "channels"):
        raise InputError(f"The backbone {type(body).__name__} must list its three maps' channels in 'channels'.")
    elif spec.adapter_rank:
        add_adapters(body, spec.adapter_rank)
    neck = _neck(spec, body.channels) if neck is None else _built(neck, body.channels, channels)
    network: DetectionNetwork
    if spec.modules.dense:
        network = DenseDetector(body, neck, _head(spec) if head is None else _built(head, channels), _loss(spec))
    elif head is None:
        network = _BASELINES[family](body, neck, channels)
    else:
        raise InputError(f"The architecture {spec.architecture} is its head, so it takes no other.")
    network.spec = spec
    return network


def as_detection_network(module: Any) -> Any:
    """The module itself if it has a ``loss`` method, and else inside a ``DenseAdapter``."""
    if not isinstance(module, nn.Module):
        raise InputError(f"A network is a torch.nn.Module, not {type(module).__name__}.")
    return module if hasattr(module, "loss") else DenseAdapter(module)


def default_loss(network: nn.Module, **weights: float) -> nn.Module | None:
    """The loss that a network was built with, or None for one that computes its loss itself.

    Args:
        weights: arguments of that loss to change.

    Examples:
        >>> default_loss(build_network(backbone="lcnet_035", weights="random"), density=1.0).density
        1.0
    """
    loss = copy.copy(getattr(as_detection_network(network), "criterion", None))
    known = [name for name in getattr(loss, "__dict__", ()) if name != "training" and not name.startswith("_")]
    for name, weight in weights.items():
        if name not in known:
            raise unknown_name("weight of the loss", name, known)
        setattr(loss, name, weight)
    return loss


def _built(part: Part, *arguments: Any) -> nn.Module:
    return part if isinstance(part, nn.Module) else part(*arguments)


def _neck(spec: NetworkSpec, in_channels: list[int]) -> nn.Module:
    if not spec.modules.attention:
        return FeaturePyramid(in_channels, spec.channels)
    attention = CAFPN(
        spec.channels,
        density=spec.modules.density,
        sigma=spec.attention_sigma,
        density_on_maps=spec.density_on_maps,
        zero_start=spec.top_down,  # Without a top-down path, attention is all that joins the levels.
    )
    return FeaturePyramid(in_channels, spec.channels, spec.top_down, attention)


def _loss(spec: NetworkSpec) -> nn.Module:
    if spec.modules.family == "gfl":
        return GFLLoss()
    return CUNetLoss(centre_radius=spec.centre_radius, density_per_positive=spec.density_per_positive)


def _head(spec: NetworkSpec) -> nn.Module:
    centerness = spec.modules.family == "fcos"
    return DenseHead(
        spec.channels,
        _boundary(spec),
        spec.tower_depth,
        group_norm=spec.group_norm,
        centerness=centerness,
        start_distance=spec.start_distance,
    )


def _boundary(spec: NetworkSpec) -> Boundary:
    if spec.modules.boundary == "ubm":
        return UBM(spec.bins)
    return DistributionBoundary() if spec.modules.boundary == "distribution" else PointBoundary()
