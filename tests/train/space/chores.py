"""A small household task, in the manner of ALFWorld: find a thing, treat it, and deliver it.

Only looking tells anything new, so the best policy looks one place at a time and then does the rest in one
chunk. Acting once a round takes 7 to 9 rounds.
"""

import itertools
import random

from agentmw.envs import Action, Environment, Outcome
from agentmw.messages import Message, tool_call
from agentmw.models.text.template import Template
from agentmw.train.engine.batches import Example

THINGS = ["apple", "mug", "plate", "bread", "egg", "pan", "bowl", "spoon"]
THINGS += ["potato", "cup", "fork", "kettle", "lemon", "jar", "pot", "tray"]
PLACES = ["shelf", "drawer", "basket"]
DEVICES = {"hot": "oven", "cold": "freezer", "clean": "washer"}
TABLES = ["desk", "bench", "counter"]
TOOLS = {"look": PLACES, "take": THINGS, "open": [*DEVICES.values()], "put": THINGS}
TOOLS |= {"start": [*DEVICES.values()], "deliver": TABLES}
TASKS = list(itertools.product(THINGS, DEVICES, TABLES, PLACES))
"""A seed is an index into these, so no two seeds below their number are the same task."""
random.Random(2).shuffle(TASKS)

SKIPS = 0.45
"""How often the teacher skips the device, and how often it then forgets to start it."""
SLIPS, RUNS_ON = 0.05, 0.2
"""How often the teacher acts at random, and how often it goes on without waiting for a result."""


class Chores(Environment):
    tools = tuple(
        {
            "type": "function",
            "function": {"name": name, "parameters": {"properties": {"it": {"enum": values}}}},
        }
        for name, values in TOOLS.items()
    )

    def __init__(self, seed: int) -> None:
        self.thing, self.wanted, self.table, self.place = TASKS[seed % len(TASKS)]
        self.task = f"bring {self.wanted} {self.thing} to {self.table}"
        self._at, self._facing, self._treated = self.place, "", ""

    def step(self, action: Action) -> Outcome:
        tool, it = action.tool, action.args.get("it")
        if it not in TOOLS.get(tool, ()):
            return Outcome("no", failed=True)
        if tool in ("look", "open"):
            self._facing = str(it)
            return Outcome(
                f"{it} has {self.thing if self._at == it else 'nothing'}" if tool == "look" else "opened"
            )
        if tool == "take" and it == self.thing and self._at == self._facing:
            self._at = "hand"
            return Outcome(f"holding {self._treated or 'plain'}")
        if tool == "put" and it == self.thing and self._at == "hand" and self._facing in TOOLS["open"]:
            self._at = self._facing
            return Outcome("inside")
        if tool == "start" and it == self._at:
            self._treated = "treated" if it == DEVICES[self.wanted] else "spoilt"
            return Outcome("finished")
        if tool == "deliver" and self._at == "hand":
            return Outcome("delivered", done=True, won=it == self.table and self._treated == "treated")
        return Outcome("no", failed=True)


def demonstration(seed: int) -> list[Message]:
    """A flawed teacher's run. It cuts corners, slips, and seldom takes two actions in a round."""
    rng, env = random.Random(seed), Chores(seed)
    device, take = DEVICES[env.wanted], ("take", env.thing)
    plan = [*(("look", place) for place in PLACES[: PLACES.index(env.place) + 1]), take]
    if rng.random() >= SKIPS:
        start = [("start", device)] if rng.random() >= SKIPS else []
        plan += [("open", device), ("put", env.thing), *start, take]
    plan.append(("deliver", env.table))
    said: list[Message] = [{"role": "user", "content": env.task}]
    reply: Message = {}
    while plan:
        slip = (tool := rng.choice(["take", "put", "start"]), rng.choice(TOOLS[tool]))
        tool, it = slip if rng.random() < SLIPS else plan.pop(0)
        if not reply:
            said.append(reply := {"role": "assistant", "content": "", "tool_calls": []})
        outcome = env.step(Action(tool, {"it": it}))
        reply["tool_calls"].append(tool_call(tool, {"it": it}))
        said.append({"role": "tool", "content": outcome.observation})
        if outcome.failed or rng.random() >= RUNS_ON:
            reply = {}
    return said


def examples_of(said: list[Message], template: Template) -> list[Example]:
    return [
        Example(template.prompt(said[:at], Chores.tools), template.reply(message))
        for at, message in enumerate(said)
        if message["role"] == "assistant"
    ]
