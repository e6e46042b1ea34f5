"""Plain vision transformers, whose tokens have one size, as the source of a feature pyramid."""

from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monai_dbt.networks.spec import STRIDES

PATCH = STRIDES[1]  # The pixels of the canvas that become one token, whatever the transformer's own patch size.
WIDTH = 128  # The channels of the simple pyramid.
AIR_STEP = 7  # One token of air in so many is computed.
_EVEN = 0.05  # The most by which the pixels of a token of air differ, in deviations of the tissue.
_FEW_TOKENS = 400  # For so few, a CPU trains faster without fused attention than with it.


def is_plain_transformer(name: str) -> bool:
    """Whether a timm model belongs to the families of ViT, DeiT and EVA."""
    return timm.models.is_model_in_modules(name.partition(".")[0], ["vision_transformer", "deit", "eva"])


class PlainTransformer(nn.Module):
    """A timm vision transformer that gives one map at stride 16 for an image of any size.

    The map joins the normalised tokens at a half, at three quarters and at the end of the depth. The image is resized
    so that 16 pixels fill one patch, so a patch of 14 needs nothing from the rest of the network.

    With ``skip_air``, a plain ViT in evaluation mode computes the breast's tokens and one in seven of the air's.
    Attention weighs each of those by the tokens that it stands for, and all air takes their mean.
    """

    def __init__(self, model: Any, skip_air: bool = False):
        super().__init__()
        self.skip_air = skip_air and type(model) is timm.models.VisionTransformer
        depth = len(model.blocks)
        self.model, self.indices = model, sorted({max(depth * quarters // 4 - 1, 0) for quarters in (2, 3, 4)})
        self.channels = len(self.indices) * model.embed_dim
        model.prune_intermediate_layers(self.indices, prune_norm=True)
        self._attentions = [each for each in model.modules() if getattr(each, "fused_attn", False)]

    def freeze_stem(self) -> None:
        """Train only the last two thirds of the blocks."""
        self.model.requires_grad_(False)
        self.model.blocks[len(self.model.blocks) // 3 :].requires_grad_(True)

    def forward(self, images: Tensor) -> Tensor:
        rows, columns = images.shape[2] // PATCH, images.shape[3] // PATCH
        tissue = _shows_tissue(images) if self.skip_air and not self.training else None
        patch = self.model.patch_embed.patch_size
        if tuple(patch) != (PATCH, PATCH):
            images = F.interpolate(images, (rows * patch[0], columns * patch[1]), mode="bilinear")
        for attention in self._attentions:
            attention.fused_attn = not (self.training and images.is_cpu and rows * columns <= _FEW_TOKENS)
        if tissue is None:
            blocks = self.model.forward_intermediates(images, self.indices, output_fmt="NLC", intermediates_only=True)
            tokens = self._joined(blocks)
        else:
            tokens = self._without_air(images, tissue)
        return tokens.reshape(-1, rows, columns, self.channels).permute(0, 3, 1, 2)

    def _without_air(self, images: Tensor, tissue: Tensor) -> Tensor:
        """One image on a CPU drops those tokens. Elsewhere shapes stay fixed, and a mask gives the same result."""
        model, prefix = self.model, self.model.num_prefix_tokens
        air = ~tissue.flatten(1)
        kept_air = air & ((air.cumsum(1) - 1) % AIR_STEP == 0)
        share = kept_air / kept_air.sum(1, keepdim=True).clamp(min=1)
        stands_for = F.pad(torch.where(air, share * air.sum(1, keepdim=True), 1), (prefix, 0), value=1)
        tokens, bias = model.norm_pre(model._pos_embed(model.patch_embed(images))), stands_for.log()[:, None, None]
        if drop := images.is_cpu and not torch.compiler.is_compiling() and len(images) == 1:
            kept = stands_for[0] > 0
            tokens, bias = tokens[:, kept], bias[..., kept]
        blocks = []
        for index, block in enumerate(model.blocks):
            tokens = block(tokens, attn_mask=bias.to(tokens))
            if index in self.indices:
                blocks.append(tokens[:, prefix:])
        tokens = self._joined(blocks)
        if drop:
            tokens = tokens[:, kept[prefix:].cumsum(0) - 1]
        return torch.where(air[..., None], share[:, None].to(tokens) @ tokens, tokens)

    def _joined(self, blocks: list[Tensor]) -> Tensor:
        return torch.cat([F.layer_norm(each, (self.model.embed_dim,)) for each in blocks], -1)


def _shows_tissue(images: Tensor) -> Tensor:
    """``(B, 1, rows, columns)`` of the tokens. Air is even and dark, so a mass that saturates is still tissue."""
    highest, lowest = (sign * F.max_pool2d(sign * images, PATCH).amax(1, keepdim=True) for sign in (1, -1))
    return (highest - lowest > _EVEN) | (highest > images.mean((1, 2, 3), keepdim=True))


class SimplePyramid(nn.Module):
    """ViTDet's way (Li et al. 2022) from one map at stride 16 to three at strides 8, 16 and 32."""

    def __init__(self, in_channels: int):
        super().__init__()
        self.join, self.finer = nn.Conv2d(in_channels, WIDTH, 1), nn.ConvTranspose2d(WIDTH, WIDTH // 2, 2, stride=2)
        self.channels = [WIDTH // 2, WIDTH, WIDTH]

    def forward(self, features: Tensor) -> list[Tensor]:
        middle = F.gelu(self.join(features))
        return [self.finer(middle), middle, F.max_pool2d(middle, 2)]
