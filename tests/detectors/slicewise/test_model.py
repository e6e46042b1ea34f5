"""Models with adapters, with one slice for context, and in bfloat16."""

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from monai_dbt import InputError, io, load_detector
from monai_dbt.core import Case, Volume
from monai_dbt.core.files import checksum
from monai_dbt.data import prepare_volume, slice_loader
from monai_dbt.detectors.store import write_model
from monai_dbt.engines import DetectionTrainer, make_recipe
from monai_dbt.engines.trainer import trial_sample
from monai_dbt.networks import backbones, build_network

RECIPE = make_recipe("starter", architecture="fcos", backbone="test_vit", channels=8, adapter_rank=2, pixel_mm=1.0)


@pytest.fixture
def network(tmp_path, monkeypatch):
    torch.manual_seed(0)
    save_file(timm.create_model("test_vit").state_dict(), file := tmp_path / "model.safetensors")
    monkeypatch.setitem(backbones.PINNED, "test_vit", backbones.Pin("0" * 40, checksum(file)))
    monkeypatch.setenv("MONAI_DBT_BACKBONE", str(file))
    network = build_network(RECIPE.network)
    for each in trained(network).values():
        torch.nn.init.normal_(each, std=0.1)
    return network.eval()


def trained(network):
    return {name: each for name, each in network.named_parameters() if each.requires_grad}


def test_a_model_of_trained_tensors_alone_is_the_whole_network(network, tmp_path):
    write_model(tmp_path / "thin", RECIPE.description() | {"trained_only": True}, trained(network))
    image = torch.randn(1, 3, 64, 96)
    torch.testing.assert_close(load_detector(tmp_path / "thin", "cpu").networks[0](image), network(image))


def test_it_needs_every_trained_tensor_and_a_pinned_backbone(network, tmp_path, monkeypatch):
    write_model(tmp_path, RECIPE.description() | {"trained_only": True}, dict(list(trained(network).items())[1:]))
    with pytest.raises(InputError, match="does not fit.*adapter"):
        load_detector(tmp_path)
    monkeypatch.delitem(backbones.PINNED, "test_vit")
    with pytest.raises(InputError, match="has not pinned"):
        load_detector(tmp_path)


def test_without_context_a_stack_is_one_slice_three_times():
    volume = Volume(np.random.default_rng(0).random((5, 40, 30), np.float32), (1.0, 1.0, 1.0))
    prepared = prepare_volume(io.open_case(Case("noise", volume)), RECIPE.preparation)
    assert np.array_equal(prepared.stacks(2), prepared.image[[2, 2, 2]])


@pytest.mark.parametrize(("asked", "able"), [(True, True), (True, False), (False, True)])
def test_a_cpu_takes_bfloat16_only_if_asked_and_able(network, tmp_path, monkeypatch, asked, able):
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: able)
    description = RECIPE.description()
    description["inference"]["bfloat16"] = asked
    write_model(tmp_path, description, network.state_dict())
    detector, types = load_detector(tmp_path, "cpu"), []
    for each in (network, detector.networks[0]):
        each.head.classify.register_forward_hook(lambda layer, inputs, output: types.append(output.dtype))
    detector.detect(Case("noise", Volume(np.random.default_rng(0).random((1, 40, 30)), (1.0, 1.0, 1.0))))
    loader, optimizer = slice_loader([trial_sample()], 1, 1), torch.optim.SGD(trained(network).values())
    DetectionTrainer("cpu", 1, loader, network, optimizer, bfloat16=asked).run()
    assert set(types) == {torch.bfloat16 if asked and able else torch.float32}
