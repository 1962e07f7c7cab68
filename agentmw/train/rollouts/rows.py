"""Tasks given as data sets of dicts. A row's seed is a hash of its content.

So a task keeps its seed, and its side of the split, when the data set grows or is shuffled.
"""

import hashlib
from collections.abc import Iterable, Mapping
from decimal import Decimal
from pathlib import PurePath
from typing import Any, TypeAlias

import orjson
from pydantic import BaseModel

from agentmw.errors import AgentmwError

Row: TypeAlias = Mapping[str, Any]

_AS_JSON = orjson.OPT_SORT_KEYS | orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY


def rows_by_seed(rows: Iterable[Row], argument: str) -> dict[int, Row]:
    """Equal rows are one task. `argument` is what the user passed them as."""
    if isinstance(rows, str | PurePath | Mapping) or not isinstance(rows, Iterable):
        raise AgentmwError(
            f"`{argument}` must be a list of dicts or one split of a Hugging Face data set, such as "
            f"`dataset['train']`, but is of type {type(rows).__name__}."
        )
    found = {_seed(row, f"Row {number} of `{argument}`"): row for number, row in enumerate(rows)}
    if not found:
        raise AgentmwError(f"`{argument}` has no rows.")
    return found


def _seed(row: object, name: str) -> int:
    if not isinstance(row, Mapping):
        raise AgentmwError(f"{name} must be a dict, but is {row!r:.80}.")
    try:
        content = orjson.dumps(dict(row), _plain, _AS_JSON)
    except TypeError as error:
        raise AgentmwError(
            f"{name} is not plain data: {error}. Keep text, numbers, lists and dicts in the rows, and make "
            "the rest in `build`."
        ) from None
    return int.from_bytes(hashlib.sha256(content).digest()[:6])


def _plain(value: Any) -> Any:
    """Only values that read the same in every process."""
    if isinstance(value, BaseModel):
        return value.model_dump()
    if isinstance(value, bytes | Decimal | PurePath):
        return str(value)
    raise TypeError
