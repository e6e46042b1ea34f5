import numpy as np
import pytest

from monai_dbt.physics import Breast, anatomy
from monai_dbt.physics.anatomy import Texture
from monai_dbt.physics.masses import MASS_SHAPES, grow_mass


def draw(breast, step=1.0):
    depth, rows, columns = breast.outline.extent
    axes = np.arange(0.5, depth), np.arange(-rows / 2, rows / 2, step), np.arange(0, columns, step)
    return np.stack(list(breast.layers(*axes)))


def test_a_breast_does_not_depend_on_the_grid_it_is_drawn_on():
    breast = Breast(np.random.default_rng(0), "mlo", 0.2, scale=0.4)
    assert np.abs(draw(breast, 0.5)[:, ::2, ::2] - draw(breast)).max() < 1e-4


def test_attenuation_follows_the_glandular_fraction():
    def interior(fraction):
        layers = draw(Breast(np.random.default_rng(1), "cc", fraction, scale=0.5))
        assert layers.min() == 0 and layers.max() == pytest.approx(anatomy.SKIN)
        inside = layers[(layers >= anatomy.FAT - 1e-6) & (layers <= anatomy.GLAND)]
        return (inside.mean() - anatomy.FAT) / (anatomy.GLAND - anatomy.FAT)

    assert [interior(0.1), interior(0.4)] == pytest.approx([0.1, 0.4], abs=0.07)  # Fibres come on top of the gland.


@pytest.mark.parametrize("shape", MASS_SHAPES)
def test_a_mass_fills_its_box_and_only_spicules_leave_it(shape):
    mass = grow_mass(np.random.default_rng(2), shape, 12, 30)
    axis = np.arange(-20, 20.1, 0.25)
    layers = np.full((len(axis),) * 3, anatomy.FAT, np.float32)
    for z, layer in zip(axis, layers, strict=True):
        mass.paint(layer, z, axis, axis)
    filled = axis[np.argwhere(layers > (anatomy.FAT + anatomy.MASS) / 2)]
    sides = np.ptp(mass.body.bounds, axis=0)
    assert np.sqrt(sides[1] * sides[2]) == pytest.approx(12)
    if shape == "spiculated":
        assert (np.ptp(filled, axis=0)[1:] > sides[1:] + 5).all()
    else:
        assert np.stack([filled.min(axis=0), filled.max(axis=0)]) == pytest.approx(mass.body.bounds, abs=0.3)


def test_an_obscured_mass_replaces_denser_tissue():
    def added_attenuation(obscured):
        breast = Breast(np.random.default_rng(3), "cc", 0.2, scale=0.6)
        before = draw(breast)
        assert breast.add_mass(np.random.default_rng(0), "round", 8, obscured).obscured == obscured
        return (draw(breast) - before).sum()

    assert 0 < added_attenuation(True) < added_attenuation(False)


def test_texture_is_as_smooth_in_depth_as_across_and_does_not_repeat_with_its_table():
    texture = Texture(np.random.default_rng(0), 64, 1.0, 8, 3.0)
    points, ends = np.indices((64, 64), np.float32), np.full(64, 64)
    block = np.stack([texture.sample(z, points, ends) for z in range(32)])
    assert [np.diff(block, axis=axis).std() for axis in (0, 1)] == pytest.approx([np.diff(block).std()] * 2, rel=0.1)
    assert abs(np.mean(block[:16] * block[16:])) < 0.1
