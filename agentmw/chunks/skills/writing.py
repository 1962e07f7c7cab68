"""A chat model turns a successful run into one composite and its subskills."""

import ast
import json
from dataclasses import replace
from typing import Any

from langchain_core.language_models import BaseChatModel

from agentmw.chunks.skills.record import SkillError, Trace
from agentmw.chunks.skills.skill import Skill
from agentmw.chunks.skills.source import arguments, parse
from agentmw.envs.protocol import Action
from agentmw.messages import Message, text_of
from agentmw.sandbox import code_of

SHOWN = 400
"""Characters shown of a task or an observation."""

INSTRUCTIONS = """\
Rewrite the run as reusable Python functions, with the same actions in the same order. \
Write one function for each block, then one that only calls those, then the call that repeats the run. \
Values that belong to this task become parameters. act and call return the observation. No imports. \
pick(observation, key, ...) reads JSON, and between(observation, before, after) reads text."""

_EXAMPLE = """\
Task: Mail the blue card.
act('open desk')  # You see a stamp.

act('take stamp')  # Taken.
act('stamp blue card')  # Done."""

_ANSWER = """\
```python
def search(place):
    return act(f'open {place}')

def stamp(item):
    act('take stamp')
    act(f'stamp {item}')

def mail(place, item):
    search(place)
    stamp(item)

mail('desk', 'blue card')
```"""


def write(trace: Trace, model: BaseChatModel) -> list[Skill]:
    """Ask once. Raises `SkillError` if the reply does not parse or fails the static checks."""
    return read_reply(text_of(model.invoke(prompt(trace)).content), trace.category)


def prompt(trace: Trace) -> list[Message]:
    """All but the last message are the same for every run, so a prefix cache holds them."""

    def line(action: Action, seen: str) -> str:
        return _as_code(action) if seen in trace.task else f"{_as_code(action)}  # {_line(seen)}"

    blocks = ["\n".join(line(*step) for step in trace.steps[start:end]) for start, end in trace.spans]
    return [
        {"role": "system", "content": INSTRUCTIONS},
        {"role": "user", "content": _EXAMPLE},
        {"role": "assistant", "content": _ANSWER},
        {"role": "user", "content": f"Task: {_line(trace.task)}\n" + "\n\n".join(blocks)},
    ]


def read_reply(reply: str, category: str = "") -> list[Skill]:
    """The reply's functions. Other statements never run, but a call with literal arguments is an example."""
    body = parse(code_of(reply)).body
    if any(isinstance(statement, ast.Import | ast.ImportFrom) for statement in body):
        raise SkillError("static", "Skills may not import.")
    skills = {s.name: Skill(ast.unparse(s), category) for s in body if isinstance(s, ast.FunctionDef)}
    if not skills:
        raise SkillError("static", "The reply defines no function.")
    for node in (node for s in body if not isinstance(s, ast.FunctionDef) for node in ast.walk(s)):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in skills:
            skills[node.func.id] = replace(skills[node.func.id], example=_example(node, skills[node.func.id]))
    return list(skills.values())


def _example(call: ast.Call, skill: Skill) -> dict[str, Any]:
    try:
        given = {name: ast.literal_eval(value) for name, value in arguments(call, skill.callee).items()}
        return dict(json.loads(json.dumps(given, allow_nan=False)))
    except (SkillError, ValueError, TypeError):
        return {}


def _as_code(action: Action) -> str:
    if (action.tool, list(action.args)) == ("act", ["command"]):
        return f"act({action.args['command']!r})"
    return f"call({', '.join([repr(action.tool), *(f'{k}={v!r}' for k, v in action.args.items())])})"


def _line(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= SHOWN else f"{line[:SHOWN]}..."
