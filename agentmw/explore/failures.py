"""Whose fault a failure is.

repairable  this implementation of the idea: a wrong result, a slip, a timeout. The default.
fatal       the environment: a dependency or a permission that no rewrite of the idea will bring.
outage      the provider: quota, credentials or network. It says nothing about the idea.
"""

import re
import socket

_FATAL = re.compile(
    r"ModuleNotFoundError|No module named|command not found|unsupported option|Permission denied", re.I
)
# Providers' SDKs share no base class, but they name their errors alike.
_OUTAGE = re.compile(
    r"RateLimit|Quota|ResourceExhausted|Throttl|Overloaded|ServiceUnavailable|APIConnection|APITimeout"
    r"|TransportError|ConnectionError|URLError"
)


def classify(error: str | None) -> str:
    return "fatal" if error and _FATAL.search(error) else "repairable"


def is_outage(error: BaseException) -> bool:
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        status = getattr(cause, "status_code", getattr(getattr(cause, "response", None), "status_code", None))
        if isinstance(status, int):
            return status in (401, 402, 403, 408, 429) or status >= 500
        # A broken pipe is a ConnectionError, but it comes from a child process that died.
        if isinstance(cause, socket.gaierror) or (
            not isinstance(cause, BrokenPipeError)
            and any(_OUTAGE.search(c.__name__) for c in type(cause).__mro__)
        ):
            return True
        seen.append(cause)
        cause = cause.__cause__
    return False
