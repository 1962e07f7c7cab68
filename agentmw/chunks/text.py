"""Commands from a plain-text reply, for models that cannot write a tool call."""

import re

# One wording for every method, so that a policy trained on one's runs meets the same prompt in another.
GAME_PROMPT = "Play the game. Reply only with commands. They run in order."
NUDGE = "Reply with a command."

_LABEL = re.compile(r"^\W*(?:action|command|move)s?\s*\d*\W*:\W*?(?=[\w\[]|$)", re.IGNORECASE)
_BULLET = re.compile(r"^(?:[-*>]+|\d+[.)])\s+")
_BRACKETED = re.compile(r"\[[^\[\]\n]+\]")


def commands_in(text: str) -> list[str]:
    """One command a line, or one for each pair of square brackets.

    Where lines are labelled, as in "Action: open fridge", the others are taken for reasoning.
    """
    lines = [line.strip() for line in text.splitlines() if not line.lstrip().startswith("```")]
    lines = [_LABEL.sub("", line) for line in lines if _LABEL.match(line) and _LABEL.sub("", line)] or [
        _LABEL.sub("", line) for line in lines
    ]
    if bracketed := _BRACKETED.findall("\n".join(lines)):
        return bracketed
    commands = (_BULLET.sub("", line).strip(" `*\"'.") for line in lines)
    return [command for command in commands if command]
