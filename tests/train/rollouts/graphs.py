"""Small graphs to roll out."""

import uuid

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import START, MessagesState, StateGraph

from agentmw.train.rollouts import GraphRollouts
from agentmw.train.rollouts.sources import open_rollouts
from tests.train.rollouts.parts import Script

QUESTION = {"messages": [("user", "Go.")]}


def agent(*middleware, say=str, **options):
    def build(model, seed):
        log = []

        def act(command: str) -> str:
            """Act."""
            log.append(command)
            return say(len(log))

        graph = create_agent(model, [act], middleware=middleware, **options)
        return graph, QUESTION, lambda state: len(log) / 2

    return build


def chain(*nodes, parallel=False):
    graph = StateGraph(MessagesState)
    for i, node in enumerate(nodes):
        graph.add_node(f"n{i}", node)
        graph.add_edge(START if parallel or not i else f"n{i - 1}", f"n{i}")
    return graph.compile(), QUESTION, lambda state: len(state["messages"])


def scripted(template, build, *script, **options):
    graphs = build if isinstance(build, GraphRollouts) else GraphRollouts(build)
    sampler = Script(template, *script)
    return open_rollouts(graphs, sampler, template, **options), sampler


class Fickle(BaseChatModel):
    """Never says the same twice."""

    @property
    def _llm_type(self):
        return "fickle"

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        return ChatResult(generations=[ChatGeneration(message=AIMessage(uuid.uuid4().hex[:8]))])
