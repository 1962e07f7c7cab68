"""Options that several commands take."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from agentmw.models import LocalModel

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

ModelOption = Annotated[
    str, typer.Option(help="A Hugging Face name, or the folder of a model or an adapter.")
]
StoreOption = Annotated[str, typer.Option(help="A SQLite file or a database URL.")]


def load_model(name: str, **options: Any) -> "LocalModel":
    """The model that `--model` names. `options` are `max_tokens`, `temperature` and `seed`."""
    from agentmw.models import LocalModel

    return LocalModel(name, **options)
