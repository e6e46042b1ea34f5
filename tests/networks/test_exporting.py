import pytest
import torch

from monai_dbt.cli.main import main
from monai_dbt.engines import stored_network
from tests.runs import ROOT


def onnx_runner(path):
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    return lambda images: torch.from_numpy(session.run(None, {"image": images.numpy()})[0])


@pytest.mark.parametrize(
    ("suffix", "runner"), [(".onnx", onnx_runner), (".pt2", lambda p: torch.export.load(p).module())]
)
def test_exported_files_give_the_eager_outputs_at_any_size(tiny_run, tmp_path, monkeypatch, suffix, runner):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    path = tmp_path / f"network{suffix}"
    assert main(["export-network", str(tiny_run), "--out", str(path)]) == 0
    assert str(ROOT).encode() not in path.read_bytes()
    network, exported = stored_network(tiny_run), runner(path)
    for shape in [(1, 3, 160, 64), (3, 3, 64, 96)]:
        images = torch.randn(shape, generator=torch.Generator().manual_seed(0))
        with torch.no_grad():
            torch.testing.assert_close(exported(images), network(images), atol=1e-3, rtol=1e-4)
