import json
import random

from agentmw.train import SpaceSettings
from agentmw.train.engine.batches import Example
from agentmw.train.rollouts.record import Rollout
from agentmw.train.space.wins import Wins, winners


def run_of(token):
    """The last prompt does not continue the others, as after a summary."""
    prompts = [[1, token], [1, token, 3, 4], [1, token, 3, 4, 3, 5], [1, 6]]
    return [(Example(prompt, [3, 2]), [1.0, 0.0]) for prompt in prompts]


def test_the_latest_win_of_each_recent_task_survives_a_checkpoint(monkeypatch):
    monkeypatch.setattr("agentmw.train.space.wins.CAPACITY", 2)
    wins = Wins()
    for task, token in [(0, 10), (1, 11), (0, 12), (2, 13)]:
        wins.add(task, run_of(token))
    restored = Wins(json.loads(json.dumps(wins.state())))
    assert restored.sample(5, random.Random(0)) == wins.sample(5, random.Random(0))
    assert sorted(restored.sample(5, random.Random(0)), key=str) == [run_of(12), run_of(13)]


def test_on_a_scale_only_a_rollout_that_beat_another_is_a_win():
    def won(*rewards):
        scale = max(rewards) > 1
        group = [Rollout(0, ["turn"], reward, reward >= 1, success_unknown=scale) for reward in rewards]
        return [rollout.reward for rollout in winners(group)]

    assert (won(1, 1), won(0, 1), won(2, 2), won(2, 5)) == ([1, 1], [1], [], [5])


def test_replays_begin_after_a_third_of_the_steps_and_never_in_a_baseline():
    assert [*map(SpaceSettings(steps=6, replays=5).replays_in, range(6))] == [0, 0, 5, 5, 5, 5]
    assert SpaceSettings(variant="multi-action").replays_in(49) == 0
