"""Runs as the store's rows, and back. A prompt is a chain of texts that extends an earlier prompt's."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from operator import attrgetter
from typing import Any, NamedTuple

import orjson
from pydantic_core import to_json

from agentmw.errors import AgentmwError
from agentmw.runs.record import Cost, Run, Step, Tokens
from agentmw.runs.redaction import Redactor

MAX_DEPTH = 200
_TOKENS_A_TEXT = 128
_UNREPORTED = Step(kind="tool", name="").cost
_OPTIONAL = ("output", "error", "score", "offset", "span", "chunk", "call_id", "policy")
_optional = attrgetter(*_OPTIONAL)


def dumps(value: Any) -> str:
    """JSON that keeps key order, infinities and any text. Other objects become their nearest JSON."""
    try:
        if "null" not in (text := orjson.dumps(value).decode()):  # It writes infinities and NaN as null.
            return text
    except TypeError:
        pass
    try:
        return to_json(value, fallback=_nearest).decode()
    except ValueError:  # Lone surrogates, binary data and deep nesting.
        level = [value]
        for _ in range(MAX_DEPTH):
            level = [
                inner
                for item in level
                if isinstance(item, dict | list | tuple)
                for inner in (item.values() if isinstance(item, dict) else item)
            ]
            level = list({id(item): item for item in level}.values())
        if level:  # It could be written, but perhaps not read back.
            raise RecursionError(f"A value is nested more than {MAX_DEPTH} levels deep.") from None
        return json.dumps(value, default=_nearest, separators=(",", ":"))


def _nearest(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def column(name: object) -> str:
    """An id or a name as a database takes it: without NUL or lone surrogates."""
    text = str(name)
    return (
        text if text.isprintable() else text.replace("\0", "\\0").encode(errors="backslashreplace").decode()
    )


def checked_reward(value: Any, name: str) -> float:
    try:
        if not isinstance(value, str) and math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise AgentmwError(f"The reward {name!r} must be a finite number, but is {value!r}.")


@dataclass(slots=True, eq=False, repr=False)
class Text:
    key: bytes
    parent: "Text | None"
    body: str
    redacted: bool
    """Whether anything in the chain up to here was redacted."""
    epoch: int | None = None
    """The store's count of deletions when this text was last known to be stored."""


class StepRow(NamedTuple):
    run: str
    id: str
    parent: str | None
    messages: Text | None
    tools: Text | None
    tokens: Text | None
    body: str


@dataclass(slots=True)
class Batch:
    """What one transaction writes."""

    runs: dict[str, tuple[str, str | None, float, str]] = field(default_factory=dict)
    steps: list[StepRow] = field(default_factory=list)
    rewards: dict[tuple[str, str], tuple[float, str | None]] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)

    def add_run(self, run: Run, encoder: "Encoder") -> None:
        steps = [encoder.step(run.id, step) for step in run.steps]
        for name, value in run.rewards.items():
            self.add_reward(run.id, name, value, run.reward_sources.get(name))
        self.runs[run.id] = encoder.header(run)
        self.steps += steps

    def add_reward(self, run_id: str, name: str, value: Any, source: str | None = None) -> None:
        self.rewards[column(run_id), column(name)] = (checked_reward(value, name), source and column(source))

    def unstored_texts(self, epoch: int) -> list[Text]:
        """Sorted by key, so that two PostgreSQL writers with texts in common cannot deadlock."""
        found: dict[bytes, Text] = {}
        for row in self.steps:
            for text in (row.messages, row.tools, row.tokens):
                while text and text.epoch != epoch and text.key not in found:
                    found[text.key], text = text, text.parent
        return [found[key] for key in sorted(found)]


