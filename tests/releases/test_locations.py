"""A pointer behaves alike in a folder, in PostgreSQL and at an fsspec URL."""

import errno
import json
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from sqlalchemy import make_url

from agentmw import AgentmwError, Recorder
from agentmw.demo import shop
from agentmw.evaluate import compare, promote, releases, rollback
from agentmw.evaluate.logged import ReferenceRuns
from agentmw.explore import Policy
from agentmw.lookahead.scorer import LookaheadScorer
from agentmw.middleware import LookaheadMiddleware
from agentmw.models import ScriptedModel
from agentmw.releases import cache, copies, following, registry
from agentmw.releases.copies import digest_of
from agentmw.releases.folder import FolderLocation
from agentmw.releases.registry import Pointer, followed
from agentmw.runs import Store
from tests.gate.parts import adapter, gated
from tests.releases.parts import REQUEST, first_turn, gated_agent, passed, ship, small


def new_process():
    registry._remote.cache_clear()
    cache._verified.clear()


def test_a_gate_starts_before_the_first_promotion_and_follows_each_change(pointer, caplog):
    agent = gated_agent(pointer)
    with Recorder("runs.db") as recorder:
        seen = [first_turn(agent, {"callbacks": [recorder]})]
    for version in ("v1", "v2"):
        ship(pointer, gated(Path(version), version))
        shutil.rmtree(version)
        seen.append(first_turn(agent))
    for _ in range(2):
        rollback(pointer)
        seen.append(first_turn(agent))
    assert seen == [("closed", None), ("taken", "v1"), ("taken", "v2"), ("taken", "v1"), ("closed", None)]
    assert len(caplog.messages) == 1 and "until one is promoted" in caplog.text
    with Store("runs.db") as store:
        assert len(ReferenceRuns(store).ids) == 1  # The model played it alone, so it can calibrate a gate.


def test_a_paused_run_keeps_its_release_or_its_lack_of_one_in_another_process(pointer):
    saver, used = InMemorySaver(), []
    for version in ("v1", "v2"):
        config = {"configurable": {"thread_id": version}}
        gated_agent(pointer, checkpointer=saver).invoke(REQUEST, config, interrupt_before=["tools"])
        ship(pointer, gated(Path(version), version))
        new_process()
        answer = gated_agent(pointer, checkpointer=saver).invoke(None, config)["messages"][-1]
        used.append(answer.response_metadata["gate"]["policy"])
    assert used == [None, "v1"]


def test_every_file_arrives_as_it_was(remote, monkeypatch):
    monkeypatch.setattr(copies, "BLOCK_BYTES", 100)
    files = {"empty": b"", "exact": b"x" * 200, "a b/é%#?.bin": bytes(range(256)), "a b.txt": b"\r\n"}
    for name, data in files.items():
        (path := adapter(Path("new")) / name).parent.mkdir(exist_ok=True)
        path.write_bytes(data)
    ship(remote, "new")
    kept = Path(followed(remote))
    assert kept.is_relative_to(Path("cache").resolve()) and digest_of(kept) == digest_of(Path("new"))
    assert {name: (kept / name).read_bytes() for name in files} == files


def test_an_exploration_policy_is_kept_and_rolled_back(remote):
    with pytest.raises(AgentmwError, match="Nothing has been promoted"):
        Policy.load(remote)
    Path("keen.py").write_text(source := "def choose(search):\n    return search.everything()\n")
    promote(remote, "keen.py", passed("halving", "keen.py"))
    Path("keen.py").unlink()
    assert Policy.load(remote).source == source
    assert rollback(remote)["version"] == Policy.load(remote).version == Policy.load("halving").version
    with pytest.raises(AgentmwError, match="another kind"):
        ship(remote, adapter(Path("new")))


def test_look_ahead_starts_before_the_first_promotion_and_is_followed(pointer, shop_policy):
    def decision():
        return agent.invoke(REQUEST)["messages"][-1].response_metadata["lookahead"]["decision"]

    model, middleware = ScriptedModel(replies=lambda m: "Done."), LookaheadMiddleware(pointer, timeout=60)
    agent = create_agent(model, shop.TOOLS, middleware=[middleware])
    assert decision() == "closed"
    ship(pointer, shutil.copytree(shop_policy, "trained"))
    shutil.rmtree("trained")
    assert decision() == "unsure"
    assert LookaheadScorer(pointer).suggest([("user", "I am ann@example.org.")], None)


