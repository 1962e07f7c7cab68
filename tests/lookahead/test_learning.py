import json
import subprocess
import sys

import pytest
from langchain.agents import create_agent
from typer.testing import CliRunner

from agentmw import AgentmwError, Recorder
from agentmw.cli.app import app
from agentmw.demo.shop import READ_ONLY, TOOLS, Customer, clerk
from agentmw.evaluate import compare, estimate_savings, promote, rollback
from agentmw.logs import analyze, import_logs
from agentmw.logs.replay.transcripts import Logs
from agentmw.lookahead.history import History
from agentmw.lookahead.policy import LookaheadPolicy
from agentmw.messages import plain_messages
from agentmw.middleware import LookaheadMiddleware
from agentmw.runs import Store
from agentmw.train import train_lookahead
from tests.lookahead.talks import chat, stored


def agentmw(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def ticket(n):
    """The user leaves out the #, and a date is given in words."""
    day = 1 + n % 28
    args = {
        "ticket": f"#T{1000 + n}",
        "since": f"2024-03-{day:02} 00:00:00",
        "limit": 20,
        "tags": [f"L{n:03}"],
    }
    return chat(
        f"What is new on T{1000 + n} (L{n:03}) since March {day}, 2024?",
        ("get_notes", args, "none"),
        "Nothing.",
    )


def test_the_command_shows_what_it_learned_and_needs_no_schemas_or_torch(tmp_path):
    store = stored(tmp_path, map(ticket, range(30)))
    code = "import sys; sys.modules['torch'] = None; from agentmw.cli.app import main; main()"
    command = [sys.executable, "-c", code, "train", "lookahead", "--store", store, "--read-only", "get_*"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    for line in (
        "ticket from the user's words: 5 capitals or digits, with '#' before it",
        "since from the user's words: a date, with ' 00:00:00' after it",
        "limit from the constant 20",
        "50.0%",
        "The logs have no tool schemas for get_notes",
    ):
        assert line in printed
    assert sorted(path.name for path in (tmp_path / "lookahead").iterdir()) == ["lookahead.json", "trees.txt"]


def test_a_policy_keeps_no_customers_data_and_the_same_logs_give_the_same_one(tmp_path):
    talks = [
        chat(
            f"Mail ada@example.com about job {n}",
            ("get_user", {"email": "ada@example.com"}, "Lovelace"),
            "Ok",
        )
        | {"task_id": f"account-{n}"}
        for n in range(12)
    ]
    store = stored(tmp_path, talks)
    first, second = (train_lookahead(store, tmp_path / out, read_only=["get_*"]) for out in "ab")
    kept = "".join(path.read_text() for path in (tmp_path / "a").iterdir()).lower()
    assert first["threshold"] and first["version"] == second["version"]
    assert not any(word in kept for word in ("ada@", "lovelace", "account-"))


def test_a_busy_customers_name_is_no_constant_and_a_schemas_choice_is(tmp_path):
    view = {"type": "object", "properties": {"view": {"enum": ["full", "brief"]}}}
    tools = [{"type": "function", "function": {"name": "get_plans", "parameters": view}}]
    calls = [("get_account", {"name": "acme"}, "ok"), ("get_plans", {"view": "full"}, "ok")]
    store = stored(tmp_path, [chat(f"Hello {n}", *calls, "Bye") | {"tools": tools} for n in range(12)])
    learned = train_lookahead(store, tmp_path / "out", read_only=["get_*"])["tools"]
    assert {tool: found["arguments"] for tool, found in learned.items()} == {
        "get_plans": {"view": ["the constant full"]}
    }


@pytest.mark.parametrize(
    ("yes", "no"), [('{"verified": true}', '{"verified": false}'), ("PIN accepted", "Wrong PIN")]
)
def test_an_identification_that_says_no_without_an_error_unlocks_nothing(tmp_path, yes, no):
    def talk(n, verdict):
        return chat(f"Chart {n}", ("verify", {"id": n}, verdict), ("get_chart", {"id": n}, "ok"), "Bye")

    store = stored(tmp_path, [talk(n, yes) for n in range(1000, 1012)])
    train_lookahead(store, tmp_path / "out", read_only=["get_*"])
    policy = LookaheadPolicy.load(tmp_path / "out")
    histories = (History({"get_chart"}, talk(2000, verdict)["messages"][:3]) for verdict in (yes, no))
    assert [len(policy.guesses(history, {"get_chart"})) for history in histories] == [1, 0]


def test_a_lookup_that_costs_more_than_it_saves_is_not_made(tmp_path):
    """Nine times in ten it is needed. The tenth conversation is long, and would carry it throughout."""
    wanted = chat("Hello", ("get_manual", {}, "page " * 9000), "Bye")
    unwanted = chat("Hello", "Yes?", *["More", "Yes?"] * 30)
    store = stored(tmp_path, [(wanted if n % 10 else unwanted) | {"task_id": n} for n in range(40)])
    result = train_lookahead(store, tmp_path / "out", read_only=["get_*"], hold_out=0, min_needed=0.5)
    assert result["threshold"] is None and result["savings"]["calls"]["saved"] == 0
    assert result["notes"][0].startswith("Nothing is worth looking up ahead")
    assert result["curve"][-1]["calls"] > 0 > result["curve"][-1]["dollars"]


@pytest.mark.parametrize(
    ("talks", "options", "cause"),
    [
        ([chat(f"Hi {n}", "Hello") for n in range(12)], {}, "have no tool calls"),
        (map(ticket, range(5)), {}, "too few tasks to learn from: 5"),
        (
            map(ticket, range(12)),
            {"read_only": ["fetch_*"]},
            "matches the read-only name 'fetch_.'.*get_notes",
        ),
        (map(ticket, range(12)), {"read_only": []}, "Which tools are read-only.*may be: get_notes"),
        (map(ticket, range(12)), {"read_only": [], "confirm": lambda tools: False}, "Which tools"),
        (map(ticket, range(12)), {"price": "2,x"}, "neither a known model's name nor three numbers"),
        (
            [chat("Go" + "!" * n, ("get_x", {"q": f"n{n}"}, "ok"), "Ok") for n in range(12)],
            {},
            "Nothing is worth",
        ),
    ],
)
def test_what_cannot_be_learned_is_refused_with_its_cause(tmp_path, talks, options, cause):
    with pytest.raises(AgentmwError, match=cause):
        train_lookahead(stored(tmp_path, talks), tmp_path / "out", **{"read_only": ["get_*"]} | options)
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def production(shop_policy, tmp_path_factory):
    """The store, and each thread's messages and count of model calls."""
    store, model, threads = tmp_path_factory.mktemp("production") / "runs.db", clerk(), []
    agent = create_agent(model, TOOLS, middleware=[LookaheadMiddleware(shop_policy, control=0.5)])
    with Recorder(store) as recorder:
        for number in range(100, 132):
            before = len(model.prompts)
            messages = Customer(number).talk_to(agent, {"callbacks": [recorder]})
            threads.append((messages, len(model.prompts) - before))
    return store, threads


def is_control(messages):
    (alone,) = {m.response_metadata["lookahead"]["decision"] == "control" for m in messages if m.type == "ai"}
    return alone


def test_analyze_measures_the_saving_against_the_threads_left_alone(production):
    store, threads = production
    served, alone = (
        [calls for messages, calls in threads if is_control(messages) == flag] for flag in (0, 1)
    )
    report = json.loads(agentmw("analyze", "--store", store, "--json"))
    measured = report["money"]["production"]
    assert (measured["threads"], measured["control_threads"]) == (len(served), len(alone))
    assert report["rounds"] == report["money"]["spent"]["calls"] == sum(served) + sum(alone)
    share, (low, high) = measured["calls"]["share"], measured["calls"]["interval"]
    assert share == pytest.approx(1 - (sum(served) / len(served)) / (sum(alone) / len(alone)))
    assert 0 < low < share < high < 1
    assert "Look-ahead in production" in agentmw("analyze", "--store", store)


def test_retraining_leaves_out_every_thread_that_it_could_act_in(production, tmp_path):
    store, threads = production
    alone = sum(is_control(messages) for messages, _ in threads)
    result = train_lookahead(store, tmp_path / "next", read_only=READ_ONLY, hold_out=0)
    assert result["conversations"] == alone and f"{32 - alone} conversations were left out" in str(
        result["notes"]
    )
    # Another tracer keeps none of our notes, but it keeps the calls' ids.
    exported = stored(tmp_path, [{"messages": plain_messages(messages)} for messages, _ in threads])
    with Store(exported) as opened:
        assert len(Logs(opened.runs()).transcripts) == alone


def test_shadow_says_how_many_lookups_the_model_went_on_to_make(shop_policy, tmp_path):
    agent = create_agent(model := clerk(), TOOLS, middleware=[LookaheadMiddleware(shop_policy, shadow=True)])
    with Recorder(tmp_path / "runs.db") as recorder:
        for number in range(100, 104):
            Customer(number).talk_to(agent, {"callbacks": [recorder]})
    with Store(tmp_path / "runs.db") as store:
        shadow = estimate_savings(store)["shadow"]
        assert analyze(store.runs())["rounds"] == len(model.prompts)
        assert len(Logs(store.runs()).transcripts) == 4
    assert shadow["lookups"] >= 12 and 0.7 < shadow["needed"] <= 1


def test_a_policy_is_compared_on_its_held_out_tasks_promoted_and_rolled_back(
    shop_store, shop_policy, tmp_path
):
    live, out, model = tmp_path / "live", tmp_path / "comparison.json", clerk()
    agent = create_agent(model, TOOLS, middleware=[LookaheadMiddleware(live)])

    def note():
        return Customer(100).talk_to(agent)[-1].response_metadata["lookahead"]

    assert note()["decision"] == "closed"
    result = compare("logged", shop_policy, store=shop_store, out=out)
    assert result["passed"] and result["tasks"] == 10 and result["figures"]["rounds"]["interval"][1] < 0
    assert "assumed not to ask again" in result["notes"][-1]
    version = promote(live, shop_policy, out)["version"]
    assert note()["policy"] == version
    assert not compare(live, "logged", store=shop_store)["passed"]
    rollback(live)
    assert note()["decision"] == "closed"


def test_real_logs_teach_the_identification_that_they_put_first(shared_data, tmp_path):
    from agentmw.lookahead.examples import learn_rules

    import_logs([shared_data / "logs/tau2/retail.jsonl.gz"], tmp_path / "runs.db")
    with Store(tmp_path / "runs.db") as store:
        logs = Logs(store.runs(), 60)
    rules = learn_rules(logs.transcripts, frozenset(t for t in logs.tools if t.startswith(("get", "find"))))
    finders = {"find_user_id_by_email", "find_user_id_by_name_zip"}
    for tool in ("get_user_details", "get_order_details", "get_product_details"):
        assert any(set(group) <= finders for group in rules.after[tool])
