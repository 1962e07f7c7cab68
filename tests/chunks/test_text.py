import pytest

from agentmw.chunks.text import commands_in


@pytest.mark.parametrize(
    ("text", "commands"),
    [
        ("open fridge", ["open fridge"]),
        ("1. open fridge.\n2) `take apple`\n\n- eat meal", ["open fridge", "take apple", "eat meal"]),
        ("Thought: food is kept cold [citation].\nAction: open fridge", ["open fridge"]),
        ("**Action 1:** [0 1]\n**Action 2:** [2 2]", ["[0 1]", "[2 2]"]),
        ("Commands:\n```\nmove north\n```", ["move north"]),
        ("I will go [down], then [right].", ["[down]", "[right]"]),
        ("take 4 grapes\n0 1\nA-", ["take 4 grapes", "0 1", "A-"]),
        (" \n...\n", []),
    ],
)
def test_commands_are_found(text, commands):
    assert commands_in(text) == commands
