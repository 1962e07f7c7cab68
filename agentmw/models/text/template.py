"""The one way that messages and tools become tokens, for recording, training and serving."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from jinja2 import TemplateError

from agentmw.errors import AgentmwError
from agentmw.messages import Message, ToolSchema, reply_text, text_of
from agentmw.models.text import amend
from agentmw.models.text.form import ReplyForm
from agentmw.models.text.survey import CALLS

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_SEAM = "\U0010fffd"
"""A private-use character that marks where text is tokenised in two pieces."""


class Template:
    """A tokenizer's chat template, with the changes that `amend` makes in the tokenizer.

    `thinking` is whether the model reasons before it replies. By default it does only if it was trained to.
    """

    def __init__(self, tokenizer: "PreTrainedTokenizerBase", thinking: bool | None = None) -> None:
        if not tokenizer.chat_template:
            raise AgentmwError(
                f"{tokenizer.name_or_path!r} has no chat template. Use a chat or instruct model, "
                "or save a chat_template.jinja beside its tokenizer."
            )
        amend.amend(tokenizer, thinking)
        self.tokenizer = tokenizer
        specials = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        self._special_start = re.compile(
            "|".join(f"{re.escape(text[0])}(?={re.escape(text[1:])})" for text in specials) or "(?!)"
        )
        self.form = form = ReplyForm.of(tokenizer)
        self.syntax = form.syntax
        self.end = self._control_token(form.after_text, int(tokenizer.eos_token_id or 0))
        """The token after a reply, which need not be the tokenizer's EOS."""
        self.call_end = self._control_token(form.after_calls, self.end)
        """The token after a reply with calls."""
        self.ends = frozenset({self.end, self.call_end})
        written = form.skip + self.syntax.write_calls(CALLS)
        self.markers = [text for text in specials if text in written]
        """The control tokens that calls are written with."""

    def prompt(self, messages: Sequence[Message], tools: Sequence[ToolSchema] = ()) -> list[int]:
        """The tokens that precede the assistant's next reply."""
        return self.encode(self.prompt_text(messages, tools))

    def prompt_text(self, messages: Sequence[Message], tools: Sequence[ToolSchema] = ()) -> str:
        """The prompt before it is tokenised, which only `encode` may do."""
        if not messages:
            raise AgentmwError("There are no messages to reply to. Pass at least one.")
        turns = [self.form.shown({**message, "content": _only_text(message)}) for message in messages]
        try:
            return self._render(self._defuse(turns), self._defuse(tools))
        except TemplateError as error:
            raise AgentmwError(f"The model's chat template refuses these messages: {error}") from error

    def reply(self, message: Message) -> list[int]:
        """The tokens that the model would generate for this reply, with the one that ends its turn."""
        try:
            text = self.form.write(self._defuse(message))
        except TypeError as error:
            raise AgentmwError(f"A tool call's arguments must be plain JSON. {error}.") from error
        return [*self.encode(text), self.call_end if message.get("tool_calls") else self.end]

    def read(self, text: str, tools: Sequence[ToolSchema] = ()) -> Message:
        """The reply that the model generated as `text`, with its calls."""
        return self.syntax.read(text, self.form.opened, tools)

    def opening(self, tool: str | None) -> list[int]:
        """The tokens that begin a call to the named tool, or to any."""
        return self.encode(self.form.skip + self.syntax.opening(tool))

    def calls_text(self, text: str) -> list[int]:
        """The tokens of a part of a call, in which only `markers` are control tokens."""
        text = self._defuse(text)
        for marker in self.markers:
            text = text.replace(self._defuse(marker), marker)
        return self.encode(text)

    def text(self, text: str) -> list[int]:
        """The tokens of plain text, in which nothing is a control token."""
        return self.encode(self._defuse(text))

    def encode(self, text: str) -> list[int]:
        """The tokens of rendered text, in which a control token's name stands for it."""
        pieces = text.encode(errors="replace").decode().split(_SEAM)  # tokenizers refuse a lone surrogate
        return [
            t
            for piece in pieces
            for t in self.tokenizer.encode(piece, add_special_tokens=False, verbose=False)
        ]

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))

    def _render(self, messages: Any, tools: Any = (), *, to_reply: bool = True) -> str:
        return str(
            self.tokenizer.apply_chat_template(
                messages, tools=list(tools) or None, add_generation_prompt=to_reply, tokenize=False
            )
        )

    def _defuse(self, value: Any) -> Any:
        """Cut the names of control tokens in two, so that a user's or a tool's text cannot end a turn."""
        if isinstance(value, str):
            return self._special_start.sub(lambda start: start[0] + _SEAM, value)
        if isinstance(value, dict):
            return {self._defuse(key): self._defuse(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._defuse(item) for item in value]
        return value

    def _control_token(self, text: str, otherwise: int) -> int:
        """The one with which `text` begins."""
        tokens = self.encode(text.lstrip())
        return tokens[0] if tokens and tokens[0] in self.tokenizer.added_tokens_decoder else otherwise


def _only_text(message: Message) -> str:
    content = message["content"]
    for block in content if isinstance(content, list) else ():
        if isinstance(block, dict) and str(block.get("type")).endswith(
            ("image", "image_url", "audio", "video", "file")
        ):
            raise AgentmwError(f"A message holds a {block['type']!r} block, but this model reads only text.")
    return reply_text(content) if message["role"] == "assistant" else text_of(content)
