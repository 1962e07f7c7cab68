"""The model that a name on the command line stands for."""

import re
from typing import Any

from agentmw.errors import AgentmwError
from agentmw.models.local import LocalModel
from agentmw.models.served import ServedModel


def load_model(name: str, **options: Any) -> LocalModel | ServedModel:
    """`options` are `max_tokens`, `temperature` and `seed`."""
    if served := re.fullmatch(r"(.+?)@(https?://.+)", name):
        return ServedModel(served[1], base_url=served[2], **options)
    if "://" in name:
        raise AgentmwError("Name a served model as NAME@URL, such as Qwen/Qwen3-4B@http://127.0.0.1:8000/v1.")
    return LocalModel(name, **options)
