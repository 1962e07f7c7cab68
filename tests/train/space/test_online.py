import json
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from typer.testing import CliRunner

from agentmw import AgentmwError, Recorder
from agentmw.chunks.skills import Library, WithSkills
from agentmw.cli.app import app
from agentmw.envs import Action
from agentmw.evaluate import play
from agentmw.middleware import ChunkMiddleware, SkillsMiddleware
from agentmw.models import ScriptedModel, weights
from agentmw.models.text.template import Template
from agentmw.train import Settings, SpaceSettings, train_space
from agentmw.train.engine import loop, trainable
from agentmw.train.rollouts.graphs import GraphRollouts
from agentmw.train.rollouts.record import SampledTurn
from agentmw.train.rollouts.rounds import calls_of
from agentmw.train.space.objective import credit
from benchmarks.scratch import make_model, texts_of
from tests.train.space.chores import TASKS, TOOLS, Chores, demonstration, examples_of

SMALL = SpaceSettings(
    steps=3, tasks=2, updates=2, rollouts=4, max_rounds=9, max_tokens=24, temperature=0.6, replays=2
)
FULL = Settings(full_weights=True, learning_rate=1e-4, checkpoint_every=1)


EASY = TASKS.index(("apple", "hot", "desk", "shelf"))


def easy(seed):
    return Chores(EASY)


@pytest.fixture(scope="module")
def novice(tmp_path_factory):
    """Has learned one task from the teacher's tidy wins."""
    folder, shown = (
        tmp_path_factory.mktemp("novice"),
        [demonstration(EASY + n * len(TASKS)) for n in range(500)],
    )
    shown = [
        said for said in shown if [m["role"] for m in said].count("tool") == 7 and "treated" in str(said)
    ]
    texts = [text for said in shown for text in texts_of(said)]
    blank = make_model(folder / "blank", texts, width=32, layers=2, heads=2, context=512)
    template = Template(weights.load_tokenizer(blank))
    settings = Settings(full_weights=True, batch_size=1, learning_rate=1e-2, checkpoint_every=1000)
    recipe = loop.Imitation([examples_of(said, template) for said in shown], settings)
    loop.train(
        trainable.load_base(blank, settings), template.tokenizer, recipe, settings, folder / "m", base=blank
    )
    return str(folder / "m")


def train(novice, out, **options):
    chosen = {"env": easy, "seeds": range(4), "hold_out": 0.25, "online": SMALL, "settings": FULL} | options
    result = train_space(chosen.pop("store", None), novice, out, **chosen)
    return result, [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]


def solution(env):
    steps = [("look", "shelf"), ("take", env.thing), ("open", "oven"), ("put", env.thing), ("start", "oven")]
    return [Action(tool, {"it": it}) for tool, it in [*steps, ("take", env.thing), ("deliver", env.table)]]


