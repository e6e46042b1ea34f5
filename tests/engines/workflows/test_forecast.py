import re

import torch

from monai_dbt.detectors.store import read_tensors
from monai_dbt.engines import run_bundle
from monai_dbt.engines.workflows import train
from monai_dbt.engines.workflows.forecast import Pace
from tests.runs import TINY


def test_a_worked_example():
    pace = Pace(preparing=6, step=0.5, validating=2, scoring=9, volume_bytes=25 * 10**6, network_bytes=10**8)
    assert pace.forecast(volumes=600, steps=100, validated=10, scored=1720) == (
        "Expect about 5.3 h and 15.4 GB of disk: 60 min to prepare 600 volumes, 70 s to train for 100 steps, "
        "4.3 h to score 1,720 volumes."
    )


def test_a_long_run_announces_itself_and_trains_the_same_weights(tiny_cohort, tiny_run, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(train, "LONG_RUN", 0)
    run_bundle("cunet", {**TINY, "dataset_dir": tiny_cohort, "output_dir": tmp_path})
    assert re.search(r"Expect about .* 6 steps, .* to score 2 volumes", "".join(capsys.readouterr()))
    torch.testing.assert_close(read_tensors(tmp_path / "models"), read_tensors(tiny_run / "models"), atol=0, rtol=0)
