"""The featureless bundle through MONAI's own command and tools."""

import json

import monai.bundle
import pytest

import monai_dbt
from monai_dbt import io
from monai_dbt.core.errors import InputError
from monai_dbt.detectors.featureless import RegionCollector
from monai_dbt.engines import run_bundle
from tests.runs import ROOT, bundle_command, run_process

CONFIGS = ROOT / "bundles" / "featureless" / "configs"


def test_with_no_dataset_it_simulates_trains_and_scores(tmp_path):
    small = {"demonstration#cases": 6, "demonstration#pixel_mm": 1.0, "demonstration#settings": "tiny"}
    done = run_process(bundle_command("training", "train", {**small, "output_dir": tmp_path}, "featureless"))
    assert done.returncode == 0, done.stderr
    assert "simulated demonstration cohort" in (tmp_path / "eval" / "report.html").read_text()
    trained = io.read_results(tmp_path / "eval").marks
    assert set(trained["searched"]) == {"projections"}
    assert run_bundle("featureless", {"output_dir": tmp_path}, "evaluate").matches.marks.equals(trained)
    run_bundle("featureless", {"output_dir": tmp_path}, "inference")
    assert io.read_results(tmp_path / "predictions").marks.equals(trained)


def test_the_metadata_fits_the_schema(real_data):
    schema = real_data / "monai_bundle_schema_20240725.json"
    monai.bundle.verify_metadata(meta_file=str(CONFIGS / "metadata.json"), filepath=str(schema))
    metadata = json.loads((CONFIGS / "metadata.json").read_text())
    assert metadata["version"] in metadata["changelog"]


@pytest.mark.parametrize(("config", "kind"), [("train", "train"), ("inference", "infer")])
def test_the_required_properties_exist(tiny_featureless, tiny_cohort, tmp_path, config, kind):
    given = {
        "dataset_dir": tiny_cohort,
        "output_dir": tmp_path,
        **({"model": tiny_featureless} if kind == "infer" else {}),
    }
    workflow = monai.bundle.create_workflow(config_file=str(CONFIGS / f"{config}.json"), workflow_type=kind, **given)
    assert workflow.check_properties() == []


def test_sigmas_are_searched_on_training_cases_and_a_second_run_resumes(tiny_cohort, tmp_path, monkeypatch):
    given = {"dataset_dir": tiny_cohort, "output_dir": tmp_path, "source": "slices", "search_sigmas": [1.5, 3]}
    first = run_bundle("featureless", given)
    assert monai_dbt.load_detector(tmp_path).stage_one.sigmas_mm == (1.5, 3)
    assert "Slice variant" in (tmp_path / "eval" / "report.html").read_text()
    monkeypatch.delattr(RegionCollector, "collect")
    assert run_bundle("featureless", given).matches.marks.equals(first.matches.marks)
    assert not (tmp_path / "earlier").exists()


def test_init_from_extends_the_knowledge_base(tiny_featureless, tiny_cohort, tmp_path):
    dataset = io.read_dataset(tiny_cohort)
    dataset.cases["split"] = dataset.cases["split"].replace("val", "train")
    more = dataset.select(dataset.cases["case"][:3])  # one known case, one new one, and one to score
    io.write_dataset(more, tmp_path / "more")
    given = {"dataset_dir": tmp_path / "more", "output_dir": tmp_path / "run", "init_from": tiny_featureless}
    run_bundle("featureless", given)
    before, after = (
        monai_dbt.load_detector(run).describe()["trained_on"] for run in (tiny_featureless, tmp_path / "run")
    )
    assert after["cases"] == before["cases"] + 1
    with pytest.raises(InputError, match="under its own settings"):
        run_bundle("featureless", given | {"slab_mm": 5})
