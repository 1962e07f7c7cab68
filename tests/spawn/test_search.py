import json
import threading

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from agentmw import JevSpawn
from agentmw.envs import Action, Outcome
from agentmw.models import Scores, ScriptedModel
from agentmw.runs.record import Cost
from tests.spawn.parts import THREAD, Lock, label, liking, results, says, summary


@pytest.fixture
def play(host):
    def play(node):
        streamed = list(host(node).stream({"messages": []}, stream_mode=["custom", "values"]))
        events = [item for mode, item in streamed if mode == "custom"]
        return streamed[-1][1], lambda kind: [e for e in events if e["type"] == f"jevspawn.{kind}"]

    return play


class Typed(Lock):
    """Lists no legal actions, so that the model has to declare them."""

    tools = (
        {
            "type": "function",
            "function": {
                "name": "press",
                "parameters": {"properties": {"command": {"type": "string"}}, "required": ["command"]},
            },
        },
    )

    def legal_actions(self):
        return None

    def step(self, action):
        key = action.args["command"]
        return super().step(Action("press", {"key": key})) if key in "abcd" else Outcome("No.", failed=True)


def acting(*replies):
    """A model that never prefers to reply or to submit."""
    return ScriptedModel(
        weigh=lambda _, reply: 100.0 if "tool_calls" in reply else 1.0, replies=says(*replies)
    )


@pytest.mark.parametrize("control", ["evidence", "model"])
def test_the_frontier_grows_to_eleven_and_36_rounds_take_144_steps(play, control):
    state, events = play(JevSpawn(ScriptedModel(), Lock("never"), control=control))
    assert [len(event["frontier"]) for event in events("select")] == [1, 4, 7, 10, *[11] * 32]
    assert summary(state) == {"stop": "rounds", "rounds": 36, "steps": 144}


def test_discarding_a_failed_terminal_costs_a_round_and_no_step(play):
    questions = []

    def weigh(messages, candidate):
        questions.append(messages[-1]["content"])
        return {"discard": 9.0 if 'last press({"key": "a"})\ntyped a\n' in questions[-1] else 0.1}.get(
            label(candidate), 1.0
        )

    lock = Lock("bb", keys="ab", traps=["a"])
    state, events = play(JevSpawn(ScriptedModel(weigh=weigh), lock, control="model", max_rounds=3))
    assert [(e["branch"], e["operation"]) for e in events("select")] == [
        (0, "expand"),
        (1, "discard"),
        (2, "expand"),
    ]
    assert lock.log[:2] in (["a", "b"], ["b", "a"])
    assert (results(state), summary(state)["steps"]) == (["typed b", "typed bb"], 4)
    assert 'e1 after e0: press({"key": "a"})\ntyped a' in questions[-1]


def test_after_a_rejected_revision_children_keep_the_old_forms_and_must_revise(play):
    offered = []

    def weigh(messages, candidate):
        if label(candidate) in ("expand", "revise", "submit"):
            offered.append(label(candidate))
        return 9.0 if label(candidate) == "revise" else 1.0

    model = ScriptedModel(weigh=weigh, replies=says("a\nb", "{oops}", "c\nd"))
    _, events = play(JevSpawn(model, Typed("never"), control="model", retain=1, max_rounds=3, answer=False))
    assert [event["args"]["command"] for event in events("branch")] == [*"ab", *"ab", *"cd"]
    assert offered == ["expand", "revise", "submit"]
    assert "{oops} has no domain" in model.prompts[2][-1].content


def test_the_search_recovers_through_a_parents_untried_actions(play):
    state, events = play(JevSpawn(liking({"press a": 999}), Lock("d", traps=["a", "b", "c"]), width=2))
    assert results(state) == ["typed d"]
    assert [event["round"] for event in events("branch")] == [1, 2, 2, 3]


def test_a_model_that_walks_in_circles_is_led_out(play):
    class Hall(Lock):
        task = "You are in a long hall, with nothing in it but doors."

        def step(self, action):
            return Outcome(self.task) if action.args["key"] == "a" else super().step(action)

    state, _ = play(JevSpawn(liking({"press a": 20}), Hall("bb", keys="ab"), max_rounds=2))
    assert results(state) == ["typed b", "typed bb"]


def test_repeated_states_are_merged(play):
    class Bag(Lock):
        def state_key(self):
            return "".join(sorted(set(self.typed)))

        def step(self, action):
            super().step(action)
            return Outcome(self.state_key())

    state, events = play(JevSpawn(ScriptedModel(), Bag(keys="ab")))
    assert [e["observation"] for e in events("branch") if not e["merged"]] == ["a", "b", "ab"]
    assert summary(state)["stop"] == "exhausted"


