"""Async graphs share one event loop, unless they block it."""

import asyncio
import threading
from itertools import count

import pytest

from agentmw.train.rollouts import GraphRollouts, event_loop
from tests.train.rollouts.graphs import chain, scripted

pytestmark = pytest.mark.usefixtures("no_thread_is_left")


def test_all_async_code_of_all_jobs_is_on_one_loop_where_clients_keep_their_connections(listed):
    loops = set()

    async def note(state):
        loops.add(asyncio.get_running_loop())

    async def judge(state):
        return await note(state) or 1

    def build(model, seed, *first):
        return *chain(*first, lambda _: {"messages": [model.invoke("Go")]})[:2], judge

    async def abuild(model, seed):
        return build(model, seed, note)

    for each, size in ((build, 2), (abuild, 40)):  # more sync nodes than asyncio's own pool has threads
        source, sampler = scripted(listed, each, *"a" * size)
        assert all(rollout.won for rollout in source.sample([0] * size, key=0))
        assert len(sampler.batches) == 1
    assert len(loops) == 1


@pytest.mark.parametrize("prompts", [["Go"], ["Go", "Come"]])
def test_async_nodes_that_block_on_the_model_get_loops_of_their_own(listed, caplog, monkeypatch, prompts):
    async def build(model, seed):
        async def first(state):
            return {"messages": [await model.ainvoke("Hi")]}

        async def blocking(state):
            return {"messages": model.batch(prompts)}

        return chain(first, blocking)

    monkeypatch.setattr(event_loop, "PATIENCE", 0.2)
    source, _ = scripted(listed, build, *"a" * 9)
    assert [rollout.reward for rollout in source.sample([0, 1, 2], key=0)] == [2 + len(prompts)] * 3
    assert not source.faults.take() and "`invoke` in place of `ainvoke`" in caplog.text


def test_a_judge_that_hangs_the_loop_loses_no_rollout(listed, monkeypatch):
    release, asked = threading.Event(), count()

    async def judge(state):
        return next(asked) > 0 or release.wait()

    def build(model, seed):
        return *chain(lambda _: {"messages": [model.invoke("Go")]})[:2], judge

    monkeypatch.setattr(event_loop, "PATIENCE", 0.2)
    rollouts = scripted(listed, GraphRollouts(build, timeout=0.5, retries=20), *"ab")[0].sample([0, 1], key=0)
    release.set()
    assert [rollout.won for rollout in rollouts] == [True, True]
