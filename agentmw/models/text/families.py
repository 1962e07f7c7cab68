"""The call syntaxes of model families that do not write `<tool_call>` JSON."""

import json
import re
from dataclasses import dataclass
from typing import Any

from agentmw.messages import tool_call
from agentmw.models.text.syntax import TAGGED, Call, Marked, Schemas
from agentmw.models.text.values import as_json, read_bare, read_json


class _Bare(Marked):
    """Each argument stands between tags, and a string has no quotes."""

    start = re.compile("<tool_call>")
    comma = ""
    strings = "bare"
    _name: re.Pattern[str]
    _argument: re.Pattern[str]
    _end: re.Pattern[str]

    def read_call(self, text: str, start: re.Match[str], schemas: Schemas) -> tuple[Call, int]:
        named = self._name.match(text, start.end())
        name, at = (named[1], named.end()) if named else ("", start.end())
        unread, arguments = text[at:].partition("</tool_call>")[0], {}
        while argument := self._argument.match(text, at):
            key, value, at = argument[1], argument[2], argument.end()
            arguments[key] = read_bare(value, schemas.get(name, {}).get(key))
        if named and (end := self._end.match(text, at)):
            return tool_call(name, arguments), end.end()
        return tool_call(name, unread.strip()), at


@dataclass(frozen=True)
class QwenXml(_Bare):
    """`<function=NAME><parameter=KEY>VALUE</parameter></function>`: Qwen3-Coder, Qwen3.5 and Nemotron 3."""

    capital_booleans: bool = False
    """Some templates write `True`. They also write `None`, but vLLM would read that as a string."""

    _name = re.compile(r"\s*<function=([^<>\n]+)>")
    _argument = re.compile(r"\s*<parameter=([^<>\n]*)>\n?(.*?)\n?</parameter>", re.DOTALL)
    _end = re.compile(r"\s*</function>")

    def head(self, name: str) -> str:
        return f"<tool_call>\n<function={name}>\n"

    def key(self, name: str) -> str:
        return f"<parameter={name}>\n"

    def value(self, value: Any) -> str:
        as_it_is = isinstance(value, str) or (isinstance(value, bool) and self.capital_booleans)
        return f"{value if as_it_is else as_json(value)}\n</parameter>\n"

    def foot(self) -> str:
        return "</function>\n</tool_call>"

    def opening(self, name: str | None) -> str:
        return self.before + (self.head(name) if name else "<tool_call>\n<function")


@dataclass(frozen=True)
class Glm(_Bare):
    """`<tool_call>NAME<arg_key>KEY</arg_key><arg_value>VALUE</arg_value></tool_call>`: GLM and Laguna."""

    line: str = ""
    """GLM-4.5 starts a line for each part."""

    _name = re.compile(r"\s*([\w.:-]+)")
    _argument = re.compile(r"\s*<arg_key>([^<]*)</arg_key>\s*<arg_value>(.*?)</arg_value>", re.DOTALL)
    _end = re.compile(r"\s*</tool_call>")

    def head(self, name: str) -> str:
        return f"<tool_call>{name}{self.line}"

    def key(self, name: str) -> str:
        return f"<arg_key>{name}</arg_key>{self.line}<arg_value>"

    def value(self, value: Any) -> str:
        return f"{value if isinstance(value, str) else as_json(value)}</arg_value>{self.line}"

    def foot(self) -> str:
        return "</tool_call>"

    def opening(self, name: str | None) -> str:
        return self.before + self.head(name) if name else f"{self.before}<tool_call>"


class Llama(Marked):
    """`{"name": ..., "parameters": ...}`, with no tag: Llama 3.1 to 3.3."""

    start = re.compile(
        r'(?:<\|python_tag\|>)?\{\s*(?:"type":\s*"function",\s*)?"name":\s*"([^"]*)",\s*"parameters":'
    )

    def head(self, name: str) -> str:
        return f'{{"name": {as_json(name)}, "parameters": {{'

    def foot(self) -> str:
        return "}}"

    def opening(self, name: str | None) -> str:
        return f'{{"name": {as_json(name)}, "parameters":' if name else '{"name": "'

    def first_characters(self) -> str:
        return "{<"

    def read_call(self, text: str, start: re.Match[str], schemas: Schemas) -> tuple[Call, int]:
        return _json_arguments(start[1], text, start.end(), self.start)


