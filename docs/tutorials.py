"""The tutorials in the manual.

As a hook of MkDocs, this adds a page for each notebook, with the pictures that are stored in it. As a script, it runs
notebooks and stores their output: ``python docs/tutorials.py tutorials/*.ipynb``.
"""

import base64
import io
import re
import sys
from pathlib import Path

import nbformat
from PIL import Image

NOTEBOOKS = Path(__file__).parents[1] / "tutorials"
NOISE = re.compile(r" - INFO - |%\||\r")  # MONAI's log, and progress bars
PICTURE_PIXELS = 1000  # along the longer side of a stored picture


def on_files(files, config):
    from mkdocs.structure.files import File
    from nbconvert import MarkdownExporter

    exporter = MarkdownExporter()
    exporter.display_data_priority = ["image/png", "text/markdown", "text/plain"]
    for path in sorted(NOTEBOOKS.glob("*.ipynb")):
        page, resources = exporter.from_notebook_node(nbformat.read(path, 4), {"output_files_dir": path.stem})
        files.append(File.generated(config, f"tutorials/{path.stem}.md", content=page))
        for name, picture in resources["outputs"].items():
            files.append(File.generated(config, f"tutorials/{name}", content=picture))
    return files


def run(path, folder):
    """Run a notebook in a folder, and return it without logs, progress bars and that folder's path."""
    import nbclient

    notebook = nbclient.execute(
        nbformat.read(path, 4), cwd=str(folder), timeout=1800, record_timing=False, coalesce_streams=True
    )
    notebook.metadata.language_info = {"name": "python"}
    notebook.metadata.pop("widgets", None)
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        for output in (output for output in cell.outputs if "text" in output):
            lines = output.text.replace(f"{folder}/", "").replace("\r\n", "\n").split("\n")
            output.text = "".join(f"{line}\n" for line in lines if line.strip() and not NOISE.search(line))
        cell.outputs = [output for output in cell.outputs if output.get("text", "-").strip()]
    return notebook


def shrink_pictures(notebook):
    """Keep each picture at the size of a page and in a palette, so that the stored notebook is small."""
    for output in (output for cell in notebook.cells for output in cell.get("outputs", ())):
        if "image/png" in output.get("data", ()):
            picture = Image.open(io.BytesIO(base64.b64decode(output.data["image/png"]))).convert("RGB")
            picture.thumbnail((PICTURE_PIXELS, PICTURE_PIXELS))
            picture.quantize(128, Image.Quantize.MAXCOVERAGE, kmeans=1).save(file := io.BytesIO(), "png", optimize=True)
            output.data["image/png"] = base64.b64encode(file.getvalue()).decode()
    return notebook


if __name__ == "__main__":
    for name in sys.argv[1:]:
        nbformat.write(shrink_pictures(run(name, NOTEBOOKS)), name)
