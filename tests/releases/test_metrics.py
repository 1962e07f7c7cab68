"""What the real OpenTelemetry SDK receives."""

from collections import Counter
from pathlib import Path

import pytest
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from agentmw import Recorder
from agentmw.evaluate import rollback
from agentmw.middleware import LookaheadMiddleware
from agentmw.runs import writer
from tests.gate.parts import gated
from tests.lookahead.test_acting import OPENING, serve
from tests.releases.parts import first_turn, gated_agent, ship


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Gives a metric's points for a policy, by some of their attributes. A process has one provider."""
    first_turn(gated_agent(gated(tmp_path_factory.mktemp("gates") / "too-early")))
    assert not isinstance(metrics.get_meter_provider(), MeterProvider)
    metrics.set_meter_provider(MeterProvider([reader := InMemoryMetricReader()]))

    def read(name, policy=None, *by):
        (resource,) = reader.get_metrics_data().resource_metrics
        (scope,) = (each for each in resource.scope_metrics if each.scope.name == "agentmw")
        points = (
            point for metric in scope.metrics if metric.name == name for point in metric.data.data_points
        )
        found = Counter()
        for point in points:
            if point.attributes.get("agentmw.policy") == policy:
                found[tuple(point.attributes[f"agentmw.{key}"] for key in by)] += point.value
        return dict(found)

    return read


def test_nothing_is_counted_before_the_application_sets_a_provider(read):
    assert read("agentmw.decisions", "too-early") == {}


def test_a_gates_decisions_savings_and_release_follow_its_pointer(read):
    agent, in_use = gated_agent("counted"), []
    changes = [list, *(lambda v=v: ship("counted", gated(Path(v), v)) for v in ("v1", "v2"))]
    for change in [*changes, lambda: rollback("counted")]:
        change()
        first_turn(agent)
        in_use.append(read("agentmw.release", "counted", "version"))
    assert in_use == [{(version,): 1} for version in ("none", "v1", "v2", "v1")]
    assert read("agentmw.decisions", "counted", "kind", "version", "decision") == {
        ("gate", "none", "closed"): 2,
        ("gate", "v1", "taken"): 2,
        ("gate", "v1", "unusable"): 2,
        ("gate", "v2", "taken"): 1,
        ("gate", "v2", "unusable"): 1,
    }
    assert read("agentmw.calls.saved", "counted", "version") == {("v1",): 2, ("v2",): 1}


def test_a_gate_in_shadow_saves_nothing(read):
    first_turn(gated_agent(gated(Path("shadowed")), shadow=True))
    assert read("agentmw.decisions", "shadowed", "decision", "shadow")["taken", True] == 1
    assert read("agentmw.calls.saved", "shadowed") == {}


def test_look_ahead_counts_the_turns_that_it_took(read, shop_policy):
    Path("ahead").symlink_to(shop_policy)
    messages, model = serve([LookaheadMiddleware("ahead", timeout=60)])
    turns = sum(message.type == "ai" for message in messages[len(OPENING) :])
    assert read("agentmw.decisions", "ahead", "kind") == {("lookahead",): turns}
    assert read("agentmw.calls.saved", "ahead") == {(): turns - len(model.prompts)} != {(): 0}


def test_lost_records_are_counted(read, monkeypatch):
    before = read("agentmw.records.lost")[()]
    monkeypatch.setattr(writer, "MAX_PENDING", 0)
    with Recorder("runs.db") as recorder:
        first_turn(gated_agent("lossy"), {"callbacks": [recorder]})
    assert read("agentmw.records.lost")[()] - before == recorder.lost > 0
