import pytest
import torch

from monai_dbt.data import collate_slices
from monai_dbt.networks import ARCHITECTURES, build_network


@pytest.mark.parametrize("architecture", [name for name, row in ARCHITECTURES.items() if row.dense])
def test_the_loss_reads_no_value_on_the_host(architecture):
    """Meta tensors have no values, so whatever would make a GPU wait for the host raises here."""
    network = build_network(weights="random", architecture=architecture, backbone="test_resnet", channels=8).to("meta")
    sample = {"image": torch.zeros(3, 64, 64), "density": torch.zeros(1, 64, 64), "boxes": [[8, 8, 40, 30]]}
    terms = network.loss({name: values.to("meta") for name, values in collate_slices([sample]).items()})
    sum(terms.values()).backward()
    assert all(each.grad is not None for each in network.parameters() if each.requires_grad)
    with pytest.raises(RuntimeError):
        terms["box"].item()
