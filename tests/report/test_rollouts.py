from agentmw.report import write_report
from agentmw.runs import Run
from agentmw.train.rollouts.record import Rollout
from agentmw.train.rollouts.recording import as_run
from tests.report.parts import rolled_out, stored, unpacked


def test_a_rollout_shows_its_task_branches_and_the_success_that_the_user_defined(tmp_path):
    write_report(stored(tmp_path / "runs.db", *rolled_out()), out := tmp_path / "report.html")
    summary, (judged, dropped) = unpacked(out), unpacked(out, "block-0")
    assert (summary["overview"]["reward"], summary["overview"]["success"]) == ("success", 0)
    assert [run["rewards"] for run in summary["runs"]] == [{"reward": 2, "stars": 2, "success": 0}, {}]
    assert summary["runs"][0]["metadata"] == [["step", "3"], ["split", "training"]]
    assert judged["rollout"]["task"] == [["Hi", "Hi"]] and dropped["errors"] == ["Hi"]
    shown = [
        (
            each["round"],
            each["token"],
            each["reward"],
            each["failure"],
            [entry["text"] for entry in each["entries"]],
        )
        for each in judged["rollout"]["branches"]
    ]
    assert shown == [(1, 1, 5, "", ["c", "After c", "d"]), (2, 0, 0, "Hi", ["Hi"])]
    assert [entry["text"] for entry in judged["entries"]] == ["Hi", "a", "After a", "b"]


def test_a_scale_without_a_success_shows_none(tmp_path):
    early, late = (Rollout(0, [], reward, True, success_unknown=reward > 1) for reward in (1, 4))
    write_report(stored(tmp_path / "runs.db", as_run(early), as_run(late)), out := tmp_path / "report.html")
    overview = unpacked(out)["overview"]
    assert (overview["reward"], overview["success"], overview["rewards"]["reward"]["mean"]) == (
        None,
        None,
        2.5,
    )


def test_among_other_runs_the_usual_reward_decides(tmp_path):
    store = stored(tmp_path / "runs.db", *rolled_out(), Run(rewards={"reward": 1}))
    write_report(store, tmp_path / "report.html")
    assert unpacked(tmp_path / "report.html")["overview"]["reward"] == "reward"
