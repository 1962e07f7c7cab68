"""`agentmw merge`."""

from typing import Any

from agentmw.cli.flags import Positional, mirrors
from agentmw.cli.output import JsonFlag, show


@mirrors("agentmw.train:merge_adapter")
def merge(adapter: Positional, as_json: JsonFlag = False, **options: Any) -> None:
    """Merge an adapter into its base, as a folder that vLLM serves and llama.cpp converts."""
    from agentmw.train import merge_adapter

    show(merge_adapter(adapter, **options), as_json)
