import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver

from agentmw import AgentmwError, ExplorationSupervisor, Recorder
from agentmw.evaluate import compare, promote, releases, rollback
from agentmw.explore import Policy
from agentmw.middleware import GateMiddleware, JevSpawnMiddleware
from agentmw.models import LocalModel, PromotedModel, ScriptedModel
from agentmw.releases.copies import digest_of
from agentmw.releases.registry import followed
from agentmw.runs import Store
from tests.gate.parts import adapter, gated, sure
from tests.releases.parts import passed
from tests.train.logs import TOOLS, calls


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ship(candidate, baseline="live"):
    return promote("live", candidate, passed(baseline, candidate))


@pytest.fixture
def worlds():
    """Each branch improves as it deepens, so a policy that stops at once finds little."""
    rng, lines = random.Random(0), []
    for _ in range(40):
        nodes = [{"id": "seed", "score": 0}]
        for branch, depth in itertools.product(range(2), range(3)):
            parent = f"{branch}.{depth - 1}" if depth else "seed"
            nodes.append({"id": f"{branch}.{depth}", "parent": parent, "score": depth + rng.random()})
        lines.append(json.dumps({"nodes": nodes}))
    Path("worlds.jsonl").write_text("\n".join(lines))
    Path("lazy.py").write_text("def choose(search):\n    return [] if search.calls else [0]\n")
    Path("keen.py").write_text("def choose(search):\n    return search.everything()\n")
    return "worlds.jsonl"


def test_a_worse_policy_is_refused_and_a_good_one_is_followed_and_taken_back(worlds):

    def used():
        supervisor = ExplorationSupervisor(lambda brief: 1, lambda work: 1.0, policy="live", width=1, depth=1)
        return supervisor.invoke({"seed": 0})["exploration"]["policy"]

    assert not compare("full-grid", "lazy.py", worlds=worlds, margin=0.1, out="lazy.json")["passed"]
    with pytest.raises(AgentmwError, match=r"did not pass.*a loss of more than the 10 allowed"):
        promote("live", "lazy.py", "lazy.json")
    assert not Path("live").exists()

    compare("full-grid", "keen.py", worlds=worlds, margin=0.1, out="keen.json")
    with pytest.raises(AgentmwError, match=r"lazy\.py differs"):
        promote("live", "lazy.py", "keen.json")
    promote("live", "keen.py", "keen.json")
    assert used() == Policy.load("keen.py").version
    assert rollback("live")["version"] == used() == Policy.load("full-grid").version


def test_rolling_back_walks_back_through_the_releases():
    for version in ("v1", "v2", "v3"):
        ship(adapter(Path(version), version))
        shutil.rmtree(version)
    assert [rollback("live")["version"] for _ in range(3)] == ["v2", "v1", None]
    with pytest.raises(AgentmwError, match="already"):
        rollback("live")
    assert ship(adapter(Path("v2"), "v2"))["previous"] is None
    assert [(each["version"], each["in_use"]) for each in releases("live")][-2:] == [
        ("v3", False),
        ("v2", True),
    ]


def test_evidence_must_be_about_this_candidate_and_the_release_in_use():
    old, new, rival = (adapter(Path(version), version) for version in ("old", "new", "rival"))
    ship(old)
    passed("live", new)
    (new / "weights").write_text("trained on")
    with pytest.raises(AgentmwError, match="differs"):
        promote("live", new, "comparison.json")
    with pytest.raises(AgentmwError, match="is at version old"):
        ship(new, baseline=rival)
    with pytest.raises(AgentmwError, match="another kind"):
        ship("halving")
    with pytest.raises(AgentmwError, match="not a pointer"):
        promote(old, new, passed(old, new))
    assert [each["version"] for each in releases("live")] == ["old"]


def test_of_two_promotions_at_once_only_one_can_claim_the_same_baseline():
    ship(adapter(Path("old"), "old"))
    jobs = [(name, passed("live", adapter(Path(name), name), f"{name}.json")) for name in "abcd"]
    with ThreadPoolExecutor(4) as pool:
        errors = [future.exception() for future in [pool.submit(promote, "live", *job) for job in jobs]]
    assert errors.count(None) == 1 and len(releases("live")) == 2


