"""What a graph heard from other models and from its user, kept so that a branch or a retry hears it again.

The models are not wrapped. They are reached through LangChain's global cache, which asks the tape of the
rollout that is making the call.
"""

import json
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from langchain_core.caches import RETURN_VAL_TYPE, BaseCache
from langchain_core.globals import get_llm_cache, set_llm_cache


@dataclass(frozen=True, eq=False)
class Heard:
    key: str
    """A replay must ask for the same."""
    hint: str
    """Chooses among those with one key."""
    value: Any
    after: int
    """How many replies the policy had given. The value cannot depend on a later one."""


class Tape:
    """Of one run of a graph. It gives each of `earlier` once, and records the rest."""

    def __init__(self, earlier: Iterable[Heard] = ()) -> None:
        self.replies = 0
        self._waiting = list(earlier)
        self._replayed: list[Heard] = []
        self._new: list[Heard] = []
        self._lock = threading.Lock()

    def replay(self, key: str, hint: str) -> Heard | None:
        with self._lock:
            matching = [heard for heard in self._waiting if heard.key == key]
            if not matching:
                return None
            found = next((heard for heard in matching if heard.hint == hint), matching[0])
            self._waiting.remove(found)
            self._replayed.append(found)
        return deepcopy(found)

    def record(self, key: str, hint: str, value: Any) -> None:
        self._new.append(Heard(key, hint, deepcopy(value), self.replies))

    def count_reply(self, *, is_new: bool) -> None:
        """What was said in answer to an earlier reply is no answer to a new one in its place."""
        with self._lock:
            if is_new:
                self._waiting = [heard for heard in self._waiting if heard.after <= self.replies]
            self.replies += 1

    def before(self, turn: int) -> list[Heard]:
        """For a branch from that turn."""
        return [heard for heard in [*self._replayed, *self._new] if heard.after <= turn]

    def for_retry(self, *, keep_latest: bool) -> list[Heard]:
        """What was heard since the policy's last reply may be what the graph failed on."""
        new = [heard for heard in self._new if keep_latest or heard.after < self.replies]
        return [*self._replayed, *new, *self._waiting]


current_tape: ContextVar[Tape | None] = ContextVar("agentmw_tape", default=None)


@contextmanager
def models_on_tape() -> Iterator[None]:
    """Inside, a LangChain model that is called under a `current_tape` is replayed from it, or recorded."""
    users_cache = get_llm_cache()
    set_llm_cache(_TapeCache(users_cache))
    try:
        yield
    finally:
        set_llm_cache(users_cache)


class _TapeCache(BaseCache):
    """The async methods are the base class's, which keep the caller's context."""

    def __init__(self, users_cache: BaseCache | None) -> None:
        self._users_cache = users_cache

    def lookup(self, prompt: str, llm_string: str) -> RETURN_VAL_TYPE | None:
        tape = current_tape.get()
        if tape and (heard := tape.replay(_wording(prompt), llm_string)):
            return list(heard.value)
        cached = None if self._users_cache is None else self._users_cache.lookup(prompt, llm_string)
        if tape and cached is not None:
            tape.record(_wording(prompt), llm_string, cached)
        return cached

    def update(self, prompt: str, llm_string: str, return_val: RETURN_VAL_TYPE) -> None:
        if tape := current_tape.get():
            tape.record(_wording(prompt), llm_string, return_val)
        if self._users_cache is not None:
            self._users_cache.update(prompt, llm_string, return_val)

    def clear(self, **kwargs: Any) -> None:
        if self._users_cache is not None:
            self._users_cache.clear(**kwargs)


def _wording(prompt: str) -> str:
    """A chat model's prompt comes as JSON, with each message's usage, which a replay changes."""
    try:
        messages = [message["kwargs"] for message in json.loads(prompt)]
        return json.dumps([[each["type"], each["content"], each.get("tool_calls")] for each in messages])
    except (ValueError, TypeError, KeyError):  # a completion model's plain text
        return prompt
