"""A tiny model, trained from scratch on a game's own solutions. It has only ever seen one action a reply."""

from collections.abc import Iterable
from pathlib import Path

from scratch import make_model, texts_of
from space_game import GAME

from agentmw.chunks.rules import Stop
from agentmw.chunks.text import GAME_PROMPT
from agentmw.envs import make_env
from agentmw.envs.games.text import TextGame, command
from agentmw.messages import Message, tool_call
from agentmw.models import weights
from agentmw.models.text.template import Template
from agentmw.train import Settings
from agentmw.train.engine import loop, trainable
from agentmw.train.engine.batches import Example
from agentmw.train.rollouts.prompts import Prompts

SUPERVISED = Settings(full_weights=True, epochs=16, learning_rate=4e-3, checkpoint_every=10**6)


def solution(seed: int) -> list[Message]:
    """Without the "look around" that opens each: it repeats the task, and would pad the first chunk."""
    env = make_env(GAME, seed)
    said: list[Message] = [{"role": "system", "content": GAME_PROMPT}, {"role": "user", "content": env.task}]
    for action in env.gold_path() or ():
        if action != command("look around"):
            said.append({"role": "assistant", "content": "", "tool_calls": [tool_call("act", action.args)]})
            said.append({"role": "tool", "content": env.step(action).observation})
    return said


def train_start(seeds: Iterable[int], out: Path) -> None:
    solutions = [solution(seed) for seed in seeds]
    refusals = [make_env(GAME).step(command("fly")).observation, *(stop.value for stop in Stop)]
    texts = [*texts_of(message for said in solutions for message in said), *refusals]
    blank = make_model(out.with_name("blank"), texts, width=64, layers=2, context=1024)
    template = Prompts(Template(weights.load_tokenizer(blank)))
    runs = [
        [
            Example(template.prompt(said[:at], TextGame.tools), template.reply(message))
            for at, message in enumerate(said)
            if message["role"] == "assistant"
        ]
        for said in solutions
    ]
    recipe = loop.Imitation([run for run in runs if run], SUPERVISED)
    loop.train(
        trainable.load_base(blank, SUPERVISED), template.tokenizer, recipe, SUPERVISED, out, base=blank
    )
