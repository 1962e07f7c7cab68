"""Refusals: errors that the user can act on."""

from importlib.util import find_spec


class AgentmwError(Exception):
    """The message names the cause and the remedy. The command line prints it without a traceback."""


def require_extra(extra: str, *modules: str, purpose: str) -> None:
    """Refuse, naming the install command, unless the top-level `modules` of an extra are installed."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise AgentmwError(
            f"{purpose} needs the '{extra}' extra (not installed: {', '.join(missing)}). "
            f"Run `pip install '.[{extra}]'` in a clone of agentmw."
        )


def require_positive(**settings: float | None) -> None:
    """Refuse a count or a budget that is set and is not above zero."""
    for name, value in settings.items():
        if value is not None and not value > 0:
            raise AgentmwError(f"{name} must be greater than 0, but is {value!r}.")
