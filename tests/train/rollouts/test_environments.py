import functools
import gc
import itertools
import math
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentmw import AgentmwError
from agentmw.chunks import idempotency_key
from agentmw.envs import Action, Copyable, Outcome, Replayable, ToolEnvironment, read_only
from agentmw.envs.games.text import command
from agentmw.envs.protocol import Acted
from agentmw.envs.wrapper import Wrapper
from agentmw.evaluate import play
from agentmw.logs.turns import turns
from agentmw.messages import plain_messages, tool_call
from agentmw.models import ScriptedModel
from agentmw.models.replies import ai_message
from agentmw.runs import Store
from agentmw.train.rollouts.local import LocalSampler
from agentmw.train.rollouts.record import Cut, Swap
from agentmw.train.rollouts.recording import RecordedRollouts
from agentmw.train.rollouts.sources import load_source, open_rollouts
from tests.train.rollouts.parts import Counter, Script, calls, gap, learner_for, nudge, replies


class Plain(Copyable):
    """Counter as tools that are not a game."""

    tools = Counter.tools

    def __init__(self, seed):
        self.game = Counter(seed)
        self.task = self.game.task

    def step(self, action):
        return self.game.step(action)


def scripted(template, *script, env=Counter, **options):
    return open_rollouts(env, Script(template, *script), template, **options)


chunks = st.lists(st.sampled_from(["a", "b <|end|> <|im_end|>", "oops"]), min_size=1, max_size=3)
written = st.one_of(
    st.tuples(st.sampled_from(["calls", "thought", "broken", "text"]), chunks), st.just(("text", []))
)


@settings(max_examples=25)
@given(
    script=st.lists(written, min_size=4, max_size=4),
    env=st.sampled_from([Counter, Counter, Plain, lambda seed: Replayable(lambda: Counter(seed))]),
    fallback=st.booleans(),
)
def test_an_episode_sees_and_does_what_play_would(tagged, listed, script, env, fallback):
    template = listed if fallback else tagged
    texts = [
        {
            "calls": calls(template, *commands),
            "thought": calls(template, *commands, text="Hmm é"),
            "broken": calls(template, *commands) + template.syntax.opening("act") + "(x",
            "text": "\n".join(commands),
        }[kind]
        for kind, commands in script
    ]
    (rollout,) = scripted(template, *texts, env=env, max_rounds=4, max_actions=2).sample([7], key=0)

    class Deployed(ScriptedModel):
        def bind_tools(self, tools, tool_choice=None):
            openings.append(template.opening("act") if tool_choice else [])
            return self

    def reply(messages):
        return ai_message(template.syntax.read(template.decode(openings[-1]) + texts[len(openings) - 1]))

    openings, model = [], Deployed(replies=reply)
    (episode,) = play(
        env, model, method="chunk", seeds=[7], name="x", max_rounds=4, max_actions=2, menu=False
    )
    shown = [template.prompt(plain_messages(messages), Counter.tools) for messages in model.prompts]
    assert [turn.prompt for turn in rollout.turns] == [a + b for a, b in zip(shown, openings, strict=True)]
    actions = sum(len(turn.acted) for turn in rollout.turns)
    assert (rollout.reward, rollout.score, actions) == (episode.reward, episode.score, episode.actions)


@pytest.mark.parametrize("architecture", ["mistral", "lfm2"])
def test_log_probabilities_hold_across_results_branches_and_updates(tagged, architecture):
    learner = learner_for(tagged, architecture)
    source = open_rollouts(Counter, LocalSampler(learner), tagged, max_rounds=2, max_tokens=4, system="")
    rollouts = source.sample([0, 0, 1], key=0, temperature=0.9)
    branches = source.branch([Cut(rollouts[0], 0, 2), Cut(rollouts[2], 1, 0)], key=1, temperature=0.9)
    assert gap(learner, rollouts + branches, 0.9) < 1e-4
    assert replies(rollouts)[0] != replies(rollouts)[1]
    assert replies(source.sample([0], key=0, temperature=0.9)) == replies(rollouts[:1])

    nudge(learner, rollouts)
    assert gap(learner, rollouts, 0.9) > 0.01
    assert gap(learner, source.sample([0], key=0)) < 1e-4


def test_a_branch_reuses_the_cache_until_the_weights_change(tagged):
    learner = learner_for(tagged)
    sampler = LocalSampler(learner)
    source = open_rollouts(Counter, sampler, tagged, max_rounds=2, max_tokens=4)
    (rollout,) = source.sample([0], key=0)
    cut, computed = Cut(rollout, 1, 3), sampler.engine.cache.computed
    source.branch([cut], key=1)
    assert sampler.engine.cache.computed == computed
    nudge(learner, [rollout])
    source.branch([cut], key=1)
    assert sampler.engine.cache.computed == computed + len(rollout.turns[1].prompt) + 3


