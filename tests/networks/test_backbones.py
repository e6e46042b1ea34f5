"""Plain transformers, adapters and pinned weights."""

import copy

import pytest
import timm
import torch
from safetensors.torch import save_file

from monai_dbt import InputError
from monai_dbt.core.files import checksum
from monai_dbt.networks import Backbone, add_adapters, backbones, build_network, merge_adapters
from monai_dbt.networks.adapters import merged_view
from monai_dbt.networks.spec import DINOV2_SMALL
from monai_dbt.networks.transformers import PlainTransformer


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def trained(module):
    return {name for name, each in module.named_parameters() if each.requires_grad}


@pytest.mark.parametrize("patch", [8, 14, 16])
def test_a_token_covers_sixteen_pixels_whatever_the_patch(patch):
    model = timm.create_model("test_vit", patch_size=patch, img_size=4 * patch, dynamic_img_size=True)
    body, image = PlainTransformer(model).eval(), torch.zeros(2, 3, 96, 64)
    before = body(image)
    image[1, :, 66:78, 18:30] = 3
    change = (body(image) - before).abs().sum(1)
    assert change.shape == (2, 6, 4) and not change[0].any()
    assert divmod(int(change[1].argmax()), 4) == (4, 1)


def test_a_transformer_gives_the_same_maps_in_training_and_in_inference():
    backbone, image = Backbone("test_vit", "random"), torch.randn(2, 3, 96, 64)
    levels = backbone.train()(image)
    assert [level.shape[1:] for level in levels] == [(64, 12, 8), (128, 6, 4), (128, 3, 2)]
    torch.testing.assert_close(backbone.eval()(image), levels, atol=1e-5, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "swin_tiny_patch4_window7_224",
        "swinv2_tiny_window8_256",
        "deit_tiny_distilled_patch16_224",
        "eva02_tiny_patch14_224",
    ],
)
def test_transformers_made_for_one_size_take_any(name):
    backbone = Backbone(name, "random")
    for rows, columns in ((64, 64), (160, 96)):
        levels = backbone(torch.zeros(1, 3, rows, columns))
        expected = [(width, rows // s, columns // s) for width, s in zip(backbone.channels, (8, 16, 32), strict=True)]
        assert [level.shape[1:] for level in levels] == expected


@pytest.mark.parametrize("rank", [None, 4])
@pytest.mark.parametrize("name", ["test_vit", "test_convnext", "test_resnet"])
def test_the_loss_reaches_all_that_is_trainable(name, rank):
    network = build_network(architecture="fcos", backbone=name, channels=8, adapter_rank=rank, weights="random")
    batch = {"image": torch.randn(1, 3, 64, 64), "boxes": torch.tensor([[[8.0, 8, 40, 40]]])}
    network.loss(batch | {"labels": torch.ones(1, 1)}).mean().backward()
    assert {name for name, each in network.named_parameters() if each.grad is not None} == trained(network)
    assert {".adapter." in name for name in trained(network.backbone.body)} == {rank is not None}


def test_adapters_sit_in_the_last_two_thirds_of_a_transformer():
    names = trained(Backbone("test_vit", "random", adapter_rank=2).body)
    assert {name.split(".")[2] for name in names} == {"2", "3", "4", "5"}
    assert {name.split(".")[4] for name in names} == {"qkv", "proj", "fc1", "fc2"}


@pytest.mark.parametrize("name", ["test_vit", "test_resnet", "test_efficientnet"])
def test_adapters_start_as_no_change_and_merge_without_one(name):
    backbone, image = Backbone(name, "random").eval(), torch.randn(1, 3, 64, 96)
    plain, names = backbone(image), list(backbone.state_dict())
    add_adapters(backbone, 3)
    torch.testing.assert_close(backbone(image), plain)
    for each in trained(backbone):
        torch.nn.init.normal_(backbone.get_parameter(each), std=0.1)
    adapted, merged = backbone(image), copy.deepcopy(backbone)
    merge_adapters(merged)
    assert not torch.allclose(adapted[0], plain[0], atol=1e-4) and list(merged.state_dict()) == names
    torch.testing.assert_close(merged(image), adapted, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(backbone(image), adapted)


def test_pinned_weights_come_from_a_local_file_of_any_name_and_are_checked(tmp_path, monkeypatch):
    model, file = timm.create_model("test_vit"), tmp_path / "brought"
    save_file(model.state_dict(), file)
    monkeypatch.setitem(backbones.PINNED, "test_vit", backbones.Pin("0" * 40, checksum(file)))
    monkeypatch.setenv("MONAI_DBT_BACKBONE", str(file))
    assert torch.equal(Backbone("test_vit").body.model.pos_embed, model.pos_embed)
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(InputError, match="brought is damaged"):
        Backbone("test_vit")
    file.unlink()
    with pytest.raises(InputError, match="brought cannot be read"):
        Backbone("test_vit")


def test_offline_the_message_names_the_file_to_bring(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.delenv("MONAI_DBT_BACKBONE", raising=False)
    with pytest.raises(InputError, match=r"resolve/c04b5193\w+/model.safetensors.*MONAI_DBT_BACKBONE"):
        Backbone(DINOV2_SMALL)


def test_a_merged_view_leaves_the_network_as_it_is():
    backbone, image = Backbone("test_vit", "random", adapter_rank=4).eval(), torch.randn(1, 3, 64, 64)
    for name, each in backbone.named_parameters():
        each.data += 0.05 * torch.randn_like(each) * ("adapter" in name)
    before, expected = copy.deepcopy(backbone.state_dict()), backbone(image)
    view = merged_view(backbone)
    assert not any("adapter" in name for name in view.state_dict())
    torch.testing.assert_close([view(image), backbone(image)], [expected] * 2, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(backbone.state_dict(), before, atol=0, rtol=0)


def breast_in_air(rows, columns):
    image = torch.full((1, 3, 128, 96), -2.0)
    image[..., :rows, :columns] = torch.randn(rows, columns)
    return image


@pytest.mark.parametrize("breast", [(48, 32), (128, 80), (0, 0)])
def test_a_sample_of_the_air_stands_for_all_of_it(breast):
    """Without positions all tokens of air are alike, so nothing may be lost."""
    model, image = timm.create_model("test_vit", pos_embed="none", dynamic_img_size=True), breast_in_air(*breast)
    whole, skipping = PlainTransformer(model).eval(), PlainTransformer(model, True).eval()
    torch.testing.assert_close(skipping(image), whole(image), atol=1e-5, rtol=1e-4)


def test_air_is_skipped_alike_alone_and_in_a_batch_and_never_in_training():
    body, tokens = Backbone("test_vit", "random", skip_air=True).body.eval(), []
    body.model.blocks[0].register_forward_pre_hook(lambda _, inputs: tokens.append(inputs[0].shape[1] - 1))
    images = [breast_in_air(48, 32), breast_in_air(0, 0), breast_in_air(128, 96), breast_in_air(96, 64)]
    images[-1][..., 16:80, :48] = 3  # A mass that saturates is as even as air.
    alone = torch.cat([body(each) for each in images])
    torch.testing.assert_close(body(torch.cat(images)), alone, atol=1e-5, rtol=1e-4)
    body.train()(images[0])
    assert tokens == [6 + 42 // 7, 7, 48, 24 + 4, 48, 48]
