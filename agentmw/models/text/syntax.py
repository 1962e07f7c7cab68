"""How tool calls are written in a model's reply, and read back. `families` has the other syntaxes."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from agentmw.messages import Message, ToolSchema, reply_text, tool_call
from agentmw.models.text.thoughts import without_thoughts
from agentmw.models.text.values import as_json, read_json, read_literal

Call = dict[str, Any]
Calls = list[Call]
Schemas = Mapping[str, Mapping[str, Any]]
"""For each tool, the schema of each argument."""


@dataclass(frozen=True)
class Syntax(ABC):
    """A reply is its text, `gap`, `before`, the calls with `between` between them, and `after`."""

    gap: str = "\n"
    before: str = ""
    between: str = ""
    after: str = ""

    start: ClassVar[re.Pattern[str]]
    comma: ClassVar[str] = ", "
    """What stands between two arguments."""
    strings: ClassVar[Literal["json", "bare", "gemma"]] = "json"
    """How an argument that is a string is marked as one."""

    @abstractmethod
    def head(self, name: str) -> str:
        """What precedes the arguments of a call to the named tool."""

    def key(self, name: str) -> str:
        """What precedes the value of the named argument."""
        return f"{as_json(name)}: "

    def value(self, value: Any) -> str:
        """An argument's value, and whatever closes it."""
        return as_json(value)

    @abstractmethod
    def foot(self) -> str:
        """What follows the arguments."""

    @abstractmethod
    def opening(self, name: str | None) -> str:
        """How a reply begins when it must call a tool, or a named one."""

    @abstractmethod
    def read_calls(self, text: str, schemas: Schemas) -> Calls:
        """`text` begins with a call. One that cannot be parsed keeps its text as its arguments."""

    def first_characters(self) -> str:
        """Each one with which a match of `start` can begin."""
        return self.opening(None).lstrip()[:1]

    def write_call(self, call: Call) -> str:
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        if not isinstance(arguments, str):
            arguments = self.comma.join(self.key(key) + self.value(value) for key, value in arguments.items())
        return self.head(name) + arguments + self.foot()

    def write_calls(self, calls: Calls) -> str:
        return self.before + self.between.join(map(self.write_call, calls)) + self.after

    def write(self, reply: Message) -> str:
        calls = reply.get("tool_calls")
        return self.gap.join(filter(None, [reply_text(reply["content"]), calls and self.write_calls(calls)]))

    def read(self, text: str, opened: str = "", tools: Sequence[ToolSchema] = ()) -> Message:
        """Calls count only outside the reasoning. `opened` is the tag with which the prompt began that."""
        # The first release trained replies to start their call without closing the thought.
        said = without_thoughts(text, "" if self.start.match(text) else opened)
        if not (match := self.start.search(said)):
            return {"role": "assistant", "content": text}
        spacing = self.before if self.before.isspace() else ""
        content = text[: match.start()].removesuffix(spacing).removesuffix(self.gap)
        functions = [tool["function"] for tool in tools]
        schemas = {f["name"]: (f.get("parameters") or {}).get("properties") or {} for f in functions}
        calls = self.read_calls(said[match.start() :], schemas)
        return {"role": "assistant", "content": content, "tool_calls": calls}


class Marked(Syntax):
    """Every call, and not only the first, opens with `start`."""

    @abstractmethod
    def read_call(self, text: str, start: re.Match[str], schemas: Schemas) -> tuple[Call, int]:
        """The call that opens with `start`, and where it ends."""

    def read_calls(self, text: str, schemas: Schemas) -> Calls:
        calls, at = [], 0
        while start := self.start.search(text, at):
            call, at = self.read_call(text, start, schemas)
            calls.append(call)
        return calls


class Tagged(Marked):
    """`<tool_call>{"name": ..., "arguments": ...}</tool_call>`, as Qwen2.5, Qwen3 and Hermes write it."""

    start = re.compile("<tool_call>")

    def head(self, name: str) -> str:
        return f'<tool_call>\n{{"name": {as_json(name)}, "arguments": {{'

    def foot(self) -> str:
        return "}}\n</tool_call>"

    def opening(self, name: str | None) -> str:
        return f"{self.before}<tool_call>\n" + (f'{{"name": {as_json(name)},' if name else "")

    def write_call(self, call: Call) -> str:
        return f"<tool_call>\n{as_json(call['function'])}\n</tool_call>"

    def read_call(self, text: str, start: re.Match[str], schemas: Schemas) -> tuple[Call, int]:
        rest = text[start.end() :].lstrip()
        try:
            body, length = read_json(rest, 0)
        except ValueError:
            body = None
        match body:
            case {"name": str(name), **more} if isinstance(arguments := more.get("arguments", {}), dict):
                return tool_call(name, arguments), len(text) - len(rest) + length
        return tool_call("", rest.partition("</tool_call>")[0].strip()), start.end()


class Listed(Syntax):
    """`[find(id=7), refund(id=7)]`, with JSON values. It takes under half the tokens of the tagged form."""

    start = re.compile(r"^\[[\w.:-]+\(", re.MULTILINE)

    def head(self, name: str) -> str:
        return f"{name}("

    def key(self, name: str) -> str:
        return f"{name if name.isidentifier() else as_json(name)}="

    def foot(self) -> str:
        return ")"

    def opening(self, name: str | None) -> str:
        return f"[{name or ''}"

    def read_calls(self, text: str, schemas: Schemas) -> Calls:
        calls: Calls = []
        at = 0
        while (gap := _NEXT.match(text, at)) and (name := _NAME.match(text, gap.end())):
            if not (read := read_listed_call(text, gap.end())):
                return [*calls, tool_call(name[1], text[name.end() :].removesuffix(")]") or "...")]
            call, at = read
            calls.append(call)
        return calls


_NEXT = re.compile(r"\s*(?:\[|,|\]\s*\[)\s*")
_NAME = re.compile(r"([\w.:-]+)\(")
_KEY = re.compile(r"""\s*,?\s*([^\s"=,()]+|"(?:[^"\\]|\\.)*")\s*=\s*""")
_CLOSE = re.compile(r"\s*\)")


def read_listed_call(text: str, at: int) -> tuple[Call, int] | None:
    """The call `tool(argument=VALUE, ...)` that starts at `at`, and where it ends."""
    if not (call := _NAME.match(text, at)):
        return None
    arguments, at = {}, call.end()
    try:
        while key := _KEY.match(text, at):
            name = json.loads(key[1]) if key[1].startswith('"') else key[1]
            arguments[name], at = read_literal(text, key.end())
    except ValueError:
        return None
    close = _CLOSE.match(text, at)
    return (tool_call(call[1], arguments), close.end()) if close else None


TAGGED = Tagged(between="\n")
LISTED = Listed(before="[", between=", ", after="]")
