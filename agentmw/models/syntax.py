"""How tool calls are written in a model's reply, and read back."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from agentmw.messages import Message, text_of, tool_call

Calls = list[dict[str, Any]]

_decoder = json.JSONDecoder()


@dataclass(frozen=True)
class Syntax:
    write_calls: Callable[[Calls], str]
    read_calls: Callable[[str], Calls]
    """A call that cannot be parsed keeps its text as its arguments."""
    start: re.Pattern[str]
    opening: Callable[[str | None], str]
    """How a reply begins when it must call a tool, or a named one."""

    def write(self, reply: Message) -> str:
        calls = reply.get("tool_calls")
        return "\n".join(filter(None, [text_of(reply["content"]), calls and self.write_calls(calls)]))

    def read(self, text: str) -> Message:
        if not (match := self.start.search(text)):
            return {"role": "assistant", "content": text}
        content = text[: match.start()].removesuffix("\n")
        return {"role": "assistant", "content": content, "tool_calls": self.read_calls(text[match.start() :])}


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _write_tagged(calls: Calls) -> str:
    return "\n".join(f"<tool_call>\n{_json(call['function'])}\n</tool_call>" for call in calls)


def _read_tagged(text: str) -> Calls:
    calls, at = [], 0
    while opening := re.compile(r"<tool_call>\s*").search(text, at):
        at = opening.end()
        try:
            body, end = _decoder.raw_decode(text, at)
        except (ValueError, RecursionError):
            body = None
        match body:
            case {"name": str(name), **rest} if isinstance(arguments := rest.get("arguments", {}), dict):
                calls.append(tool_call(name, arguments))
                at = end
            case _:
                calls.append(tool_call("", text[at:].partition("</tool_call>")[0].strip()))
    return calls


def _write_listed(calls: Calls) -> str:
    def arguments(values: dict[str, Any] | str) -> str:
        if isinstance(values, str):
            return values
        return ", ".join(f"{k if k.isidentifier() else _json(k)}={_json(v)}" for k, v in values.items())

    functions = [call["function"] for call in calls]
    return f"[{', '.join(f['name'] + '(' + arguments(f['arguments']) + ')' for f in functions)}]"


_CALL = re.compile(r"\s*(?:\[|,|\]\s*\[)\s*([\w.:-]+)\(")
_KEY = re.compile(r"""\s*,?\s*([^\s"=,()]+|"(?:[^"\\]|\\.)*")\s*=\s*""")
_CLOSE = re.compile(r"\s*\)")


def _read_listed(text: str) -> Calls:
    calls: Calls = []
    at = 0
    while call := _CALL.match(text, at):
        arguments, at = {}, call.end()
        try:
            while key := _KEY.match(text, at):
                name = json.loads(key[1]) if key[1].startswith('"') else key[1]
                arguments[name], at = _decoder.raw_decode(text, key.end())
        except (ValueError, RecursionError):
            pass
        if not (close := _CLOSE.match(text, at)):
            return [*calls, tool_call(call[1], text[call.end() :].removesuffix(")]") or "...")]
        calls.append(tool_call(call[1], arguments))
        at = close.end()
    return calls


TAGGED = Syntax(
    _write_tagged,
    _read_tagged,
    re.compile("<tool_call>"),
    lambda name: "<tool_call>\n" + (f'{{"name": {_json(name)},' if name else ""),
)
"""`<tool_call>{"name": ..., "arguments": ...}</tool_call>`, as Qwen and Hermes models write it."""

LISTED = Syntax(
    _write_listed, _read_listed, re.compile(r"^\[[\w.:-]+\(", re.MULTILINE), lambda name: f"[{name or ''}"
)
"""`[find(id=7), refund(id=7)]`, with JSON values. It takes under half the tokens of the tagged form."""
