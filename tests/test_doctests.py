"""Runs the docstrings' examples beside the folders ``cohort``, ``model``, ``results`` and ``featureless``."""

import doctest
import importlib
import shutil

import pytest

from tests.runs import ROOT

MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted(ROOT.glob("monai_dbt/**/*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_examples_run(name, request, tmp_path, monkeypatch):
    module = importlib.import_module(name)
    text = "".join(example.source for test in doctest.DocTestFinder().find(module) for example in test.examples)
    if "cohort" in text:
        shutil.copytree(request.getfixturevalue("tiny_cohort"), tmp_path / "cohort")
    if "model" in text or "results" in text:
        run = request.getfixturevalue("tiny_run")
        shutil.copytree(run / "models", tmp_path / "model" / "models")
        shutil.copytree(run / "eval", tmp_path / "results")
    if '"featureless"' in text:
        shutil.copytree(request.getfixturevalue("tiny_featureless") / "models", tmp_path / "featureless" / "models")
    monkeypatch.chdir(tmp_path)
    assert doctest.testmod(module, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).failed == 0