def test_a_release_moves_from_one_pointer_to_another(remote):
    ship("staging", gated(Path("v1")))
    promote(remote, "staging", passed(remote, "staging"))
    promote("copy", remote, passed("copy", remote))
    assert digest_of(Path(followed("copy"))) == digest_of(Path("v1"))


def test_a_pointer_in_a_folder_can_be_uploaded(tmp_path):
    ship("live", gated(Path("v1")))
    fsspec.filesystem("memory").put("live", url := f"memory://{tmp_path}/live", recursive=True)
    assert first_turn(gated_agent(url)) == ("taken", "v1")


def test_the_cache_spares_a_download_and_is_mended_if_damaged(remote, monkeypatch):
    ship(remote, gated(Path("v1")))
    rule = Path(followed(remote), "gate.json")
    rule.write_text(rule.read_text().replace("0.9", "0.1"))
    new_process()
    assert Path(followed(remote), "gate.json").read_bytes() == Path("v1/gate.json").read_bytes()
    new_process()
    monkeypatch.setattr(type(Pointer.at(remote).location), "parts", None)
    assert followed(remote) == str(rule.parent)


@pytest.mark.parametrize(
    "harm", [lambda path: path.write_text("{}"), Path.unlink, lambda p: shutil.rmtree(p.parent)]
)
def test_a_damaged_release_is_not_loaded_and_a_rollback_ends_the_fault(harm, tmp_path, caplog):
    url = (tmp_path / "bucket").as_uri()
    for version in ("v1", "v2"):
        ship(url, gated(Path(version), version))
    name = releases(url)[-1]["name"]
    harm(Path("bucket/versions", name, "gate.json"))
    agent = gated_agent(url)
    assert first_turn(agent) == ("unavailable", None) and "its checksum differs" in caplog.text
    assert not Path("cache/versions", name).exists()
    rollback(url)
    assert first_turn(agent) == ("taken", "v1")


def test_a_cache_that_cannot_be_written_is_named(remote):
    ship(remote, gated(Path("v1")))
    Path("cache").touch()
    with pytest.raises(AgentmwError, match="Set AGENTMW_CACHE"):
        followed(remote)


def test_a_cache_that_fills_up_is_not_blamed_on_the_pointer(remote, monkeypatch):
    def full(self, copy, parts):
        next(parts)
        raise OSError(errno.ENOSPC, "No space left on device")

    ship(remote, gated(Path("v1")))
    monkeypatch.setattr(FolderLocation, "put", full)
    with pytest.raises(AgentmwError, match=r"Cannot use the cache .*No space left"):
        followed(remote)


def test_a_cause_that_is_cut_short_shows_no_part_of_a_password():
    for length in range(150, 200):
        assert "Ses" not in following.cause_of(OSError(f"{'.' * length} sftp://ann:Sesame77@host/live"))


@pytest.mark.parametrize("fault", ["fails", "hangs"])
def test_runs_keep_their_release_while_the_store_is_away(remote, monkeypatch, fault):
    ship(remote, gated(Path("v1")))
    agent, is_back = gated_agent(remote), threading.Event()
    rollback(remote)
    pointer = Pointer.at(remote)
    read = pointer.location.read_index

    def away():
        if not is_back.wait(60 if fault == "hangs" else 0):
            raise AgentmwError("It is away.")
        return read()

    monkeypatch.setattr(pointer.location, "read_index", away)
    monkeypatch.setattr(registry, "READ_SECONDS", 0.01)
    assert first_turn(agent) == first_turn(agent) == ("taken", "v1")
    if fault == "fails":
        with pytest.raises(AgentmwError, match="away"):
            followed(remote)  # Training must not start from a release that may be out of date.
    is_back.set()
    pointer._reading.result()
    monkeypatch.setattr(registry, "READ_SECONDS", 60)
    assert first_turn(agent) == ("closed", None)


@pytest.mark.parametrize("end", ["#live", ""])
def test_a_gate_starts_with_its_database_down_or_misnamed_and_shows_no_password(end, caplog):
    pytest.importorskip("psycopg")
    with socket.socket() as closed, Recorder("runs.db") as recorder:
        closed.bind(("127.0.0.1", 0))
        agent = gated_agent(f"postgresql://ann:Sesame77@127.0.0.1:{closed.getsockname()[1]}/shop{end}")
        assert first_turn(agent, {"callbacks": [recorder]}) == ("unavailable", None)
    with Store("runs.db") as store:
        assert "Sesame77" not in caplog.text + repr(list(store.runs()))
    assert ("Cannot use the store" if end else "such as #live") in caplog.text