class Scored(Lock):
    def step(self, action):
        return Outcome(super().step(action).observation, score=self.typed.count("c"))


class Metered(ScriptedModel):
    def score(self, *args, **kwargs):
        return Scores(super().score(*args, **kwargs), cost=Cost(0.0, 100, 0, 90))


@pytest.mark.parametrize(
    ("budget", "typed"),
    [({"rounds": 3}, "ccc"), ({"steps": 7}, "cc"), ({"tokens": 15}, "cc"), ({"seconds": 1e-9}, "")],
)
def test_a_spent_budget_gives_the_best_branch_so_far(play, budget, typed):
    ((name, limit),) = budget.items()
    lock = Scored()
    _, events = play(JevSpawn(Metered(), lock, **{f"max_{name}": limit}))
    (end,) = events("end")
    assert (end["stop"], lock.typed) == (name, typed)
    assert end["steps"] <= budget.get("steps", 12)


def test_children_run_side_by_side_and_an_exception_ends_only_its_own(host, call):
    together = threading.Barrier(4, timeout=20)

    class Brittle(Lock):
        def step(self, action):
            if self is not lock:
                together.wait()
            if action.args["key"] == "a":
                raise RuntimeError("jammed")
            return super().step(action)

    lock = Brittle("c")
    assert results(call(host(JevSpawn(ScriptedModel(), lock)), {"messages": []})) == ["typed c"]


def test_every_fork_is_closed_and_the_given_environment_is_not(play):
    alive, most = set(), []

    class Counted(Lock):
        def fork(self):
            alive.add(fork := super().fork())
            most.append(len(alive))
            return fork

        def close(self):
            alive.remove(self)

    play(JevSpawn(ScriptedModel(), Counted("never")))
    assert (alive, max(most)) == (set(), 15)


def test_where_the_world_differs_from_its_fork_the_search_goes_on_from_the_world(play):
    class Slippery(Lock):
        def step(self, action):
            if self is lock and not self.typed:
                self.typed, self.code = "x", "xc"
                return Outcome("slipped")
            return super().step(action)

    lock = Slippery()
    state, _ = play(JevSpawn(ScriptedModel(), lock))
    assert (results(state), summary(state)["stop"]) == (["slipped", "typed xc"], "won")


def test_compiler_errors_and_refusals_go_back_for_revision(play):
    model = acting("{key:enum(}", "x\ny", '{key:enum("a", "b")}')
    state, _ = play(JevSpawn(model, Typed(), answer=False))
    assert results(state) == ["typed b", "typed ba"]
    assert "line 1, column 11: expected a value" in model.prompts[1][-1].content
    assert 'press({"command": "x"}): No.' in model.prompts[2][-1].content


def test_without_a_valid_declaration_it_falls_back_at_no_cost_in_rounds(play):
    state, _ = play(JevSpawn(acting("{", "{", "{"), Lock("b"), declare=True, max_rounds=1))
    assert results(state) == ["typed b"]
    state, _ = play(JevSpawn(acting("{", "{", "{", "b"), Typed("b"), answer=False, max_rounds=1))
    assert results(state) == ["typed b"]


def test_a_declaration_is_reused_only_where_the_task_has_its_words(host):
    model = acting("a\nb", "c\nd")
    graph = host(JevSpawn(model, lambda state: Typed(state["messages"][0].content[-1]), answer=False))
    for task, written in [("Keys a, b. Press a", 1), ("Now a or b? b", 1), ("Keys c, d. Press d", 2)]:
        assert results(graph.invoke({"messages": [task]})) == [f"typed {task[-1]}"]
        assert len(model.prompts) == written


def test_the_answer_is_built_to_a_schema(host, call):
    properties = {
        "opened": {"enum": ["no", "yes"]},
        "keys": {"type": "array", "items": {"type": "string"}},
        "tries": {"type": "integer"},
        "note": {"type": "string"},
    }
    answer = {"type": "object", "properties": properties, "required": ["opened", "keys", "tries"]}
    node = JevSpawn(liking({'"yes"': 9}, replies=says("2")), Lock(), answer=answer)
    state = call(host(node, InMemorySaver()), {"messages": []}, THREAD)
    assert json.loads(state["messages"][-1].content) == {"opened": "yes", "keys": ["b", "a"], "tries": 2}


def test_an_answer_that_does_not_fit_loses_no_action(play):
    state, _ = play(JevSpawn(ScriptedModel(replies=says("?", "?")), Lock(), answer={"type": "integer"}))
    assert results(state) == ["typed b", "typed ba"]
    assert "no valid value" in summary(state)["error"]
