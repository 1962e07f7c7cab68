"""The model that a name on the command line stands for."""

import re
from typing import Any

from langchain_core.language_models import BaseChatModel

from agentmw.errors import AgentmwError
from agentmw.models.local import LocalModel
from agentmw.models.served import ServedModel
from agentmw.releases.location import is_remote


def load_model(name: str, **options: Any) -> LocalModel | ServedModel:
    """`options` are `max_tokens`, `temperature` and `seed`."""
    if served := re.fullmatch(r"(.+?)@(https?://.+)", name):
        return ServedModel(served[1], base_url=served[2], **options)
    if "://" in name and not is_remote(name):
        raise AgentmwError("Name a served model as NAME@URL, such as Qwen/Qwen3-4B@http://127.0.0.1:8000/v1.")
    return LocalModel(name, **options)


def load_chat_model(name: str, max_tokens: int) -> BaseChatModel:
    """As `load_model`, or a hosted model by LangChain's `provider:model`, which keeps its own token limit."""
    if not re.fullmatch(r"[a-z_]{2,}:(?!.*://)[^/].*", name):
        return load_model(name, max_tokens=max_tokens)
    from langchain.chat_models import init_chat_model

    try:
        model: BaseChatModel = init_chat_model(name)
    except Exception as error:  # A missing package, an unknown provider, or its client's own lack of a key.
        raise AgentmwError(f"Cannot open the model {name!r}: {error}") from error
    return model
