"""Timestamps, numbers and embedded JSON, as exports spell them."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from agentmw.logs.problems import Damaged

_YEAR_FIRST = re.compile(r"^(\d{4})[/.](\d\d)[/.](\d\d)")
_ZONE = re.compile(r"\s*(?:UTC|GMT|z)$|\s+(?=[+-]\d\d:?\d\d$)")


def decoded(value: Any) -> Any:
    """The value in a JSON string, which may be encoded twice. Anything else is left as it is."""
    while isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
        try:
            value = json.loads(value)
        except ValueError:
            break
    return value


def mapping(value: Any) -> dict[str, Any]:
    value = decoded(value)
    return value if isinstance(value, dict) else {}


def first(fields: Mapping[str, Any], *keys: str) -> Any:
    """The first value under `keys` that is present and not empty. Zero counts as present."""
    for key in keys:
        if (value := fields.get(key)) is not None and value != "":
            return value
    return None


def identifier(value: Any) -> str | None:
    if value is None or value == "":
        return None
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def count(value: Any) -> int | None:
    try:
        return int(float(value))
    except (TypeError, ValueError, OverflowError):
        return None


def score(value: Any) -> float | None:
    """A numeric or boolean score. Categories and comments give None."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def timestamp(value: Any) -> float | None:
    """Unix time from ISO 8601, RFC 2822, or a count of any unit since 1970. No zone means UTC."""
    if value is None or value == "":
        return None
    if not isinstance(value, datetime):
        if (number := score(value)) is not None:
            while abs(number) > 1e11:
                number /= 1000
            return number
        value = _parsed(str(value).strip())
    moment: datetime = value
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _parsed(text: str) -> datetime:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    with suppress(ValueError):
        return datetime.fromisoformat(_ZONE.sub("", _YEAR_FIRST.sub(r"\1-\2-\3", text)))
    with suppress(ValueError):
        if not re.search(r"[AP]M\b", text, re.IGNORECASE):  # This parser would take it for a zone.
            return parsedate_to_datetime(text)
    raise Damaged(f"the time {text[:40]!r} is unreadable or ambiguous; write it as 2026-01-31T09:30:00Z")
