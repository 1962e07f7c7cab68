"""Take one action, and describe it as a step of the run."""

import asyncio
import time

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import set_config_context

from agentmw.envs.protocol import Action, Environment, Outcome
from agentmw.errors import AgentmwError
from agentmw.flow import Call, Flow
from agentmw.runs.emit import unrecorded
from agentmw.runs.record import Cost, Step


def perform(env: Environment, action: Action, config: RunnableConfig) -> Flow[tuple[Outcome, Step]]:
    """The caller places the step in its tree and emits it. Exceptions pass through."""

    def step() -> Outcome:
        with set_config_context(unrecorded(config)) as context:
            return context.run(env.step, action)

    async def astep() -> Outcome:
        with set_config_context(unrecorded(config)) as context:
            return await asyncio.create_task(env.astep(action), context=context)

    started_at = time.time()
    outcome = yield Call(step, astep)
    if not isinstance(outcome, Outcome):
        raise AgentmwError(
            f"{type(env).__name__}.step returned {type(outcome).__name__}. Return `Outcome(observation)`."
        )
    return outcome, Step(
        kind="tool",
        name=action.tool,
        input=action.args,
        output=outcome.observation,
        error=outcome.observation if outcome.failed else None,
        score=outcome.score,
        cost=Cost(seconds=time.time() - started_at),
        call_id=action.call_id,
        started_at=started_at,
    )
