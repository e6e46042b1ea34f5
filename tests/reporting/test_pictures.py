import base64
import io
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from monai_dbt.core import Case, Volume
from monai_dbt.reporting import explanation_figure
from monai_dbt.reporting.exams import View
from monai_dbt.reporting.gallery import Finding, leading_findings
from monai_dbt.reporting.overlays import overlay_images
from monai_dbt.reporting.pictures import take_pictures
from tests.studies import SHAPE, Explainer, worked_example

MARK = {"x": 20, "y": 90, "width": 16, "height": 12, "slice": 6, "score": 0.9}


def centre_of(weights, x, y, width, height):
    """The stored (x, y) of the centre of mass of a picture of this rectangle."""
    row, column = ((np.indices(weights.shape) + 0.5) * weights).sum(axis=(1, 2)) / weights.sum() / weights.shape
    return x + column * width, y + row * height


@pytest.mark.parametrize(("x", "y"), [(0, 0), (610, 140), (860, 470)])
def test_a_blob_lands_in_its_box_in_an_anisotropic_volume(x, y):
    array = np.zeros((9, 500, 900), np.uint8)
    array[7, y : y + 30, x : x + 40] = 200
    mark = {"x": x, "y": y, "width": 40, "height": 30, "slice": 7}
    (picture,) = take_pictures([Finding("a", mark)], {"a": View(Case("a", Volume(array, (1, 0.2, 0.1))), {})})
    assert list(picture.slices) == [2, 3, 4, 5, 6, 7, 8] and picture.region[2:] == (400, 200)
    image = np.asarray(Image.open(io.BytesIO(base64.b64decode(picture.slices[7].partition(",")[2]))))
    assert centre_of(image > 127, *picture.region) == pytest.approx((x + 20, y + 15), abs=1)


def test_a_mark_outside_its_volume_is_still_pictured():
    case = Case("a", Volume(np.arange(24).reshape(2, 3, 4)))
    (picture,) = take_pictures([Finding("a", {**MARK, "width": 0, "slice": 40})], {"a": View(case, {})})
    assert (picture.region, picture.opening) == ((0, 0, 4, 3), 1)


def test_the_heat_map_lies_on_its_mark_even_where_the_picture_reaches_beyond_it():
    region = (0, 70, 80, 80)
    opacity = np.asarray(overlay_images(Explainer().explain(None, MARK), *region)["heat"])[..., 3]
    assert centre_of(opacity.astype(float), *region) == pytest.approx((28, 96), abs=0.2)


def test_each_marked_case_gets_a_stack_before_any_second_mark_and_the_rest_a_slice():
    findings = leading_findings(worked_example()[1].marks, 0.55, stacks=3)
    pictured = [(finding.mark["score"], finding.stack) for finding in findings]
    assert pictured == [(0.9, True), (0.8, True), (0.7, True), (0.6, False), (0.4, False)]


def test_the_figure_has_a_panel_for_each_part_and_is_hot_on_the_mark():
    case, explanation = Case("a$_$", Volume(np.indices(SHAPE)[0])), Explainer().explain(None, MARK)
    plain = explanation_figure(case, MARK, replace(explanation, edge_positions=None, edge_probabilities=None))
    assert [axes.get_title() for axes in plain.axes] == ["Mark", "Grad-CAM"]
    figure = explanation_figure(case, MARK, replace(explanation, density=explanation.grad_cam))
    panels, canvas = {axes.get_title(): axes for axes in figure.axes}, FigureCanvasAgg(figure)
    assert len(panels) == 7 and panels["Left edge"].lines[0].get_xdata()[0] == 20
    canvas.draw()
    columns, rows = panels["Grad-CAM"].transData.transform([(28, 96), (28, 54)]).astype(int).T
    hot, cold = np.asarray(canvas.buffer_rgba()).astype(int)[-rows, columns]
    assert hot[0] > hot[2] + 40 and cold[0] == cold[2]