class Mistral(Marked):
    """`[TOOL_CALLS]NAME[ARGS]{...}`: Mistral Medium 3.5 and Large 4."""

    start = re.compile(r"\[TOOL_CALLS\]")
    _name = re.compile(r"\s*([\w.:-]+)\[ARGS\]")

    def head(self, name: str) -> str:
        return f"[TOOL_CALLS]{name}[ARGS]{{"

    def foot(self) -> str:
        return "}"

    def opening(self, name: str | None) -> str:
        return f"[TOOL_CALLS]{name}[ARGS]" if name else "[TOOL_CALLS]"

    def read_call(self, text: str, start: re.Match[str], schemas: Schemas) -> tuple[Call, int]:
        if named := self._name.match(text, start.end()):
            return _json_arguments(named[1], text, named.end(), self.start)
        return _malformed("", text, start.end(), self.start)


class Gemma(Marked):
    """`<|tool_call>call:NAME{KEY:VALUE}<tool_call|>`, with bare keys in order, and its own quote: Gemma 4."""

    start = re.compile(r"<\|tool_call>")
    comma = ","
    strings = "gemma"
    _call = re.compile(r'call:([\w.:-]+)(\{(?:<\|"\|>.*?<\|"\|>|[^<])*+)<tool_call\|>', re.DOTALL)
    _not_json = re.compile(r'<\|"\|>(.*?)<\|"\|>|(?<=[{,])\s*([^][{},:<]+)(?=:)|\bNone\b', re.DOTALL)

    def head(self, name: str) -> str:
        return f"<|tool_call>call:{name}{{"

    def key(self, name: str) -> str:
        return f"{name}:"

    def value(self, value: Any) -> str:
        if isinstance(value, str):
            return f'<|"|>{value}<|"|>'
        if isinstance(value, dict):
            keys = sorted(value, key=lambda key: str(key).lower())
            return "{" + ",".join(self.key(key) + self.value(value[key]) for key in keys) + "}"
        if isinstance(value, list | tuple):
            return "[" + ",".join(map(self.value, value)) + "]"
        return as_json(value)

    def foot(self) -> str:
        return "}<tool_call|>"

    def opening(self, name: str | None) -> str:
        return f"<|tool_call>call:{name}" if name else "<|tool_call>call:"

    def write_call(self, call: Call) -> str:
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        if isinstance(arguments, str):
            return super().write_call(call)
        return f"<|tool_call>call:{name}{self.value(arguments)}<tool_call|>"

    def read_call(self, text: str, start: re.Match[str], schemas: Schemas) -> tuple[Call, int]:
        def in_json(part: re.Match[str]) -> str:
            return as_json(part[2] or part[1])  # a key, a string, or neither for `None`

        if not (call := self._call.match(text, start.end())):
            return _malformed("", text, start.end(), self.start)
        try:
            return tool_call(call[1], json.loads(self._not_json.sub(in_json, call[2]))), call.end()
        except (ValueError, RecursionError):
            return tool_call(call[1], call[2]), call.end()


def _json_arguments(name: str, text: str, at: int, start: re.Pattern[str]) -> tuple[Call, int]:
    rest = text[at:].lstrip()
    try:
        arguments, length = read_json(rest, 0)
    except ValueError:
        arguments = None
    if isinstance(arguments, dict):
        return tool_call(name, arguments), len(text) - len(rest) + length
    return _malformed(name, text, at, start)


def _malformed(name: str, text: str, at: int, start: re.Pattern[str]) -> tuple[Call, int]:
    """It runs up to the next call."""
    following = start.search(text, at)
    end = following.start() if following else len(text)
    return tool_call(name, text[at:end].strip()), end


NATIVE = (
    TAGGED,
    QwenXml(),
    QwenXml(capital_booleans=True),
    Glm(),
    Glm(line="\n"),
    Llama(between="; "),
    Mistral(),
    Gemma(gap=""),
)
"""A chat template is tried against each, and then gives the spacing between its calls."""
