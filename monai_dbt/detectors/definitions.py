"""A model's own networks and transforms as plain data, and the user's code that they need.

A definition is written as a MONAI config writes a component: ``{"_target_": "mine.Neck", "width": 12}``. Its arguments
are plain values or further definitions, and no text in it is evaluated.
"""

import ast
import importlib
import importlib.util
import pydoc
import re
import site
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from monai_dbt.core.errors import InputError

# Transforms that only compute with the pixels they are given, and so need no trust.
_HARMLESS = re.compile(r"(monai_dbt\.transforms|monai\.transforms\.intensity\.dictionary)\.[A-Z]\w*d")
_MODULE_FILE = re.compile(r"(\w+/)*\w+\.py")


def build(definition: Any) -> Any:
    """The object that a definition stands for."""
    if isinstance(definition, list):
        return [build(each) for each in definition]
    if not isinstance(definition, Mapping):
        return definition
    arguments = {name: build(value) for name, value in definition.items() if name not in ("_target_", "_mode_")}
    if "_target_" not in definition:
        return arguments
    if not callable(target := pydoc.locate(definition["_target_"])):
        raise InputError(f"The model needs {definition['_target_']}, which cannot be imported. Install its package.")
    return partial(target, **arguments) if definition.get("_mode_") == "callable" else target(**arguments)


def targets(definition: Any) -> list[str]:
    """Every ``_target_`` in a definition or a config."""
    if isinstance(definition, Mapping):
        own = [str(definition["_target_"])] if "_target_" in definition else []
        return own + targets(list(definition.values()))
    return [name for each in definition for name in targets(each)] if isinstance(definition, list | tuple) else []


def needs_trust(definition: Any) -> list[str]:
    """The targets that could do anything when they are built."""
    return [name for name in targets(definition) if not _HARMLESS.fullmatch(name)]


def local_sources(names: Iterable[str]) -> dict[str, str]:
    """The text of the modules behind dotted names and of all that they import, except those that are installed.

    The keys are the files' places below a folder of ``sys.path``, such as ``mine.py`` or ``lab/necks.py``.
    """
    sources, waiting, known = {}, list(names), set[str]()
    while waiting:
        parts = waiting.pop().split(".")
        for depth in range(1, len(parts) + 1):
            name = ".".join(parts[:depth])
            spec = _local_spec(name)
            if spec is None:
                break
            if name not in known and spec.origin:
                known.add(name)
                place = name.replace(".", "/") + ("/__init__.py" if spec.submodule_search_locations else ".py")
                sources[place] = importlib.util.decode_source(Path(spec.origin).read_bytes())
                waiting += _imported(ast.parse(sources[place]), spec.parent)
    return dict(sorted(sources.items()))


def require_imports_at_top(sources: Mapping[str, str]) -> None:
    """Refuse a function that imports one of these modules, since they can be found only while a model is loaded."""
    for place, text in sources.items():
        package = ".".join(PurePosixPath(place).parts[:-1])
        for node in ast.walk(ast.parse(text)):
            late = _imported(node, package) if isinstance(node, ast.FunctionDef) and node.name != "__init__" else ()
            if own := [name for name in late if name.partition(".")[0] in _top_names(sources)]:
                raise InputError(
                    f"{place} imports {own[0]} inside a function. Import it at the top, so that it is stored."
                )


@contextmanager
def importable(sources: Mapping[str, str]) -> Iterator[None]:
    """Within the block, imports find these ``local_sources`` and not the modules of the same names outside it."""
    if stray := [place for place in sources if not _MODULE_FILE.fullmatch(place)]:
        raise InputError(f"The model's code names {stray[0]!r:.80}, which is no module's file.")
    tops = _top_names(sources)

    def take_out() -> dict[str, Any]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in tops}

    with tempfile.TemporaryDirectory() as scratch:
        for place, text in sources.items():
            Path(scratch, place).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, place).write_bytes(text.encode())
        outside = take_out()
        sys.path.insert(0, scratch)
        try:
            yield
        finally:
            sys.path.remove(scratch)
            take_out()
            sys.modules.update(outside)


def _local_spec(name: str) -> Any:
    if name.partition(".")[0] in ("monai", "monai_dbt", "__main__", *sys.stdlib_module_names):
        return None
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None
    places = spec and ([spec.origin] if spec.origin else list(spec.submodule_search_locations or ()))
    installed = (sysconfig.get_path("purelib"), *site.getsitepackages())
    if not places or places[0].startswith(installed) or {"site-packages", "dist-packages"} & {*Path(places[0]).parts}:
        return None
    return spec if spec and (spec.origin or ".py").endswith(".py") else None


def _top_names(sources: Mapping[str, str]) -> set[str]:
    return {PurePosixPath(place).parts[0].removesuffix(".py") for place in sources}


def _imported(code: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(code):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