KILLER = """
import os, shutil, signal, sys
from agentmw.evaluate import promote
import agentmw.releases.filesystem, fsspec.implementations.local

def kill_at(count):
    def hook(event, arguments):
        nonlocal count
        if event == "open" or event.startswith(("os.", "shutil.")):
            count -= 1
            if count == 0:
                os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(hook)

for count in range(1, 1000):
    if os.path.exists("live"):
        shutil.copytree("live", f"killed-{count}")
    if not (child := os.fork()):
        kill_at(count)
        promote(f"{sys.argv[1]}killed-{count}", "new", "comparison.json")
        os._exit(0)
    print(status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    if status >= 0:
        break
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("by_url", [False, True])
@pytest.mark.slow
def test_a_kill_at_every_file_operation_leaves_the_old_release_or_the_new(first, by_url, monkeypatch):
    monkeypatch.setenv("AGENTMW_CACHE", "cache")
    place = f"{Path.cwd().as_uri()}/" if by_url else ""
    old, new = (gated(Path(version), version) for version in ("old", "new"))
    if not first:
        ship(old)
    passed("live", new)
    ran = subprocess.run([sys.executable, "-c", KILLER, place], capture_output=True, text=True, check=True)
    *killed, last = map(int, ran.stdout.split())
    assert (set(killed), last) == ({-signal.SIGKILL}, 0), ran.stderr
    found = []
    for count in range(1, len(killed) + 2):
        pointer = Path(f"killed-{count}")
        found.append(digest_of(Path(followed(pointer))) if (pointer / "pointer.json").exists() else None)
        assert promote(f"{place}{pointer}", new, "comparison.json")["version"] == "new"
        assert digest_of(Path(followed(pointer))) == digest_of(new)
    assert [digest for digest, _ in itertools.groupby(found)] == [
        None if first else digest_of(old),
        digest_of(new),
    ]


def test_a_running_gate_changes_between_runs_and_never_inside_one():
    def small(folder):
        return ScriptedModel(replies=lambda m: sure(calls(("find", "A1")) if len(m) < 4 else AIMessage("?")))

    ship(gated(Path("v1"), "v1"))
    big = ScriptedModel(replies=lambda m: calls(("find", "A1")) if len(m) < 4 else "Done.")
    gate = GateMiddleware("live", load=small)
    agent = create_agent(big, TOOLS, middleware=[gate], checkpointer=InMemorySaver())
    changes = [lambda: ship(gated(Path("v2"), "v2")), *[lambda: rollback("live")] * 2, lambda: ship("v2")]
    with Recorder("runs.db") as recorder:
        for thread, change in enumerate(changes):
            config = {"configurable": {"thread_id": str(thread)}, "callbacks": [recorder]}
            agent.invoke({"messages": ["Help."]}, config, interrupt_before=["tools"])
            change()
            agent.invoke(None, config)
    with Store("runs.db") as store:
        used = [[step.policy for step in run.steps if "gate" in step.meta] for run in store.runs()]
    assert used == [["v1"] * 3, ["v2"] * 3, ["v1"] * 3, [None] * 3]


def test_a_gate_hands_over_while_its_release_is_not_calibrated(caplog):
    ship(gated(Path("v2"), "v2"), baseline=adapter(Path("v1"), "v1"))
    rollback("live")
    big = ScriptedModel(replies=[calls(("find", "A1")), "Done."])
    state = create_agent(big, TOOLS, middleware=[GateMiddleware("live")]).invoke({"messages": ["Help."]})
    assert state["messages"][-1].response_metadata["gate"]["decision"] == "closed"
    assert caplog.text.count("not calibrated") == 1


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_a_release_has_the_files_behind_links_and_not_their_modes():
    (adapter(Path("new")) / "tokenizer").symlink_to(adapter(Path("elsewhere")).absolute())
    Path("new").chmod(0o500)
    ship("new")
    Path("new").chmod(0o700)
    shutil.rmtree("elsewhere")
    release = Path(followed("live"))
    assert (release / "tokenizer" / "agentmw.json").is_file()
    assert release.stat().st_mode == release.parent.stat().st_mode


def test_a_promoted_model_follows_its_pointer_back_to_the_base(tiny_folder):
    for version in ("v1", "v2"):
        adapter(Path(shutil.copytree(tiny_folder, version)), version, base_model=tiny_folder)
    ship("v1")
    model = PromotedModel("live", max_tokens=2)
    agent = create_agent(model, TOOLS[:1], middleware=[JevSpawnMiddleware(max_rounds=1)])
    with Recorder("runs.db") as recorder:
        for change in (lambda: ship("v2"), lambda: rollback("live"), lambda: rollback("live"), list):
            agent.invoke({"messages": ["Help with A1."]}, {"callbacks": [recorder]})
            change()
    with Store("runs.db") as store:
        used = [{step.policy for step in run.steps if step.kind == "model"} for run in store.runs()]
    assert used == [{"v1"}, {"v2"}, {"v1"}, {None}]
    with pytest.raises(AgentmwError, match="rolled back"):
        LocalModel("live")


def test_a_pointer_of_the_first_format_opens_and_a_newer_one_is_refused():
    Path("live/versions").mkdir(parents=True)
    Path("live/versions/0123456789ab.py").write_text("def choose(search):\n    return []\n")
    release = {
        "name": "0123456789ab.py",
        "version": "v",
        "promoted_at": 1.0,
        "rolled_back_at": None,
        "evidence": None,
    }
    Path("live/pointer.json").write_text(json.dumps({"format": 1, "releases": [release]}))
    assert Policy.load("live").source.endswith("return []\n")
    for name in (3, "../elsewhere"):
        Path("live/pointer.json").write_text(
            json.dumps({"format": 1, "releases": [release | {"name": name}]})
        )
        with pytest.raises(AgentmwError, match="Cannot read"):
            followed("live")
    Path("live/pointer.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(AgentmwError, match="newer agentmw"):
        rollback("live")
