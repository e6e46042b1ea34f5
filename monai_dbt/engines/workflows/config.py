"""A running bundle's configuration: its entries by name, its overrides, and its components as plain data.

MONAI gives a component no handle on the parser that builds it, so ``_running`` finds that on the call stack.
"""

import importlib
import inspect
import json
import os
import pydoc
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

from monai.bundle import ConfigComponent, ConfigParser, ConfigWorkflow
from monai.utils import ensure_tuple

from monai_dbt.core.errors import InputError, causes, error_cause, unknown_name
from monai_dbt.core.files import content_key, fingerprint
from monai_dbt.core.settings import Settings
from monai_dbt.detectors.definitions import local_sources, targets

_COMPUTING = ("core", "data", "detectors", "engines", "losses", "networks", "transforms")
_imported_text: dict[str, str] = {}  # Of the user's modules, as an earlier run in this process had them.


class BundleConfig:
    """The entries of the configuration that is running. Each is built when it is first asked for."""

    def __init__(self) -> None:
        if (parser := _running(ConfigParser)) is None:
            raise InputError("This function is a step of a bundle's config. To run a bundle, call run_bundle.")
        self.parser = parser

    def __getitem__(self, name: str) -> Any:
        with explained(f"The entry {name!r} cannot be built."):
            return self.parser.get_parsed_content(name)

    def rebuild_if_built(self, name: str) -> None:
        """Forget every built entry if this one is among them, as it is after ``check_properties``."""
        if name in self.parser.ref_resolver.resolved_content:
            self.parser.parse(reset=True)
            self.parser.get_parsed_content("imports", default=None)

    def definition(self, value: Any) -> Any:
        """A built entry as ``detectors.definitions.build`` takes it. Raises ``InputError`` if it has no such form."""
        if isinstance(value, Settings):
            return value.model_dump(mode="json")
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, list | tuple):
            return [self.definition(each) for each in value]
        if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
            return {name: self.definition(each) for name, each in value.items()}
        if inspect.isclass(value) or inspect.isfunction(value):
            return {"_target_": _target_name(value), "_mode_": "callable"}
        target, arguments = self.component(value)
        return {"_target_": target, **self.definition(arguments)}

    def component(self, value: Any) -> tuple[str, dict[str, Any]]:
        """The ``_target_`` from which an object was built, and the arguments that it got."""
        resolver = self.parser.ref_resolver
        for name, item in resolver.items.items():
            if isinstance(item, ConfigComponent) and resolver.resolved_content.get(name) is value:
                mode = {"_mode_": "callable"} if item.get_config().get("_mode_") == "callable" else {}
                return _target_name(item.resolve_module_name()), item.resolve_args() | mode
        raise InputError(
            f"A {type(value).__name__} cannot be stored in a model, because it was not built from a _target_ with "
            'plain arguments. Put its class in a module, and write {"_target_": "MODULE.CLASS", ...} in the config.'
        )

    def refresh_code(self) -> None:
        """Forget the user's modules if they were edited since an earlier run, as happens beside a notebook."""
        importlib.invalidate_caches()
        sources = self._sources()
        if any(_imported_text.get(place, text) != text for place, text in sources.items()):
            for place in sources:
                sys.modules.pop(place.removesuffix(".py").removesuffix("/__init__").replace("/", "."), None)
        _imported_text.update(sources)

    def key(self, *left_out: str) -> str:
        """A key of the configuration, of the files that it names, and of the code that it and the library run."""
        entries = {name: _by_content(value) for name, value in self.parser.get().items() if name not in left_out}
        package = Path(__file__).parents[2]
        library = [file for name in _COMPUTING for file in sorted(package.glob(f"{name}/**/*.py"))]
        installed = [_source_key(pydoc.locate(name)) for name in self._named_code() if "." in name]
        return fingerprint([entries, self._sources(), installed, content_key(library)])

    def _named_code(self) -> list[str]:
        text = json.dumps(self.parser.get(), default=lambda value: f"$import {_code_of(value).__module__}")
        return targets(self.parser.get()) + re.findall(r"\$(?:import|from) ([\w.]+)", text)

    def _sources(self) -> dict[str, str]:
        return local_sources(self._named_code())


@contextmanager
def running_config(file_name: str) -> Iterator[BundleConfig]:
    """The running configuration, with its overrides checked against the bundle's own file.

    Under MONAI's command, a user's mistake in the block ends the process with its cause and no traceback.
    """
    try:
        check_overrides(file_name)
        yield BundleConfig()
    except (Exception, KeyboardInterrupt) as error:
        if getattr(getattr(sys.modules["__main__"], "__spec__", None), "parent", None) != "monai.bundle":
            raise
        if isinstance(error, KeyboardInterrupt):
            raise SystemExit("Interrupted. The same command goes on from here.") from None
        raise SystemExit(f"error: {cause}") if (cause := user_error(error)) else error  # noqa: B904


