from itertools import groupby

from hypothesis import given, settings
from hypothesis import strategies as st

from agentmw.train.rollouts.calls import token_calls
from agentmw.train.rollouts.sources import open_rollouts
from tests.train.rollouts.parts import Counter, Script, calls


def parts(template, *script):
    """The text of the last reply's reasoning and calls."""
    source = open_rollouts(Counter, Script(template, *script), template, max_rounds=len(script))
    turn = source.sample([0], key=0)[0].turns[-1]
    pairs = zip(token_calls(template, turn), turn.reply, strict=True)
    return [
        (j, template.decode([token for _, token in run])) for j, run in groupby(pairs, lambda pair: pair[0])
    ]


def test_listed_calls(listed):
    assert parts(listed, calls(listed, "act(", "é", text="I act(now)")) == [
        (None, "I act(now)\n"),
        (0, '[act(command="act("),'),
        (1, ' act(command="é")]<|im_end|>'),
    ]


def test_a_broken_call_and_a_forced_opening(listed):
    assert parts(listed, "", '(command="a"), act(comm') == [(0, '(command="a"),'), (1, " act(comm<|im_end|>")]


def test_commands_in_text(listed):
    assert parts(listed, "I will go up.\nAction: go up\nAction: look") == [
        (None, "I will go up.\nAction:"),
        (0, " go up\nAction:"),
        (1, " look<|im_end|>"),
    ]
    assert parts(listed, "") == [(None, "<|im_end|>")]


words = st.lists(st.sampled_from(["<tool_call>", "act(", '"', "]", ", ", "\n", "日", "x"]), max_size=3).map(
    "".join
)


@settings(max_examples=20)
@given(
    commands=st.lists(words, min_size=1, max_size=3),
    thought=st.sampled_from(["", "日本 act"]),
    fallback=st.booleans(),
)
def test_each_call_gets_its_own_text(tagged, listed, commands, thought, fallback):
    template = listed if fallback else tagged
    found = dict(parts(template, calls(template, *commands, text=thought)))
    assert found.pop(None, "").strip() == thought
    assert list(found) == list(range(len(commands)))
    for text, command in zip(found.values(), commands, strict=True):
        assert calls(template, command).strip("[]") in text
