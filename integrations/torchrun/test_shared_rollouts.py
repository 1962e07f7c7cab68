"""Two processes divide the rollouts, and each ends with those that one process draws."""

import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import torch

from agentmw import AgentmwError
from agentmw.models.text.template import Template
from agentmw.train import Settings
from agentmw.train.rollouts import GraphRollouts
from agentmw.train.rollouts.local import LocalSampler
from agentmw.train.rollouts.record import Cut
from agentmw.train.rollouts.sources import open_rollouts
from benchmarks.scratch import make_tokenizer
from tests.train.rollouts.graphs import Fickle, chain
from tests.train.rollouts.parts import Counter, gap, learner_for, nudge, replies


def draw(fsdp):
    """In the second and third calls, one process has nothing to do."""
    template = Template(make_tokenizer([]))
    learner = learner_for(template, settings=Settings(rank=2, learning_rate=0.01, fsdp=fsdp))
    source = open_rollouts(Counter, LocalSampler(learner), template, max_rounds=2, max_tokens=4, system="")
    drawn = []
    for step in range(2):
        rollouts = source.sample([0, 0, 1], key=3 * step, note=lambda env: env.log)
        turns = rollouts[2].turns
        assert len(turns) == 2 or rollouts[2].won
        (branch,) = source.branch(
            [Cut(rollouts[2], len(turns) - 1, len(turns[-1].reply) // 2)], key=3 * step + 1
        )
        rollouts += [branch, *source.sample([2], key=3 * step + 2)]
        assert branch.parent is rollouts[2] and gap(learner, rollouts) < 1e-4
        drawn += [replies(rollouts), [rollout.note for rollout in rollouts]]
        nudge(learner, rollouts)
    try:
        open_rollouts(lambda seed: seed or Counter(0), LocalSampler(learner), template, max_tokens=1).sample(
            [0, 1], key=0
        )
    except AgentmwError as error:
        return drawn, "not an Environment" in str(error)


def draw_graphs():
    """Only the second process has failures, and only it has heard the user of the rollout that branches."""

    def build(model, task):
        def customer(state):
            return {"messages": [("user", Fickle().invoke("Speak").text)]}

        graph, input, _ = chain(customer, lambda state: {"messages": [model.invoke(state["messages"])]})
        return graph, input, lambda state: {"stars": 1 / task["n"], "success": True}

    template, graphs = (
        Template(make_tokenizer([])),
        GraphRollouts(build, tasks=[{"n": n} for n in (1, 2, 4, 0)]),
    )
    source = open_rollouts(graphs, LocalSampler(learner_for(template)), template, max_tokens=2)
    rollouts = source.sample([*graphs.tasks], key=0)
    branches = source.branch([Cut(rollouts[2], 0, 0)] * 2, key=1)
    assert [each.rewards.get("stars") for each in rollouts + branches] == [1, 0.5, 0.25, None, 0.25, 0.25]
    assert rollouts[3].dropped and "ZeroDivisionError" in rollouts[3].failure
    assert source.faults.take() == {"retries": 2, "dropped_rollouts": 1}


def test_two_processes_draw_the_rollouts_of_one(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    common = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "OMP_NUM_THREADS": "1"}
    common |= {"GLOO_SOCKET_IFNAME": loopback, "CUDA_VISIBLE_DEVICES": "", "LOCAL_WORLD_SIZE": "2"}
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "integrations.torchrun.test_shared_rollouts", tmp_path / rank],
            env=os.environ | common | {"RANK": rank, "LOCAL_RANK": rank},
            cwd=Path(__file__).parents[2],
        )
        for rank in "01"
    ]
    try:
        expected = draw(fsdp=False)
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    assert expected[1]
    for rank in "01":
        assert pickle.loads((tmp_path / rank).read_bytes()) == [expected, expected]


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(pickle.dumps([draw(fsdp=False), draw(fsdp=True)]))
    draw_graphs()
    torch.distributed.destroy_process_group()
