"""Keeps a database's password to the arguments that open a database, whichever command is run."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from typer.core import TyperGroup

from agentmw.cli.flags import naming_flags
from agentmw.cli.output import harmless
from agentmw.errors import AgentmwError, hide_passwords
from agentmw.files import local_path
from agentmw.releases.location import is_remote

_DATABASES = {"store", "record", "worlds", "paths"}
"""The parameters that may name a database."""
_POINTERS = {"pointer", "baseline", "candidate"}
"""Those that may name a pointer by its URL."""
_FOLLOWED = {("space", "model"), ("appo", "model"), ("run", "model"), ("merge", "adapter")}
"""So may these of single commands, which keep nothing of the URL."""
_FREE_TEXT = {"redact_pattern", "system", "judge_question"}
_SERVER = re.compile(r"(?:[^@]*@)?https?://")


class Guarded(TyperGroup):
    """Any other argument could reach a file's name, a stored file or a server, so it is refused.

    In a command's errors, the names of Python arguments become those of its flags.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        _guard(self)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            # Typer prints a usage error itself, and repeats the argument in it.
            if isinstance(message := vars(error).get("message"), str):
                vars(error)["message"] = harmless(message)
            raise


def _guard(group: TyperGroup) -> None:
    for command in group.commands.values():
        if isinstance(command, TyperGroup):
            _guard(command)
        elif command.callback:
            command.callback = _checked(command, command.callback)


def _checked(command: Any, run: Callable[..., Any]) -> Callable[..., Any]:
    def checked(**arguments: Any) -> Any:
        flags = {parameter.name: parameter.opts[0] for parameter in command.params}
        for name in arguments.keys() - _DATABASES - _FREE_TEXT:
            given = arguments[name]
            takes_pointer = name in _POINTERS or (command.name, name) in _FOLLOWED
            for value in given if isinstance(given, list | tuple) else [given]:
                if not (takes_pointer and is_remote(value)):
                    _check(value, flags[name])
        try:
            return run(**arguments)
        except AgentmwError as error:
            error.args = (naming_flags(str(error), flags),)
            raise

    return checked


def _check(value: Any, flag: str) -> None:
    if isinstance(value, Path):
        local_path(value, flag)
    elif isinstance(value, str) and hide_passwords(value) != value and not _SERVER.match(value):
        raise AgentmwError(f"{flag} takes no database, but is {value}. Check the order of the arguments.")