@pytest.mark.parametrize("forks", [True, False])
def test_a_branch_inside_a_call_goes_on_from_the_state_before_it(template, forks):
    second = calls(template, "b north", "c")
    tokens = template.text(second)
    at = next(n for n in range(len(tokens)) if template.decode(tokens[:n]).endswith('"b'))
    rest = calls(template, "b south")[len(template.decode(tokens[:at])) :]
    script = calls(template, "a"), second, rest, calls(template, "oops"), rest, calls(template, "z")

    class Lettered(Counter):
        def _play(self, text):
            return replace(super()._play(text), score=len("".join(self.log)) / 10)

    source = scripted(template, *script, env=Lettered, max_rounds=3, forks=forks, reward="score")
    (parent,) = source.sample([0], key=0)
    (lost,), (won,) = (source.branch([Cut(parent, 1, at)], key=key) for key in (1, 2))

    assert (parent.reward, lost.reward, won.reward) == (0.9, 0.8, 0.9)
    assert (parent.ending, lost.ending, won.ending) == ("done", "rounds", "done")
    assert won.parent is parent and won.turns[0] is parent.turns[0]
    assert won.turns[1].reply[:at] == tokens[:at] and len(won.turns[1].logprobs) == len(won.turns[1].reply)
    assert won.turns[1].acted == [Acted(command("b south"), "Now 1.", Outcome("Now 2.", score=0.8))]


def test_the_kept_tokens_count_against_the_length(tagged):
    source = scripted(tagged, "x" * 20, "y" * 20, max_rounds=1, max_tokens=6)
    (branch,) = source.branch([Cut(source.sample([0], key=0)[0], 0, 4)], key=1)
    assert tagged.decode(branch.turns[0].reply) == "xxxxyy"
    with pytest.raises(AgentmwError, match="no token 6"):
        Cut(branch, 0, 6)


@pytest.mark.parametrize("forks", [True, False])
def test_a_replay_that_differs_is_dropped_and_every_environment_is_closed(tagged, forks):
    clock, opened = itertools.count(), set()

    class Clocked(Counter):
        def __init__(self, seed):
            super().__init__(seed)
            opened.add(self)

        def _play(self, text):
            return Outcome(f"{next(clock)}")

        def fork(self):
            opened.add(fork := super().fork())
            return fork

        def close(self):
            opened.remove(self)

    source = scripted(tagged, *"abcde", env=Clocked, max_rounds=2, forks=forks)
    (rollout,) = source.sample([0], key=0)
    branches = source.branch([Cut(rollout, 0, 0), Cut(rollout, 1, 0)], key=1)
    assert [branch is not None for branch in branches] == [True, forks]
    del rollout, branches
    gc.collect(1)
    assert not opened


def test_a_rollout_that_outgrows_the_context_ends(tagged):
    def sample(context, env=Counter):
        sampler = Script(tagged, *["abcdef"] * 3)
        sampler.context = context
        return open_rollouts(env, sampler, tagged, system="").sample([0], key=0)[0]

    start = len(sample(None).turns[0].prompt)
    rollouts = [sample(start), sample(start + 10), sample(start + 3, Plain), sample(start + 7, Plain)]
    assert [(rollout.ending, len(rollout.turns)) for rollout in rollouts] == [
        ("context", 0),
        ("context", 1),
        ("context", 1),
        ("answer", 1),
    ]
    assert len(rollouts[2].turns[0].reply) == 3


def test_a_swap_may_fill_the_context(tagged):
    sampler = Script(tagged, "abcdef")
    (parent,) = open_rollouts(Plain, sampler, tagged).sample([0], key=0)
    sampler.context = len(parent.turns[0].prompt) + 3
    swap = Swap(*tagged.text("x"), -9.0)
    (branch,) = open_rollouts(Plain, sampler, tagged).branch([Cut(parent, 0, 2, swap)], key=1)
    assert (branch.ending, [turn.message["content"] for turn in branch.turns]) == ("context", ["abx"])


def test_rewards(tagged):
    def sample(reward, env=Counter):
        return scripted(tagged, "a", "oops", env=env, max_rounds=2, reward=reward).sample([0], key=0)[0]

    class Unscored(Counter):
        def _play(self, text):
            return Outcome("?", score=math.nan)

    assert [sample(kind).reward for kind in ("win", "score")] == [0, 1 / 3]
    with pytest.raises(AgentmwError, match="finite"):
        sample("score", Unscored)


