from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from agentmw.envs import Action, Outcome
from agentmw.spawn.prompts import conversation, shared_history
from agentmw.spawn.tree import Branch

START = [{"role": "system", "content": "Rules."}, {"role": "user", "content": "The task."}]


def chain(observations):
    branch = Branch()
    for number, text in enumerate(observations, 1):
        branch = Branch(number, branch, Action("look", {}, str(number)), Outcome(text))
    return branch.path()


@given(st.lists(st.integers(0, 3000), min_size=1, max_size=30))
def test_a_cut_history_keeps_the_task_whole_events_and_the_latest(sizes):
    messages = conversation(START, chain("x" * size for size in sizes)[-1], 2000)
    calls, answers = messages[2::2], messages[3::2]
    assert messages[:2] == START
    assert [call["tool_calls"][0]["id"] for call in calls] == [answer["tool_call_id"] for answer in answers]
    assert answers[-1]["tool_call_id"] == str(len(sizes))
    assert sum(len(message["content"]) for message in messages) <= 2000


def test_most_prompts_extend_the_one_before():
    path = chain(f"{n:0100}" for n in range(100))
    prompts = [conversation(START, branch, 4000) for branch in path]
    assert 1 <= sum(new[: len(old)] != old for old, new in pairwise(prompts)) <= 8
    histories = [shared_history(path[:count], 4000) for count in range(100)]
    assert 1 <= sum(not new.startswith(old) for old, new in pairwise(histories)) <= 8


def test_repeated_leading_lines_become_a_reference():
    rules = "These are the long rules of the game.\nThey never change.\n"
    assert shared_history(chain([f"{rules}one", f"{rules}two"]), 4000).endswith("[first 2 lines of e1]\ntwo")
