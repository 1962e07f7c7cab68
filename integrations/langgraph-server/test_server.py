"""The three nodes under the real `langgraph dev`, through its HTTP API."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from langgraph_sdk import get_sync_client

from agentmw.evaluate import compare, promote, rollback
from agentmw.explore import Policy
from agentmw.runs import Store

WORLD = json.dumps(
    {"nodes": [{"id": 0, "score": 0}, *({"id": id, "parent": 0, "score": 1} for id in (1, 2))]}
)


def eventually(read, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := read()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = Path(shutil.copytree(Path(__file__).parent, tmp_path_factory.mktemp("server") / "app"))
    (folder / "worlds.jsonl").write_text(WORLD)
    compare("full-grid", "halving", worlds=folder / "worlds.jsonl", margin=0.9, out=folder / "passed.json")
    promote(folder / "live", "halving", folder / "passed.json")
    return folder


@pytest.fixture(scope="module")
def client(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{free.getsockname()[1]}"
    # No key of the user's is passed on, so the server has nobody to report to.
    environment = {
        "PATH": os.environ["PATH"],
        "LANGGRAPH": str(Path(sys.executable).with_name("langgraph")),
        "AGENTMW_POLICY": str(folder / "live"),
    }
    with (folder / "server.log").open("w") as log:
        command = [folder / "serve.sh", url.rpartition(":")[2]]
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log)

    def ready():
        assert server.poll() is None, (folder / "server.log").read_text()
        try:
            return httpx.get(f"{url}/ok", trust_env=False).is_success
        except httpx.TransportError:
            return False

    try:
        eventually(ready)
        yield get_sync_client(url=url, api_key=None)
    finally:
        server.kill()
        server.wait()


def recorded(folder, thread):
    def finished():
        with Store(folder / "runs.db") as store:
            return [run for run in store.runs(thread=thread) if run.meta["status"] == "done"]

    (run,) = eventually(finished, 20)
    return run


@pytest.mark.parametrize("graph", ["chunks", "spawn"])
def test_threads_pause_for_approval_resume_and_are_recorded(client, folder, graph):
    def serve(order):
        thread = client.threads.create()["thread_id"]
        paused = client.runs.wait(thread, graph, input={"messages": [f"Refund {order}."]})
        assert [pause["value"] for pause in paused["__interrupt__"]] == [f"Refund {order}?"]
        modes = ["values", "updates", "messages-tuple", "custom"]
        events = list(client.runs.stream(thread, graph, command={"resume": "yes"}, stream_mode=modes))
        *_, state = (event.data for event in events if event.event == "values")
        assert state["messages"][-1]["content"] == f"Refunded {order}."
        actions = [step for step in recorded(folder, thread).steps if step.kind == "tool" and step.committed]
        assert [(step.name, step.input["order_id"]) for step in actions] == [
            ("lookup", order),
            ("refund", order),
        ]

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(serve, ["A11", "A12", "A13"]))


def test_a_running_server_follows_a_rollback(client, folder):
    for name in ("halving", "full-grid"):
        thread = client.threads.create()["thread_id"]
        found = client.runs.wait(thread, "explore", input={"random_seed": 1})["exploration"]
        assert (found["policy"], found["warning"]) == (Policy.load(name).version, None)
        assert found["score"] > found["seed_score"]
        assert {step.policy for step in recorded(folder, thread).steps} == {found["policy"]}
        rollback(folder / "live")


@pytest.mark.parametrize("graph", ["chunks", "spawn", "explore"])
def test_studio_can_draw_each_graph(client, graph):
    (assistant,) = client.assistants.search(graph_id=graph)
    assert len(client.assistants.get_graph(assistant["assistant_id"], xray=True)["nodes"]) >= 3
    assert client.assistants.get_schemas(assistant["assistant_id"])["state_schema"]
