"""A user's own code, named as `package.module:name`."""

import sys
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any

from agentmw.errors import AgentmwError


def is_import(spec: str) -> bool:
    module, _, name = spec.partition(":")
    return all(part.isidentifier() for part in f"{module}.{name}".split("."))


def imported(spec: str, otherwise: str = "") -> Any:
    """`otherwise` says, for an error, what else could have been named."""
    remedy = (
        f"Name {otherwise}a function in a module that is installed or in this folder, as in "
        "'package.module:name'."
    )
    if not is_import(spec):
        raise AgentmwError(f"{spec!r} cannot be imported. {remedy}")
    module, _, name = spec.partition(":")
    if (here := str(Path.cwd())) not in sys.path:  # A console script does not look in the working folder.
        sys.path.append(here)
    try:
        found = import_module(module)
    except ModuleNotFoundError as error:
        raise AgentmwError(f"{module!r} cannot be imported ({error}). {remedy}") from error
    try:
        return reduce(getattr, name.split("."), found)
    except AttributeError:
        raise AgentmwError(
            f"The module {module!r} has no {name!r}. Check the name after the colon."
        ) from None
