"""A local model that follows a pointer."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, TypeVar

from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatResult
from pydantic import Field, PrivateAttr

from agentmw.errors import AgentmwError, hide_passwords
from agentmw.graph.flow import Call, Flow
from agentmw.messages import MessageLike
from agentmw.models.chat import ChatModel
from agentmw.models.folders import read_record
from agentmw.models.local import LocalModel
from agentmw.models.scorer import Scores
from agentmw.releases.copies import kept_base
from agentmw.releases.following import Follower
from agentmw.releases.registry import Pointer, Release, stamp

T = TypeVar("T")


class PromotedModel(ChatModel):
    """A local model that follows a pointer. A run is answered throughout by the release that it began with.

    Args:
        model: A pointer to adapters, which `agentmw promote` makes.
        max_tokens, temperature, seed, thinking, device, precision, cache_bytes: As for `LocalModel`.
    """

    device: str | None = None
    precision: Literal["full", "fast"] = "full"
    cache_bytes: int = Field(default=2**30, ge=0)

    _follower: Follower[LocalModel] = PrivateAttr()
    _base: str | None = PrivateAttr(default=None)
    _pinned: Release | None = PrivateAttr(default=None)

    def __init__(self, model: str | os.PathLike[str], **options: Any) -> None:
        super().__init__(hide_passwords(os.fspath(model)), **options)
        if not (pointer := Pointer.at(model)):
            raise AgentmwError(f"{model} is not a pointer. Make one with `agentmw promote`.")
        shared = self.model_dump(
            include={"max_tokens", "temperature", "seed", "thinking", "device", "precision", "cache_bytes"}
        )
        self._follower = Follower(pointer.address, partial(LocalModel, **shared))
        self._local(())

    def score(
        self,
        messages: Sequence[MessageLike],
        candidates: Sequence[MessageLike],
        *,
        tools: Sequence[Any] | None = None,
    ) -> Scores:
        local, _ = self._local([message for message in messages if isinstance(message, BaseMessage)])
        return local.score(messages, candidates, tools=tools)

    @property
    def _llm_type(self) -> str:
        return "agentmw-promoted"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model": self.model, "policy": (self._pinned and self._pinned.version) or None}

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        local, release = self._local(messages)
        result = local._generate(messages, stop, None if self.disable_streaming else run_manager, **kwargs)
        reply = result.generations[0].message
        reply.response_metadata["model_name"] = self.model
        stamp(reply, release)
        return result

    def _local(self, messages: Sequence[BaseMessage]) -> tuple[LocalModel, Release]:
        release = self._pinned or self._follower.release(messages)
        if release is None:
            raise AgentmwError(f"{self.model} is no longer a pointer. Restore it.")
        if not release.is_nothing:
            return self._follower.load(release), release
        self._base = self._base or self._first_base()
        return self._follower.load_folder(self._base), release

    def _first_base(self) -> str:
        pointer = Pointer.claim(self._follower.address)
        if not (releases := pointer.releases()):
            raise pointer.never_promoted()
        first = os.fspath(pointer.path(releases[0]))
        if not (base := kept_base(first) or read_record(first).get("base_model")):
            raise AgentmwError(f"Every release of {self.model} has been rolled back. Promote an adapter.")
        return str(base)


def loaded_from(model: ChatModel) -> str:
    """A pointer's password is not in the model's name, which traces and replies show."""
    return model._follower.address if isinstance(model, PromotedModel) else model.model


def held(model: T, messages: Sequence[BaseMessage]) -> Flow[T]:
    """A promoted model as one that stays with this run's release, for a search that asks it many times."""
    if not isinstance(model, PromotedModel):
        return model
    copy = model.model_copy()
    _, copy._pinned = yield Call(partial(model._local, messages))
    return copy


def stamp_held(reply: BaseMessage, *models: object) -> None:
    for model in models:
        if isinstance(model, PromotedModel) and model._pinned:
            stamp(reply, model._pinned)
