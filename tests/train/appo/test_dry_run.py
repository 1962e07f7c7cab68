from agentmw.train import AppoSettings, Settings, train_appo
from tests.train.appo.parts import Low, metrics


def test_a_dry_run_plays_the_first_step_and_keeps_no_rollout(novice, tmp_path):
    online = AppoSettings(steps=3, tasks=2, updates=1, rollouts=6, branches=2, max_rounds=2, max_tokens=16)
    options = {"env": Low, "reward": "score", "seeds": range(10), "online": online}
    options["settings"] = Settings(full_weights=True)
    planned = train_appo(None, novice, tmp_path / "out", record=tmp_path / "kept.db", dry_run=True, **options)
    assert not list(tmp_path.iterdir())
    train_appo(None, novice, tmp_path / "out", **options)
    first = metrics(tmp_path / "out")[0]
    assert (planned["steps"], planned["rollouts"]) == (3, 3 * first["rollouts"])
    assert planned["generated_tokens"] == 3 * first["generated_tokens"]
