"""Logged values as text of a bounded length."""

import json
from typing import Any

from agentmw.messages import Message, text_of

LONGEST = 2000


def shown(value: Any, limit: int = LONGEST) -> str:
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if len(text) > limit:
        text = (
            f"{text[:limit]}… ({len(text) - limit:,} more characters)" if limit > 200 else f"{text[:limit]}…"
        )
    return text.encode(errors="replace").decode()


def call_text(name: str, arguments: Any) -> str:
    """With one argument, its name is left out."""
    if not isinstance(arguments, dict):
        return f"{name}({shown(arguments)})"
    parts = [
        shown(value) if len(arguments) == 1 else f"{key}={shown(value)}" for key, value in arguments.items()
    ]
    return f"{name}({', '.join(parts)})"


def said(message: Message) -> str:
    content = message.get("content")
    return shown(text_of(content) if isinstance(content, list) else content)
