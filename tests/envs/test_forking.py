import itertools

import pytest

from agentmw import AgentmwError
from agentmw.envs import Action, Copyable, Outcome, Replayable, ReplayDiverged, ToolEnvironment, read_only


class Stack(Copyable):
    def __init__(self, noise=str):
        self.items, self.noise, self.closed = [], noise, False

    def step(self, action):
        self.items.append(action.tool)
        return Outcome("".join(self.items) + str(self.noise()))

    def close(self):
        self.closed = True


@pytest.mark.parametrize("make", [Stack, lambda: Replayable(Stack)], ids=["copy", "replay"])
async def test_a_fork_continues_alone(make):
    env = make()
    await env.astep(Action("a"))
    fork = env.fork()
    assert fork.step(Action("b")).observation == "ab"
    assert fork.fork().step(Action("c")).observation == "abc"
    assert env.step(Action("d")).observation == "ad"


def test_a_replay_that_differs_is_refused_and_closed():
    clock, made = itertools.count(), []
    env = Replayable(lambda: made.append(Stack(clock.__next__)) or made[-1])
    env.step(Action("a"))
    with pytest.raises(ReplayDiverged, match=r"action 1.*a0.*a1"):
        env.fork()
    assert [stack.closed for stack in made] == [False, True]


def test_live_side_effects_are_never_replayed():
    paid = []

    def pay() -> str:
        """Pay."""
        paid.append(1)
        return "paid"

    one = Stack()
    for factory in (lambda: ToolEnvironment([pay]), lambda: one):
        env = Replayable(factory)
        env.step(Action("pay"))
        with pytest.raises(AgentmwError, match="disposable"):
            env.fork()
    assert (paid, one.items, one.closed) == ([1], ["pay"], False)
    assert Replayable(lambda: ToolEnvironment([read_only(pay)])).fork().forking == "replay"
