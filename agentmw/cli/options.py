"""Options that several commands take."""

import re
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agentmw.errors import AgentmwError

if TYPE_CHECKING:
    from agentmw.models import LocalModel, ServedModel

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

ModelOption = Annotated[
    str,
    typer.Option(
        help="A Hugging Face name, a model's or adapter's folder or, except to train, NAME@URL of a server."
    ),
]
StoreOption = Annotated[str, typer.Option(help="A SQLite file or a database URL.")]


def load_model(name: str, **options: Any) -> "LocalModel | ServedModel":
    """The model that `--model` names. `options` are `max_tokens`, `temperature` and `seed`."""
    from agentmw import models

    if served := re.fullmatch(r"(.+?)@(https?://.+)", name):
        return models.ServedModel(served[1], base_url=served[2], **options)
    if "://" in name:
        raise AgentmwError("Name a served model as NAME@URL, such as Qwen/Qwen3-4B@http://127.0.0.1:8000/v1.")
    return models.LocalModel(name, **options)
