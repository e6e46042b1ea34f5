"""The bundle through MONAI's own command and tools."""

import json
import shutil

import monai.bundle
import pytest
import torch

from monai_dbt.engines import pack_bundle, run_bundle
from tests.runs import ROOT, TINY, bundle_command, run_process

CONFIGS = ROOT / "bundles" / "cunet" / "configs"


def test_with_no_dataset_it_simulates_and_writes_into_the_bundle(tmp_path):
    bundle = tmp_path / "cunet"
    shutil.copytree(CONFIGS, bundle / "configs")
    overrides = {**TINY, "demonstration": {"cases": 4, "settings": "tiny", "pixel_mm": 1.0}, "recipe": None}
    command = bundle_command("training", "train", overrides)
    command[command.index("--config_file") + 1] = str(bundle / "configs" / "train.json")
    done = run_process(command)
    assert done.returncode == 0, done.stderr
    assert f"Report: {bundle / 'eval' / 'report.html'}" in done.stdout and "Recipe default" in done.stdout
    assert "simulated demonstration cohort" in done.stderr
    assert "simulated demonstration cohort" in (bundle / "eval" / "report.html").read_text()
    assert len(run_bundle("cunet", {"output_dir": bundle}, "evaluate").matches.cases) == 1


def test_a_mistake_ends_on_its_cause_without_a_traceback(tmp_path):
    done = run_process(bundle_command("training", "train", {"dataset_dri": "x", "output_dir": tmp_path}))
    assert done.returncode != 0 and "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1] == "error: Unknown override 'dataset_dri'. Did you mean 'dataset_dir'?"


def test_the_metadata_fits_the_schema(real_data):
    schema = real_data / "monai_bundle_schema_20240725.json"
    monai.bundle.verify_metadata(meta_file=str(CONFIGS / "metadata.json"), filepath=str(schema))
    metadata = monai.bundle.ConfigParser.load_config_file(CONFIGS / "metadata.json")
    assert metadata["version"] in metadata["changelog"]


@pytest.mark.parametrize(("config", "kind"), [("train", "train"), ("inference", "infer")])
def test_the_required_properties_exist(tiny_run, tiny_cohort, tmp_path, config, kind):
    given = {"dataset_dir": tiny_cohort, "output_dir": tmp_path, **(TINY if kind == "train" else {"model": tiny_run})}
    workflow = monai.bundle.create_workflow(config_file=str(CONFIGS / f"{config}.json"), workflow_type=kind, **given)
    assert workflow.check_properties() == []


def test_monai_loads_and_verifies_the_trained_network_of_a_packed_bundle(tiny_run, tmp_path):
    shutil.unpack_archive(pack_bundle(tiny_run, tmp_path / "shared.zip"), tmp_path)
    network = monai.bundle.load("shared", bundle_dir=tmp_path, device="cpu")
    torch.testing.assert_close(dict(network.state_dict()), torch.load(tiny_run / "models" / "model.pt"), rtol=0, atol=0)
    configs = tmp_path / "shared" / "configs"
    monai.bundle.verify_net_in_out(
        "network_def", str(configs / "metadata.json"), str(configs / "inference.json"), "cpu", n=2
    )


@pytest.mark.parametrize("config", ["train", "inference"])
def test_a_plain_parser_gives_the_trained_network_or_says_that_it_cannot(tiny_run, tmp_path, monkeypatch, config):
    shutil.unpack_archive(pack_bundle(tiny_run, tmp_path / "shared.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)

    def network(**overrides):
        parser = monai.bundle.ConfigParser()
        parser.read_config(tmp_path / "shared" / "configs" / f"{config}.json")
        parser.update(overrides | (TINY if config == "train" else {}))
        return parser.get_parsed_content("network_def")

    trained = torch.load(tiny_run / "models" / "model.pt")
    torch.testing.assert_close(dict(network(bundle_root="shared").state_dict()), trained, rtol=0, atol=0)
    with pytest.warns(UserWarning, match="not trained") if config == "train" else pytest.raises(RuntimeError):
        network()


def test_the_inference_configs_steps_can_be_changed(tiny_run, tiny_cohort, tmp_path):
    given = {"model": tiny_run, "dataset_dir": tiny_cohort / "images" / "sim0-00002.dcm", "output_dir": tmp_path}
    own = run_bundle("cunet", given, "inference")
    best = {"_target_": "Lambdad", "keys": "pred", "func": "$lambda marks: marks[:1]"}
    (tmp_path / "best.json").write_text(json.dumps({"+postprocessing#transforms": [best]}))
    changed = run_bundle("cunet", given | {"config_file": tmp_path / "best.json"}, "inference")
    assert "checksums" in own.about and "changed steps" in changed.about["model"] and len(own.marks) > 1
    assert len(changed.marks) == 1 and changed.marks["score"].tolist() == pytest.approx(
        own.marks["score"][:1], abs=1e-3
    )


def test_checking_a_trained_bundles_properties_does_not_change_what_it_trains(tiny_run, tiny_cohort, tmp_path):
    shutil.unpack_archive(pack_bundle(tiny_run, tmp_path / "shared.zip"), tmp_path)
    given = TINY | {"dataset_dir": tiny_cohort, "output_dir": tmp_path / "out", "architecture": "fcos", "max_epochs": 1}
    workflow = monai.bundle.create_workflow(config_file=str(tmp_path / "shared" / "configs" / "train.json"), **given)
    workflow.check_properties()
    workflow.run()
    assert json.loads((tmp_path / "out" / "models" / "model.json").read_text())["network"]["architecture"] == "fcos"
