"""Whether a prompt is like those in the logs.

A calibrated threshold holds only for tasks like the logged ones, and a small model is often sure of itself on
others. Words that the logs never showed are a cheap sign of those.
"""

import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from agentmw.messages import Message, text_of

COMMON = 2
"""A word is known if this many tasks have it. One task's names and values say nothing about the next."""
QUANTILE = 0.95

_WORD = re.compile(r"\b[^\W\d]+\b")
"""Anything with a digit is an id or an amount, which is new every time."""


def words_of(messages: Iterable[Message]) -> set[int]:
    """What the model was told, as checksums, so that a gate's file holds no text of the logs."""
    told = " ".join(text_of(message["content"]) for message in messages if message["role"] != "assistant")
    return {zlib.crc32(word.encode()) for word in set(_WORD.findall(told.lower()))}


def novelty(words: set[int], known: Collection[int]) -> float:
    return sum(word not in known for word in words) / len(words) if words else 0.0


def fit(
    by_task: Mapping[str, set[int]], prompts: Mapping[str, Sequence[set[int]]]
) -> tuple[frozenset[int], float]:
    """The known words, and the novelty that 95% of the held-out `prompts` stay within."""
    tasks = Counter(word for words in by_task.values() for word in words)
    # A held-out prompt's own task must not vouch for its words.
    by_others = {word for word, count in tasks.items() if count > COMMON}
    seen = sorted(novelty(words, by_others) for own in prompts.values() for words in own)
    known = frozenset(word for word, count in tasks.items() if count >= COMMON)
    return known, seen[int(QUANTILE * (len(seen) - 1))]