def test_a_password_reaches_no_result_and_no_file(postgres):
    url, password = f"{postgres}#live", make_url(postgres).password
    results = [ship(url, gated(Path(version), version)) for version in ("v1", "v2")]
    results += [rollback(url), releases(url), Path("comparison.json").read_text()]
    assert password not in json.dumps(results)


def test_two_pointers_and_the_runs_share_a_database(postgres):
    for name in ("gate", "model"):
        ship(f"{postgres}#{name}", gated(Path(name), name))
    with Recorder(postgres) as recorder:
        for name in ("gate", "model"):
            assert first_turn(gated_agent(f"{postgres}#{name}"), {"callbacks": [recorder]}) == ("taken", name)
    with Store(postgres) as store:
        assert len(store) == 2


def test_of_first_promotions_to_postgres_at_once_only_one_succeeds(postgres):
    url = f"{postgres}#live"
    jobs = [(name, passed(url, adapter(Path(name), name), f"{name}.json")) for name in "abcd"]
    with ThreadPoolExecutor(4) as pool:
        errors = [future.exception() for future in [pool.submit(promote, url, *job) for job in jobs]]
    assert sorted("is at version" in str(error) for error in errors) == [False, True, True, True]
    assert len(releases(url)) == 1


def test_a_promotion_that_another_overtakes_is_refused(pointer, monkeypatch):
    ship(pointer, adapter(Path("old"), "old"))
    slow, fast = (passed(pointer, adapter(Path(name), name), f"{name}.json") for name in ("slow", "fast"))
    keep = Pointer.keep

    def overtaken(*arguments):
        monkeypatch.setattr(Pointer, "keep", keep)
        promote(pointer, "fast", fast)
        keep(*arguments)

    monkeypatch.setattr(Pointer, "keep", overtaken)
    with pytest.raises(AgentmwError, match="is at version fast"):
        promote(pointer, "slow", slow)
    assert [each["version"] for each in releases(pointer)] == ["old", "fast"]


def test_a_candidate_that_changes_while_it_is_copied_is_refused(pointer, monkeypatch):
    ship(pointer, adapter(Path("old"), "old"))
    keep = Pointer.keep
    monkeypatch.setattr(Pointer, "keep", lambda *given: adapter(Path("new"), "newer") and keep(*given))
    with pytest.raises(AgentmwError, match="new differs"):
        ship(pointer, adapter(Path("new"), "new"))
    assert [each["version"] for each in releases(pointer)] == ["old"]


def test_a_place_that_cannot_hold_a_pointer_is_refused(tmp_path):
    comparison = passed("big", adapter(Path("new")))
    for name, cause in [
        (tmp_path.as_uri(), "exists and is not a pointer"),
        ("nowhere://bucket/live", "cannot be a pointer"),
        ("http://127.0.0.1:1/live", "cannot be a pointer"),
    ]:
        with pytest.raises(AgentmwError, match=cause):
            promote(name, "new", comparison)
    with pytest.raises(AgentmwError, match="is not a pointer"):
        rollback((tmp_path / "empty").as_uri())


def test_a_load_that_is_slow_to_fail_is_not_tried_at_every_turn(monkeypatch):
    def load(folder):
        tries.append(folder)
        now[0] += 1
        return small(folder) if len(tries) > 1 else 1 / 0

    tries, now = [], [0.0]
    monkeypatch.setattr(following, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    agent = gated_agent(gated(Path("v1")), load)
    assert first_turn(agent) == ("unavailable", None) and len(tries) == 1
    now[0] += following.REST
    assert first_turn(agent) == ("taken", "v1")


def test_a_gate_that_cannot_load_does_not_pass_as_harmless():
    def agent(name):
        graph = gated_agent(name)
        return lambda seed, config: bool(graph.invoke(REQUEST, config))

    with pytest.raises(AgentmwError, match="uncalibrated could not be loaded"):
        compare("live", adapter(Path("uncalibrated")), agent=agent, seeds=[0])
    with pytest.raises(AgentmwError, match="no policy at mistyped"):
        compare("live", "mistyped", agent=agent, seeds=[0])
    with pytest.raises(AgentmwError, match="Nothing has been promoted"):
        compare("live", Path("mistyped").absolute().as_uri(), agent=agent, seeds=[0])
    assert compare("live", gated(Path("v1")), agent=agent, seeds=[0])["tasks"] == 1