def test_live_tools_are_refused_before_they_run(tagged):
    paid = []

    def pay() -> str:
        """Pay."""
        paid.append(1)
        return "paid"

    def disposable(seed):
        def pay_here() -> str:
            """Pay."""
            return "paid here"

        return ToolEnvironment([pay_here, read_only(pay)], task="Pay.")

    game = Counter(0)
    script = [
        tagged.syntax.write({"content": "", "tool_calls": [tool_call(name, {})]})
        for name in ("pay", "pay_here")
    ]
    for env in (lambda seed: ToolEnvironment([pay]), lambda seed: Wrapper(game)):
        with pytest.raises(AgentmwError, match="live side effects"):
            scripted(tagged, *script, env=env).sample([0], key=0)
    assert not paid
    (rollout,) = scripted(tagged, *script, "Done", env=disposable).sample([0], key=0)
    assert [a.outcome.observation for turn in rollout.turns for a in turn.acted] == ["paid", "paid here"]


def test_a_new_object_around_a_shared_one_is_refused(tagged):
    game, pool = Counter(0), itertools.cycle([Counter(0), Counter(0), Counter(0)])

    def act(command: str) -> str:
        """Act."""
        return game.step(Action("act", {"command": command})).observation

    def own_wrapper(seed):
        env = Plain(seed)
        env.game = game
        return env

    def decorated(seed):
        return ToolEnvironment([functools.wraps(act)(lambda command: act(command))])

    for env in (own_wrapper, decorated, lambda seed: next(pool)):
        with pytest.raises(AgentmwError, match="live side effects"):
            scripted(tagged, *[calls(tagged, "a")] * 3, env=env, max_rounds=1).sample([0, 1, 2], key=0)
    assert not game.log


def test_a_tool_gets_a_key_for_each_action(tagged):
    def shop(seed):
        def act(command: str) -> str:
            """Act."""
            return idempotency_key()

        return ToolEnvironment([act])

    (rollout,) = scripted(tagged, calls(tagged, "a", "a"), "Done", env=shop).sample([0], key=0)
    assert len({one.outcome.observation for one in rollout.turns[0].acted}) == 2


def test_a_wrapper_can_carry_a_chunk_on(listed):
    class Eager(Wrapper):
        added = 0

        def carry_on(self):
            self.added += 1
            return [[Acted(command("more"), "", self.step(command("more")))]] if self.added == 1 else []

    source = scripted(listed, calls(listed, "a"), "oops", "b", max_rounds=2)
    (rollout,) = source.sample([0], key=0, wrap=lambda i, env: Eager(env), note=lambda env: env.added)
    assert rollout.note == 2 and rollout.score == 2 / 3
    assert calls(listed, "a", "more") in listed.decode(rollout.turns[1].prompt)
    assert source.branch([Cut(rollout, 1, 0)], key=1)[0].won


def test_rollouts_are_runs(listed, tmp_path):
    source = scripted(listed, calls(listed, "a", "oops", "b"), "c", "d\ne", max_rounds=2)
    source = RecordedRollouts(source, tmp_path / "runs.db", "count", {})
    (rollout,) = source.sample([5], key=0)
    source.branch([Cut(rollout, 1, 0)], key=1)
    with Store(tmp_path / "runs.db") as store:
        (run,) = store.runs()
    first, second = turns(run)
    assert [(call.result, call.failed) for call in first.calls][:2] == [("Now 1.", False), ("No.", True)]
    assert (run.task, run.seed, second.previous) == ("count#5", 5, first)
    tried = [step for step in run.steps if not step.committed]
    assert (tried[0].parent, tried[0].offset, tried[-1].meta["reward"]) == (second.step.id, 0, 1)


def test_a_recorded_rollout_keeps_no_secret(listed, tmp_path):
    key = "sk-ant-api03-" + "aB3dE6gH9jK2" * 4
    source = scripted(listed, "a", max_rounds=1, system=f"Use {key}.")
    RecordedRollouts(source, tmp_path / "runs.db", "count", {}).sample([0], key=0)
    with Store(tmp_path / "runs.db") as store:
        (run,) = store.runs()
    asked = run.steps[0]
    assert key not in str(asked.input) and not (asked.tokens and asked.tokens.prompt)


def test_sources_by_name():
    assert load_source("tests.train.rollouts.parts:Counter") is Counter
    for name, words in [
        ("nowhere.at_all:make", "cannot be imported"),
        ("math:make", "has no"),
        ("math:pi", "float"),
    ]:
        with pytest.raises(AgentmwError, match=words):
            load_source(name)
    with pytest.raises(AgentmwError, match="There is no environment"):
        load_source("chess")(0)


def test_an_environment_cannot_change_the_history(tagged):
    class Meddling(Plain):
        def step(self, action):
            action.args.clear()
            return Outcome("ok")

    (rollout,) = scripted(tagged, calls(tagged, "a"), "Done", env=Meddling).sample([0], key=0)
    assert rollout.turns[0].acted[0].action == Action("act", {"command": "a"})


def test_naming_a_source_loads_no_torch():
    code = (
        "import sys, agentmw.train.rollouts.sources; assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
