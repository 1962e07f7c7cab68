"""Two real processes on the CPU, joined by gloo over loopback, against one."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from integrations.torchrun.worker import JOBS, probe, run


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    command += ["--master-addr", "127.0.0.1", "--master-port", str(port)]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    subprocess.run(
        [*command, "-m", "integrations.torchrun.worker", folder],
        env=os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
        cwd=Path(__file__).parents[2],
        check=True,
    )
    return folder, [torch.load(folder / f"rank-{rank}.pt") for rank in range(2)]


def assert_same_weights(one, other):
    weights = [load_file(next(folder.glob("*model.safetensors"))) for folder in (one, other)]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", JOBS)
def test_two_processes_give_the_weights_of_one(two, name, tmp_path):
    folder, ranks = two
    metrics, logprobs = run(name, tmp_path).metrics, probe(name)["logprobs"]
    assert_same_weights(folder / name, tmp_path / name)
    for results in ranks:
        assert results[name]["sharded"] == name.startswith("fsdp")
        torch.testing.assert_close(results[name]["logprobs"], logprobs, atol=1e-3, rtol=0)
        for actual, expected in zip(results[name]["metrics"], metrics, strict=True):
            for key in expected.keys() - {"seconds", "tokens"}:
                assert actual[key] == pytest.approx(expected[key], rel=1e-4)


def test_shards_train_in_bf16(two):
    for name, logprobs in two[1][0]["bf16"].items():
        torch.testing.assert_close(logprobs, probe(name, "bf16")["logprobs"], atol=0.1, rtol=0)


def test_one_process_resumes_what_two_left(two):
    folder, _ = two
    steps = []
    run("fsdp-full", folder / "left", lambda *place: steps.append(place))
    assert steps[0] == ("step", 2)
    assert_same_weights(folder / "left" / "fsdp-full", folder / "fsdp-full")


def test_a_refusal_reaches_every_process(two):
    assert all("already exists" in results["refusal"] for results in two[1])
