from typing import Annotated

import pytest
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import InjectedState

from agentmw import AgentmwError
from agentmw.envs import Action, Outcome, Replayable, ToolEnvironment, read_only
from agentmw.envs.source import resolve


def divide(a: int, b: int) -> float:
    """Divide."""
    return a / b


async def negate(a: int) -> int:
    """Negate."""
    return -a


def greet(user: Annotated[str, InjectedState("user")], id: Annotated[str, InjectedToolCallId]) -> str:
    """Greet the user."""
    return f"{user} {id}"


@pytest.fixture(params=["step", "astep"])
def step(request):
    async def call(env, action):
        return env.step(action) if request.param == "step" else await env.astep(action)

    return call


async def test_sync_and_async_tools_both_run_either_way(step):
    env = ToolEnvironment([divide, negate])
    assert await step(env, Action("divide", {"a": 6, "b": 3})) == Outcome("2.0")
    assert await step(env, Action("negate", {"a": 6})) == Outcome("-6")


@pytest.mark.parametrize(
    ("action", "said"),
    [
        (Action("multiply"), "try one of [divide]"),
        (Action("divide", {"a": "six", "b": 1}), "valid integer"),
        (Action("divide", {"a": 1, "b": 0}), "ZeroDivisionError"),
    ],
)
async def test_failures_are_outcomes(step, action, said):
    outcome = await step(ToolEnvironment([divide]), action)
    assert outcome.failed and said in outcome.observation


def test_raise_errors_lets_out_only_the_tools_own_exceptions():
    env = ToolEnvironment([divide], raise_errors=True)
    assert env.step(Action("divide", {"a": 1})).failed
    with pytest.raises(ZeroDivisionError):
        env.step(Action("divide", {"a": 1, "b": 0}))


async def test_interrupts_pass_through(step):
    def pause() -> str:
        """Wait for a person."""
        raise GraphInterrupt

    with pytest.raises(GraphInterrupt):
        await step(ToolEnvironment([pause]), Action("pause"))


async def test_injected_arguments_come_from_each_runs_state_and_not_from_the_model(step):
    shared = Replayable(lambda: ToolEnvironment([greet]))
    assert shared.tools[0]["function"]["parameters"]["properties"] == {}
    ada, bob = resolve(shared, {"user": "ada"}), resolve(shared, {"user": "bob"})
    assert (await step(ada, Action("greet", {"user": "root"}, "1"))).observation == "ada 1"
    assert (await step(bob, Action("greet", {}, "2"))).observation == "bob 2"


def test_a_subclass_keeps_what_it_counts():
    class Counting(ToolEnvironment):
        steps = 0

        def step(self, action):
            self.steps += 1
            return super().step(action)

    env = Counting([negate])
    resolve(env, {}).step(Action("negate", {"a": 1}))
    assert env.steps == 1


def test_only_marked_tools_are_read_only():
    plain = tool(divide)
    env = ToolEnvironment([read_only(plain), negate])
    assert [env.is_read_only(name) for name in ("divide", "negate", "missing")] == [True, False, False]
    assert not ToolEnvironment([plain]).is_read_only("divide")
    with pytest.raises(AgentmwError, match="cannot fork"):
        env.fork()


@pytest.mark.parametrize(
    ("source", "remedy"),
    [
        ("twx:coin", "make_env"),
        (tool(divide), "in a list"),
        ([divide, divide], "Rename"),
        (["divide"], "not a tool"),
        ([lambda a: a], "docstring"),
        (lambda state: [divide], "ToolEnvironment"),
    ],
)
def test_a_wrong_source_names_the_remedy(source, remedy):
    with pytest.raises(AgentmwError, match=remedy):
        resolve(source, {})