def bundle_root() -> str:
    """The folder of the running bundle, wherever the command was typed. For a plain ``ConfigParser``, ``"."``.

    Examples:
        >>> bundle_root()
        '.'
    """
    if workflow := _running(ConfigWorkflow):
        return str(workflow.config_root_path.parent)
    for frame in _frames():  # Tools such as verify_net_in_out and onnx_export read a config without a workflow.
        if frame.f_globals.get("__name__") == "monai.bundle.scripts" and "config_file_" in frame.f_locals:
            return str(Path(ensure_tuple(frame.f_locals["config_file_"])[0]).resolve().parents[1])
    return "."


def check_overrides(file_name: str) -> None:
    """Refuse an override that is neither an entry of the bundle's own file nor referred to anywhere.

    MONAI itself accepts a mistyped one in silence. Outside a workflow there is nothing to check.

    Examples:
        >>> check_overrides("train.json")
    """
    if (workflow := _running(ConfigWorkflow)) is None:
        return
    if str(workflow.init_id).endswith((".json", ".yaml", ".yml")):
        raise InputError(f"""Give several files as one list, as in "['{file_name}','{workflow.init_id}']".""")
    own_file, given = workflow.config_root_path / file_name, workflow.parser.get()
    if own_file.is_file():
        known = {
            *_entries(ConfigParser.load_config_file(own_file)),
            "_meta_",
            "initialize",
            "finalize",
            workflow.run_id,
        }
        used = set(re.findall(r"[@%]([\w#]+)", json.dumps(given, default=str).replace("::", "#")))
        for name in _entries(given):
            if name not in known and not any(f"{each}#".startswith(f"{name}#") for each in used):
                raise unknown_name("override", name, known)


def _entries(config: Mapping[str, Any]) -> list[str]:
    """The names at the top, and those within ``train`` and ``validate``."""
    return [*config, *(f"{part}#{name}" for part in ("train", "validate") for name in config.get(part) or ())]


def as_path(value: Any) -> Path:
    """A path from an override. MONAI turns ``2024`` into a number and ``#`` into ``::``.

    Examples:
        >>> as_path(2024).name
        '2024'
    """
    if isinstance(value, bool) or value == "" or not isinstance(value, str | int | float | os.PathLike):
        raise InputError(f"A path is needed, not {value!r}.")
    return Path(str(value).replace("::", "#")).expanduser()


@contextmanager
def explained(problem: str) -> Iterator[None]:
    """Raise the cause of an error in a config as a user's mistake. The original stays attached as its cause."""
    try:
        yield
    except Exception as error:
        if (cause := user_error(error)) is None:
            raise InputError(f"{problem} {error_cause(error)}") from error
        raise cause from cause.__cause__


def user_error(error: BaseException) -> InputError | OSError | None:
    """The user's mistake behind an error that MONAI has wrapped, if it is one."""
    return next((each for each in causes(error) if isinstance(each, InputError | OSError)), None)


def _target_name(target: Any) -> str:
    """The dotted name under which another process finds it. MONAI's short names become whole ones."""
    if isinstance(target, str) and not target.startswith(("monai.", "__main__.")):
        return target
    found: Any = pydoc.locate(target) if isinstance(target, str) else target
    name = f"{found.__module__}.{found.__qualname__}"
    if found.__module__ == "__main__" or pydoc.locate(name) is not found:
        raise InputError(
            f"{name} cannot be stored in a model, as no other process could import it. Put it in a module."
        )
    return name


def _by_content(value: Any) -> Any:
    """Files count by their bytes, and objects that were passed from Python by their code and attributes."""
    if isinstance(value, Mapping):
        return {str(name): _by_content(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_by_content(each) for each in value]
    if isinstance(value, str | os.PathLike):
        return content_key(Path(value)) if os.path.isfile(value) else str(value)  # noqa: PTH113
    if value is None or isinstance(value, int | float):
        return value
    attributes = {name: str(each) for name, each in getattr(value, "__dict__", {}).items()}
    return [_source_key(_code_of(value)), re.sub(r" at 0x\w+", "", f"{value!r} {attributes}")]


def _code_of(value: Any) -> Any:
    return value if inspect.isclass(value) or inspect.isfunction(value) else type(value)


def _source_key(code: Any) -> list[str]:
    """Of a class and its bases, or a function. Bytecode serves, since one from a notebook has no file."""
    if getattr(code, "__module__", "monai").partition(".")[0] in ("monai", "monai_dbt"):
        return []
    owners = [each for each in getattr(code, "__mro__", ()) if not each.__module__.startswith("torch.")]
    members = [member for owner in owners for member in vars(owner).values()] or [code]
    codes = [member.__code__ for member in members if inspect.isfunction(member)]
    constants = [[value for value in each.co_consts if isinstance(value, int | float | str)] for each in codes]
    return [f"{each.co_code.hex()} {each.co_names} {own}" for each, own in zip(codes, constants, strict=True)]


def _running[Owner](kind: type[Owner]) -> Owner | None:
    owners = (frame.f_locals.get("self") for frame in _frames() if frame.f_code.co_varnames[:1] == ("self",))
    return next((owner for owner in owners if isinstance(owner, kind)), None)


def _frames() -> Iterator[FrameType]:
    return (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
