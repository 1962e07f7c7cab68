"""One search from start to finish, as the node and the middleware both run it."""

import json
import logging
from collections.abc import Callable, Sequence
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_stream_writer

from agentmw.envs.protocol import Environment
from agentmw.errors import AgentmwError
from agentmw.flow import Flow
from agentmw.messages import Message
from agentmw.models.scorer import Scorer
from agentmw.spawn.answer import NoAnswer, build_answer
from agentmw.spawn.declarations import Library, declared_parameter
from agentmw.spawn.journal import Journal, journalled
from agentmw.spawn.policy import Policy
from agentmw.spawn.prompts import conversation
from agentmw.spawn.questions import Questions
from agentmw.spawn.schemas import Schema
from agentmw.spawn.search import Search
from agentmw.spawn.settings import Settings
from agentmw.spawn.tree import Branch
from agentmw.spawn.worlds import Worlds

logger = logging.getLogger(__name__)


def as_scorer(model: Any) -> Scorer:
    if not isinstance(model, Scorer):
        raise AgentmwError(
            f"JevSpawn needs a model that scores candidates, and {type(model).__name__} has no `score` and "
            "`ascore`. Use LocalModel, or ServedModel for an OpenAI-compatible address."
        )
    return model


@dataclass(frozen=True, slots=True)
class Episode:
    scorer: Scorer
    writer: BaseChatModel | None
    settings: Settings
    answer: bool | Schema | None
    library: Library = field(default_factory=Library)

    def play(
        self, env: Environment, start: Sequence[Message], config: RunnableConfig
    ) -> Flow[tuple[list[BaseMessage], dict[str, Any], bool]]:
        """The committed messages, a summary, and whether a reply in words is still owed."""
        result = yield from journalled(partial(self._search, env, start, config, _stream_writer()), config)
        messages: list[BaseMessage] = []
        for call, outcome in result["turns"]:
            messages.append(
                AIMessage("", tool_calls=[call], response_metadata={"agentmw": {"origin": "scored"}})
            )
            if outcome:
                messages.append(ToolMessage(**outcome, name=call["name"], tool_call_id=call["id"]))
        if "answer" in result:
            messages.append(AIMessage(result["answer"]))
        return messages, result["summary"], result["owes_reply"]

    def _search(
        self,
        env: Environment,
        start: Sequence[Message],
        config: RunnableConfig,
        stream: Callable[[Any], None],
        journal: Journal,
    ) -> Flow[dict[str, Any]]:
        settings = self.settings
        yield from journal.start()
        worlds = Worlds(env, Branch(), journal)
        legal, _ = yield from worlds.look(worlds.root)
        answer = self.answer
        if answer is None:  # an environment that lists its moves is a game, and ends by itself
            answer = legal is None and self.writer is not None
        declares = settings.declare or (settings.declare is None and legal is None and self.writer)
        declared = declared_parameter(env.tools, any_name=bool(settings.declare)) if declares else None
        may_reply = legal is None and answer is not False
        questions = Questions(self.scorer, self.writer, env.tools, journal, config)
        policy = Policy(questions, settings, start, self.library, declared, may_reply)
        search = Search(policy, worlds, settings, stream)
        stop = yield from search.run()

        turns: list[Any] = []
        for step in worlds.root.path():
            status = "error" if step.outcome.failed else "success"
            turns.append((_call(step.action), {"content": step.outcome.observation, "status": status}))
        summary = {"stop": stop, "rounds": search.rounds, "steps": search.steps}
        result = {"turns": turns, "summary": summary, "owes_reply": answer is True and stop != "handoff"}
        if search.handed_off:
            turns.append((_call(search.handed_off), None))
        elif not isinstance(answer, bool):
            messages = conversation(start, worlds.root, settings.max_history)
            try:
                value = yield from build_answer(answer, messages, worlds.root, questions)
                result["answer"] = json.dumps(value, ensure_ascii=False)
            except NoAnswer as error:
                logger.warning("JevSpawn has no answer that fits the schema: %s.", error)
                result["answer"], summary["error"] = "", str(error)
        return result


def _call(action: Any) -> dict[str, Any]:
    return {"name": action.tool, "args": action.args, "id": action.call_id}


def _stream_writer() -> Callable[[Any], None]:
    try:
        write = get_stream_writer()
    except (RuntimeError, KeyError):  # outside a graph
        return lambda event: None
    # The writer labels an event with the namespace that it is called in, which must be the host's.
    context = copy_context()
    return lambda event: context.copy().run(write, event)
