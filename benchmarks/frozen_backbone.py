"""Trains many necks and heads on one frozen backbone, which sees each image once for all of them."""

import hashlib
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from monai.bundle import ConfigParser
from torch import Tensor, nn
from torch.utils.data import DataLoader

from monai_dbt import engines, networks
from monai_dbt.core.errors import require_no_failures
from monai_dbt.engines.workflows.bundles import bundle_folder


class FrozenBackbone(nn.Module):
    """Remembers the maps of each batch. Their vectors are normalised, since the backbone cannot learn their scale."""

    def __init__(self, name: str, weights: str = "imagenet"):
        super().__init__()
        self.body = networks.Backbone(name, weights).requires_grad_(False)
        self.channels, self.maps = self.body.channels, {}

    def forward(self, images: Tensor) -> list[Tensor]:
        key = images.shape, hashlib.sha1(images.contiguous().cpu().numpy()).digest()
        if key not in self.maps:
            levels = (level.movedim(1, -1) for level in self.body.eval()(images))
            self.maps[key] = [F.layer_norm(each, each.shape[-1:]).movedim(-1, 1).half() for each in levels]
        return [level.float() for level in self.maps[key]]


def train_heads(runs: Sequence[Mapping]) -> None:
    """Train and predict for runs of one epoch, given as overrides of the bundle, that differ in neck and head alone."""
    backbone = batches = None
    for run in runs:
        config = ConfigParser()
        config.read_config(bundle_folder("cunet") / "configs" / "train.json")
        config.update(dict(run))
        entry = config.get_parsed_content
        if backbone is None:
            backbone = FrozenBackbone(entry("settings").network.backbone, entry("weights"))
            batches = list(entry("train#dataloader"))
        torch.manual_seed(run["seed"])
        config["network_def"] = networks.build_network(entry("settings").network, backbone=backbone)
        config["train#dataloader"] = DataLoader(batches, batch_size=None)
        config["train#trainer#train_handlers"] = "$[@schedule]"
        config.parse()
        entry("train#trainer").run()
        job = entry("job")
        results = engines.predict_cases(entry("validate#inferer"), list(job.splits.scored), job.eval_dir)
        require_no_failures(results, job.eval_dir)
