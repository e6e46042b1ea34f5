"""Runs the Python in the README, the manual and the tutorials."""

import re
import runpy
import shutil

import pytest

from tests.runs import ROOT

SNIPPET = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if SNIPPET.search(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_run(page, tiny_cohort, tiny_run, tmp_path, monkeypatch):
    shutil.copytree(tiny_cohort, tmp_path / "cohort")
    shutil.copytree(tiny_run / "models", tmp_path / "model" / "models")
    shutil.copytree(tiny_run / "eval", tmp_path / "results")
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(SNIPPET.findall(page.read_text())), str(page), "exec"), {"__name__": "snippet"})


@pytest.fixture(scope="module")
def tutorial_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tutorials")


@pytest.mark.notebook
@pytest.mark.parametrize("path", sorted(ROOT.glob("tutorials/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_run_and_draw(path, tutorial_folder):
    notebook = runpy.run_path(str(ROOT / "docs" / "tutorials.py"))["run"](path, tutorial_folder)
    assert any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))


@pytest.mark.parametrize("path", sorted(ROOT.glob("tutorials/*.ipynb")), ids=lambda path: path.stem)
def test_a_stored_notebook_has_its_pictures_and_no_path_of_a_machine(path):
    text = path.read_text(encoding="utf-8")
    assert '"image/png"' in text and not re.search(r"[ '\"(]/(home|root|tmp|work|Users)/", text)
