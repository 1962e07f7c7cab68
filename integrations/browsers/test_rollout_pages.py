"""A trainer's rollouts in the report, with markup wherever the user's text goes."""

from agentmw.report import write_report
from agentmw.runs import Run
from agentmw.train.rollouts.record import Rollout
from agentmw.train.rollouts.recording import as_run
from integrations.browsers.reports import BRANCHING, MARKUP
from tests.gate.parts import adapter
from tests.report.parts import reply, rolled_out, stored, with_metrics


def test_rollouts_can_be_read(viewer, tmp_path):
    row = {"step": 1, "reward": 2, f"rewards/{MARKUP}": 2, "retries": 0, "dropped_rollouts": 1}
    trained = with_metrics(adapter(tmp_path / "adapter"), row)
    judged, dropped = rolled_out(MARKUP)
    write_report(stored(tmp_path / "runs.db", judged, dropped), tmp_path / "report.html", adapters=trained)
    with viewer.watching(tmp_path / "report.html"):
        viewer.open("run", id=judged.id)
        assert viewer.texts("span, pre", "Task") == [MARKUP, MARKUP]
        assert viewer.texts("summary", "Branches") == [
            "Round 1, after 1 token: reward 5 (+3)",
            "Round 2, after 0 tokens: reward 0 (-2)",
        ]
        assert viewer.texts("pre", "Branches") == ["c", "After c", "d", MARKUP, MARKUP]
        viewer.follow("a", "rollouts in this step")
        assert viewer.texts("th")[4:6] == ["step", "reward"]
        assert sorted(cells[4:6] for cells in viewer.rows(None)) == [["3", "2"], ["3", "\N{EN DASH}"]]
        viewer.open("run", id=dropped.id)
        assert "failed, and was dropped" in viewer.texts("main")[0] and viewer.texts("pre.bad") == [MARKUP]
        viewer.open("training")
        assert viewer.texts("h2") == ["Reward", f"Reward: {MARKUP}", "Dropped rollouts"]
        viewer.open("overview")
        assert viewer.tiles()["success"] == "0%" and "a conversation" not in viewer.tiles()
        viewer.open("overview", by="task")
        assert [cells[2] for cells in viewer.rows("Groups")] == ["0%"]


def test_a_scale_without_a_success_shows_none(viewer, tmp_path):
    rows = {"step": 1, "reward": 1, "success": 1}, {"step": 2, "reward": 4, "success_unknown": 1}
    trained = with_metrics(adapter(tmp_path / "adapter"), *rows)
    run = as_run(Rollout(0, [], 4, True, success_unknown=True))
    write_report(stored(tmp_path / "runs.db", run), tmp_path / "scale.html", adapters=trained)
    with viewer.watching(tmp_path / "scale.html"):
        viewer.open("overview")
        assert viewer.tiles()["success"] == "\N{EN DASH}" and "graph's reward" in viewer.texts("main")[0]
        viewer.open("training")
        assert viewer.texts("h2") == ["Reward"]


def test_tokens_ranked_by_influence_are_shaded_by_their_score(viewer, tmp_path):
    scores = {"ranked_by": "influence", "influence": [1, 0, 0.5], "score": [1, 0, 0.25]}
    run = Run(steps=[reply("Go.", "Done.", meta={"branching": BRANCHING | scores})])
    write_report(stored(tmp_path / "runs.db", run), tmp_path / "influence.html")
    with viewer.watching(tmp_path / "influence.html"):
        viewer.open("run", id=run.id)
        assert "uncertainty and influence" in viewer.texts("p", "Conversation")[0]
        first, *_, last = viewer.each(".tokens span", "span => [span.title, span.style.backgroundColor]")
        assert first == ["entropy 0.5, influence 1, score 1", "rgba(245, 158, 11, 0.8)"]
        assert last[1].endswith("0.2)")
