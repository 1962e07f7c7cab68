"""A faster template. Rollouts repeat each other's prompts, and each prompt repeats the one before."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

from agentmw.messages import Message, ToolSchema
from agentmw.models.text.template import Template

PROMPTS = 1024
STRETCHES = 8192


class Prompts(Template):
    """Gives the very tokens that the template gives."""

    def __init__(self, template: Template) -> None:
        from transformers.utils import chat_template_utils

        vars(self).update(vars(template))
        self._template = template
        self._prompts: dict[str, list[int]] = {}
        self._stretch = lru_cache(STRETCHES)(template.encode)
        # A tokenizer cuts text at its control tokens before anything else, unless they reach to their left.
        added = template.tokenizer.added_tokens_decoder
        cuts = [
            t.content for t in added.values() if t.special and not (t.lstrip or t.single_word or t.normalized)
        ]
        self._cut = re.compile("|".join(map(re.escape, sorted(cuts, key=len, reverse=True))) or "(?!)")
        self._searchable = all(
            token.content in repr(token.content + "'\"") for token in added.values() if token.special
        )
        self._controls = template.tokenizer.special_tokens_map
        self._compile = getattr(chat_template_utils, "_compile_jinja_template", None)
        self._rendered = 0

    def prompt(self, messages: Sequence[Message], tools: Sequence[ToolSchema] = ()) -> list[int]:
        key = repr((messages, tools))
        if (prompt := self._prompts.get(key)) is None:
            if len(self._prompts) >= PROMPTS:
                self._prompts.clear()
            prompt = self._prompts[key] = super().prompt(messages, tools)
        return list(prompt)

    def _defuse(self, value: Any) -> Any:
        """One search is quicker than a walk, and nearly always finds nothing."""
        if self._searchable and not self._special_start.search(repr(value)):
            return value
        return self._template._defuse(value)

    def _render(self, messages: Any, tools: Any = (), *, to_reply: bool = True) -> str:
        """`apply_chat_template` spends most of its time copying messages, which here are plain already.

        It still checks the 1st, 2nd, 4th, 8th... prompt, and takes over for good if it disagrees.
        """
        if not self._compile:
            return super()._render(messages, tools, to_reply=to_reply)
        tools = list(tools) or None
        text: str = self._compile(self.tokenizer.get_chat_template(tools=tools)).render(
            messages=messages, tools=tools, documents=None, add_generation_prompt=to_reply, **self._controls
        )
        self._rendered += 1
        if self._rendered.bit_count() == 1:
            theirs = super()._render(messages, tools or (), to_reply=to_reply)
            text, self._compile = theirs, self._compile if theirs == text else None
        return text

    def encode(self, text: str) -> list[int]:
        tokens: list[int] = []
        for start, stop in pairwise([0, *(match.start() for match in self._cut.finditer(text)), len(text)]):
            tokens += self._stretch(text[start:stop])
        return tokens
