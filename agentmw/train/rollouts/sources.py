"""From what a user names as `env` to a source of rollouts. Importing this loads no torch."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from agentmw.envs.games.catalog import named_source
from agentmw.envs.protocol import Environment
from agentmw.errors import AgentmwError, require_positive
from agentmw.models.engine.batch_request import Sampler
from agentmw.models.text.template import Template
from agentmw.train.rollouts.environments import EnvRollouts
from agentmw.train.rollouts.graph_episode import EpisodeRules
from agentmw.train.rollouts.graph_player import GraphPlayer
from agentmw.train.rollouts.graphs import GraphRollouts
from agentmw.train.rollouts.policy import SampledPolicy
from agentmw.train.rollouts.record import Rollouts

if TYPE_CHECKING:
    from agentmw.train.engine.learner import Learner

Source: TypeAlias = Callable[[int], Environment] | GraphRollouts


def load_source(env: str | Source) -> Source:
    """A game's name, as `make_env` takes it, or `package.module:name` for a user's own."""
    source = named_source(env) if isinstance(env, str) else env
    if not callable(source) and not isinstance(source, GraphRollouts):
        raise AgentmwError(
            f"{env!r:.80} is of type {type(source).__name__}, but each rollout needs its own environment. "
            "Give a function from a seed to a new Environment, or a `GraphRollouts`."
        )
    return cast(Source, source)


def open_sampler(learner: "Learner", server: str | None = None) -> Sampler:
    if server is None:
        from agentmw.train.rollouts.local import LocalSampler

        return LocalSampler(learner)
    from agentmw.train.rollouts.served import ServedSampler

    return ServedSampler(learner, server)


def open_rollouts(
    env: str | Source,
    sampler: Sampler,
    template: Template,
    *,
    max_rounds: int = 20,
    max_tokens: int = 256,
    reward: str | None = None,
    **options: Any,
) -> Rollouts:
    """`options` are those of `EnvRollouts`. A graph has its own prompt and way of running calls."""
    require_positive(max_rounds=max_rounds)
    source, policy = load_source(env), SampledPolicy(sampler, template, max_tokens)
    if isinstance(source, GraphRollouts):
        return GraphPlayer(EpisodeRules(source, policy, max_rounds, reward))
    return EnvRollouts(source, policy, max_rounds, reward=reward, **options)