class Encoder:
    """Remembers the last prompt, so that only what a step adds is serialised, redacted and hashed.

    A message that it has seen must not be changed afterwards, because it is recognised by identity.
    """

    def __init__(self, redactor: Redactor | None = None) -> None:
        self._redactor = redactor
        self._chains: dict[str, list[tuple[Any, str, Text]]] = {"messages": [], "tools": [], "tokens": []}

    def header(self, run: Run) -> tuple[str, str | None, float, str]:
        thread = None if run.thread is None else str(run.thread)
        if thread and self._redactor and self._redactor.clean(thread) != thread:
            thread = self._redactor.placeholder("redacted", thread)  # Whole, so that lookups can find it.
        body, _ = self._redact(dumps({"task": run.task, "seed": run.seed, "meta": run.meta}))
        return column(run.id), thread and column(thread), run.started_at, body

    def step(self, run_id: str, step: Step) -> StepRow:
        fields = {"kind": step.kind, "name": step.name, "input": step.input, "origin": step.origin}
        for name, value in zip(_OPTIONAL, _optional(step), strict=True):
            if value is not None:
                fields[name] = value
        tips: dict[str, Text] = {}
        if step.kind == "model" and isinstance(step.input, dict):
            fields["input"] = rest = dict(step.input)
            if isinstance(messages := rest.get("messages"), list) and messages:
                if "output" in fields:  # The reply ends the chain, where the next prompt will find it.
                    messages, fields["replied"] = [*messages, fields.pop("output")], True
                tips["messages"], rest["messages"] = self._extend("messages", messages), []
            if isinstance(tools := rest.get("tools"), list) and tools:
                tips["tools"], rest["tools"] = self._extend("tools", tools), []
        if (cost := step.cost) is not _UNREPORTED:
            fields["cost"] = (cost.seconds, cost.input_tokens, cost.output_tokens, cost.cached_tokens)
        fields["started_at"] = step.started_at
        if not step.committed:
            fields["committed"] = False
        if step.meta:
            fields["meta"] = step.meta
        body, redacted = self._redact(dumps(fields))
        if redacted or any(tip.redacted for tip in tips.values()):
            # Token ids and log-probabilities would give the secret away.
            fields = json.loads(body)
            body = dumps({**fields, "meta": {**fields.get("meta", {}), "inexact": "redacted"}})
        elif step.tokens:
            ids = step.tokens.prompt or []
            if blocks := [ids[i : i + _TOKENS_A_TEXT] for i in range(0, len(ids), _TOKENS_A_TEXT)]:
                tips["tokens"] = self._extend("tokens", blocks)
            prompt = None if blocks else step.tokens.prompt
            body = dumps({**fields, "tokens": (prompt, step.tokens.reply, step.tokens.logprobs)})
        parent = step.parent and column(step.parent)
        chains = tips.get("messages"), tips.get("tools"), tips.get("tokens")
        return StepRow(column(run_id), column(step.id), parent, *chains, body)

    def _extend(self, part: str, items: Sequence[Any]) -> Text:
        chain, tokens, kept = self._chains[part], part == "tokens", 0
        for item, (known, source, text) in zip(items, chain, strict=False):
            if item is not known:
                # Equal dicts may differ in key order, so messages are compared as JSON.
                if item != known if tokens else dumps(item) != source:
                    break
                chain[kept] = (item, source, text)
            kept += 1
        if kept < len(items):
            del chain[kept:]
        for item in items[kept:]:
            source = dumps(item)
            body, redacted = (source, False) if tokens else self._redact(source)
            parent = chain[-1][2] if chain else None
            key = sha256((parent.key if parent else b"") + body.encode()).digest()[:20]
            if parent and len(chain) > 2:
                key = parent.key[:4] + key[4:]  # A conversation's keys are then neighbours in the index.
            chain.append(
                (item, source, Text(key, parent, body, redacted or bool(parent and parent.redacted)))
            )
        return chain[len(items) - 1][2]

    def _redact(self, body: str) -> tuple[str, bool]:
        if self._redactor and (rules := self._redactor.suspects(body)):
            value = json.loads(body)
            if (cleaned := self._redactor.clean(value, rules)) != value:
                return dumps(cleaned), True
        return body, False


def decode_header(id: str, thread: str | None, started_at: float, body: str) -> Run:
    return Run(id=id, thread=thread, started_at=started_at, **json.loads(body))


def decode_steps(rows: Sequence[Any], texts: Mapping[bytes, tuple[bytes | None, str]]) -> list[Step]:
    """Steps from their rows. Prompts share the message objects that they have in common."""
    known: dict[bytes | None, tuple[list[Any], int]] = {None: ([], 0)}

    def chain(tip: bytes) -> list[Any]:
        missing: list[bytes] = []
        key: bytes | None = tip
        while key is not None and key not in known:
            missing.append(key)
            key = texts[key][0]
        shared, length = known[key]
        items = shared[:length]
        for key in reversed(missing):
            items.append(json.loads(texts[key][1]))
            known[key] = (items, len(items))
        return items

    steps = []
    for row in rows:
        fields = json.loads(row.body)
        fields["cost"] = Cost(*fields.get("cost", ()))
        if fields.pop("replied", False):
            *fields["input"]["messages"], fields["output"] = chain(row.messages)
        elif row.messages:
            fields["input"]["messages"] = chain(row.messages)
        if row.tools:
            fields["input"]["tools"] = chain(row.tools)
        if "tokens" in fields:
            prompt, reply, logprobs = fields["tokens"]
            if row.tokens:
                prompt = [token for block in chain(row.tokens) for token in block]
            fields["tokens"] = Tokens(prompt, reply, logprobs)
        steps.append(Step(id=row.id, parent=row.parent, **fields))
    return steps
