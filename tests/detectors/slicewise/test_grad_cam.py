import torch

from monai_dbt.detectors import grad_cam


def test_grad_cam_weights_each_channel_by_its_mean_gradient():
    features = torch.tensor([[[[1.0, 4], [0, 2]], [[3.0, 0], [1, 0]]]], requires_grad=True)
    heat = grad_cam(2 * features[0, 0].mean() - features[0, 1].mean(), [features])
    assert heat[0, 0].tolist() == [[0, 1], [0, 0.5]]  # ReLU(2 A - B) / 8


def test_the_elementwise_form_shows_only_where_the_score_came_from():
    features = torch.tensor([[[[1.0, 4], [0, 2]]]], requires_grad=True)
    assert grad_cam(features[0, 0, 1, 1], [features], elementwise=True)[0, 0].tolist() == [[0, 0], [0, 1]]
