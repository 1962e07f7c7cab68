"""The share of branches that a job drops when its judge fails and its user varies. `pytest -s` prints it."""

from dataclasses import replace

import pytest

from agentmw.train import train_appo
from tests.train.appo.conftest import novice  # noqa: F401
from tests.train.appo.test_real_graph import ONLINE, shop

ARMS = {"defaults": {}, "no retries": {"retries": 0}, "a model that is not replayed": {"cache": False}}


@pytest.mark.parametrize("arm", ARMS)
@pytest.mark.parametrize("variant", ["appo", "forks"])
def test_retries_and_replay_keep_the_dropped_share_under_5_percent(novice, tmp_path, variant, arm):  # noqa: F811
    graphs = shop(lambda call: call % 10 == 0, **ARMS[arm])
    online = replace(ONLINE, variant=variant, steps=6, tasks=16 if variant == "forks" else 8)
    summary = train_appo(None, novice, tmp_path / "out", env=graphs, online=online, reward="stars")
    dropped, branches = summary["dropped_branches"], summary["branches"]
    print(f"\n{variant}, {arm}: {dropped} of {branches} branches dropped, {summary['retries']} retries")
    assert branches >= 50 and (dropped < 0.05 * branches) == (arm == "defaults")