def test_skills_lengthen_chunks_and_a_resume_gives_the_same_weights(novice, tmp_path):
    result, steps = train(novice, tmp_path / "whole")
    assert result["rollouts"] == 3 * 2 * 4
    assert steps[-1]["skill_use"] > 0 == steps[0]["skill_use"]
    assert steps[-1]["skill_chunk"] > steps[0]["skill_chunk"]
    assert any(skill.uses for skill in Library.load(tmp_path / "whole").skills)

    def stop(done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(novice, tmp_path / "parts", progress=stop)
    assert train(novice, tmp_path / "parts")[0] == result


@pytest.mark.parametrize("variant", ["multi-action", "single-action"])
def test_the_baselines_take_no_skills(novice, tmp_path, variant):
    result, (step,) = train(novice, tmp_path / "out", online=replace(SMALL, variant=variant, steps=1))
    assert (result["method"], result["skills"], "skill_use" in step) == (variant, 0, False)
    assert step["chunk"] <= 1 or variant == "multi-action"


def test_bad_skill_code_is_reported_and_training_goes_on(novice, tmp_path, caplog):
    bodies = iter(["while True:\n        pass", "import os", "open('/etc/hostname')", "x = 'a' * 10**11"])
    writer = ScriptedModel(
        replies=lambda _: f"def go():\n    {next(bodies, 'pass')}\n    call('look', it='shelf')"
    )
    result, steps = train(
        novice, tmp_path / "out", skill_model=writer, online=replace(SMALL, steps=2, tasks=8)
    )
    assert (len(steps), result["skills_refused"]) == (2, 4)
    assert caplog.text.count("The skill") == 4


def test_logs_give_the_tasks_the_starting_policy_and_the_first_skills(novice, tmp_path):
    with Recorder(tmp_path / "runs.db") as recorder:
        for seed in range(4):
            calls = [{"name": a.tool, "args": a.args, "id": str(n)} for n, a in enumerate(solution(easy(0)))]
            teacher = ScriptedModel(replies=[AIMessage("", tool_calls=[call]) for call in calls])
            play(easy, teacher, method="react", seeds=[seed], name="easy", recorder=recorder)
    options = {"store": tmp_path / "runs.db", "seeds": None, "online": replace(SMALL, steps=1)}
    result, steps = train(novice, tmp_path / "out", **options)
    assert (result["tasks"], result["held_out_tasks"], result["start"]["runs"]) == (3, 1, 3)
    assert steps[-1]["skill_use"] > 0


def test_replays_teach_chunks_where_the_papers_step_does_not(novice, tmp_path):
    options = {"settings": replace(FULL, learning_rate=2e-3, schedule="constant", batch_size=1)}
    online = replace(SMALL, steps=1, updates=1, max_tokens=48, max_kl=1e-3)
    papers, _ = train(novice, tmp_path / "paper", online=replace(online, replays=0), **options)
    ours, _ = train(novice, tmp_path / "ours", online=replace(online, replays=60), **options)
    assert (papers["held_out_success"], ours["held_out_success"]) == (1, 1)
    assert papers["held_out_rounds"] >= 6 > 3 >= ours["held_out_rounds"]


def test_a_graph_that_takes_skills_gets_them(novice, tmp_path):
    @GraphRollouts
    def chores(model, seed, skills):
        env, outcomes = easy(seed), []

        def tool_of(name):
            def use(it: str) -> str:
                outcomes.append(env.step(Action(name, {"it": it})))
                return outcomes[-1].observation

            return StructuredTool.from_function(
                use, name=name, description=name, return_direct=name == "deliver"
            )

        middleware = [ChunkMiddleware(), SkillsMiddleware(skills)]
        agent = create_agent(model, [*map(tool_of, TOOLS)], middleware=middleware)
        return agent, {"messages": [("user", env.task)]}, lambda _: any(one.won for one in outcomes)

    _, steps = train(novice, tmp_path / "out", env=chores, online=replace(SMALL, steps=2, tasks=2))
    assert steps[1]["skill_use"] > 0 == steps[0]["skill_use"]
    assert steps[1]["skill_chunk"] > steps[0]["skill_chunk"]
    assert any(skill.successes for skill in Library.load(tmp_path / "out").skills)


def test_each_actions_tokens_get_its_advantage(novice):
    template, plan = Template(weights.load_tokenizer(novice)), solution(easy(0))

    def run(actions):
        env, opening = WithSkills(easy(0), []), [{"role": "user", "content": easy(0).task}]
        for action in actions:
            env.step(action)
        reply = {"role": "assistant", "content": "", "tool_calls": calls_of(env.chunks[0])}
        return [SampledTurn(opening, env.tools, [], template.reply(reply), [], reply, env.chunks[0])]

    ((_, values),), _ = credit([1, 0], [run(plan[:4]), run(plan[:2])], template, replace(SMALL, discount=1))
    # Only the first two anchors are in both runs.
    assert values == pytest.approx([2 * 0.7071] * 14 + [0.7071] * 14, abs=1e-3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (partial(SpaceSettings, variant="ppo"), "variant must be one of .* 'ppo'"),
        (partial(SpaceSettings, primitive_share=1.5), "primitive_share must be at most 1"),
        (partial(SpaceSettings, kl_weight=-1), "kl_weight must be"),
        (partial(train_space, None, "m", "out"), "nothing to learn from"),
        (partial(train_space, "runs.db", "m", "out", online=SMALL), "need an environment"),
        (partial(train_space, None, "m", "out", env="cookingworld"), "no environment 'cookingworld'"),
        (partial(train_space, None, "m", "out", env=GraphRollouts(print), system="Hi"), "its own prompt"),
        (
            partial(train_space, None, "m", "out", env=GraphRollouts(print), skill_model=object()),
            "No rollout would have skills",
        ),
    ],
)
def test_a_refusal_names_its_cause(make, message):
    with pytest.raises(AgentmwError, match=message):
        make()


def test_the_scienceworld_recipe_holds_the_papers_settings(monkeypatch):
    seen = {}
    trainer = wraps(train_space)(lambda **options: seen.update(options) or {})
    monkeypatch.setattr("agentmw.train.train_space", trainer)
    recipe = Path(__file__).parents[3] / "recipes" / "space-scienceworld.toml"
    result = CliRunner().invoke(app, ["train", "space", "--config", str(recipe), "--out", "out"])
    assert result.exit_code == 0, result.output
    assert (seen["online"].skilled, seen["online"].imitation_weight, seen["settings"].learning_rate) == (
        2,
        0.05,
        1e-6,
    )
