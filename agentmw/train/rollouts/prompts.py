"""A template that remembers. Rollouts repeat each other's prompts, and each prompt repeats the one before."""

from collections.abc import Sequence
from functools import lru_cache

from agentmw.messages import Message, ToolSchema
from agentmw.models.template import Template

PROMPTS = 1024
STRETCHES = 8192


class Prompts(Template):
    """Gives the very tokens that the template gives."""

    def __init__(self, template: Template) -> None:
        vars(self).update(vars(template))
        self._prompts: dict[str, list[int]] = {}
        self._stretch = lru_cache(STRETCHES)(template._encode)
        # A tokenizer cuts text at its control tokens before anything else, unless they reach to their left.
        end = template.tokenizer.added_tokens_decoder.get(template.end)
        self._end = end.content if end and not (end.lstrip or end.single_word or end.normalized) else None

    def prompt(self, messages: Sequence[Message], tools: Sequence[ToolSchema] = ()) -> list[int]:
        key = repr((messages, tools))
        if (prompt := self._prompts.get(key)) is None:
            if len(self._prompts) >= PROMPTS:
                self._prompts.clear()
            prompt = self._prompts[key] = super().prompt(messages, tools)
        return list(prompt)

    def _encode(self, text: str) -> list[int]:
        first, *others = text.split(self._end) if self._end else [text]
        tokens = list(self._stretch(first))
        for stretch in others:
            tokens += self._stretch(f"{self._end}{stretch}")
        return tokens
