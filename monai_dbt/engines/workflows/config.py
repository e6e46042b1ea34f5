"""What a bundle's configuration needs to know of the MONAI workflow that runs it.

MONAI gives an expression no handle on its workflow, so these functions find it on the call stack.
"""

import inspect
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType
from typing import Any

from monai.bundle import ConfigParser, ConfigWorkflow

from monai_dbt.core.errors import InputError, unknown_name


def bundle_root() -> str:
    """The folder of the running bundle, wherever the command was typed; outside a workflow, the working directory."""
    workflow = _running_workflow()
    return str(workflow.config_root_path.parent) if workflow else "."


def config_values() -> dict[str, Any]:
    """The running workflow's configuration as written, with its overrides; empty outside a workflow."""
    workflow = _running_workflow()
    return dict(workflow.parser.get()) if workflow else {}


def check_overrides(config_name: str) -> None:
    """Refuse an override that is neither a key of the bundle's file ``config_name`` nor referred to anywhere.

    MONAI accepts a mistyped one in silence. From here on, a user's mistake ends the process without a traceback.
    """
    if sys.excepthook is sys.__excepthook__:
        sys.excepthook = _print_cause
    if (workflow := _running_workflow()) is None:
        return
    if str(workflow.init_id).endswith((".json", ".yaml", ".yml")):
        raise InputError(f"""Give several files as one list: --config_file "['{config_name}','{workflow.init_id}']".""")
    own_file, given = workflow.config_root_path / config_name, config_values()
    if own_file.is_file():
        known = {*ConfigParser.load_config_file(own_file), "_meta_", "initialize", "finalize"}
        text = json.dumps(given, default=str)
        for name in given:
            if name not in known and f"@{name}" not in text and f"%{name}" not in text and name != workflow.run_id:
                raise unknown_name("override", f"--{name}", (f"--{each}" for each in known))


def as_path(value: Any) -> Path:
    """A path from an override. MONAI turns ``2024`` into a number and ``#`` into ``::``."""
    if isinstance(value, bool) or value == "" or not isinstance(value, str | int | float | os.PathLike):
        raise InputError(f"A path is needed, not {value!r}.")
    return Path(str(value).replace("::", "#")).expanduser()


def user_error(error: BaseException) -> InputError | OSError | None:
    """The user's mistake behind an error that MONAI has wrapped, if it is one."""
    return next((each for each in _causes(error) if isinstance(each, InputError | OSError)), None)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _print_cause(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    if cause := user_error(error):
        print(f"error: {cause}", file=sys.stderr)
    elif isinstance(error, KeyboardInterrupt):
        print("Interrupted. The same command goes on from here.", file=sys.stderr)
    else:
        sys.__excepthook__(kind, error, traceback)


def _running_workflow() -> ConfigWorkflow | None:
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_varnames[:1] == ("self",) and isinstance(
            owner := frame.f_locals.get("self"), ConfigWorkflow
        ):
            return owner
        frame = frame.f_back
    return None
