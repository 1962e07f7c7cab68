import math

import pytest

from agentmw import ExplorationSupervisor
from agentmw.explore import circle_packing
from agentmw.models import ScriptedModel


def search(problem, **grid):
    return ExplorationSupervisor(problem.attempt, problem.evaluate, **grid).invoke({"seed": problem.seed})


def test_the_numerical_worker_finds_the_known_optimum_for_two_circles():
    result = search(circle_packing(2), width=4, depth=4)["exploration"]
    assert result["failures"] == 0
    assert 0.995 < result["score"] / (2 - math.sqrt(2)) <= 1 + 1e-8


@pytest.mark.parametrize(
    ("circles", "error"),
    [
        ([[0.3, 0.3, 0.3], [0.7, 0.7, 0.3]], "overlap"),
        ([[0.1, 0.5, 0.2], [0.8, 0.8, 0.1]], "not inside"),
        ([[0.5, 0.5, 0.5], [0.5, 0.5, -0.6]], "not inside"),
        ([[0.5, 0.5, 0.5], [math.nan, 0.5, 0.4]], "not inside"),
        ([[0.5, 0.5, 0.5]], "expected 2"),
    ],
)
def test_the_evaluator_rejects_an_invalid_packing(circles, error):
    assert error in circle_packing(2).evaluate({"artifact": {"circles": circles}})["error"]


def test_a_models_program_runs_in_the_sandbox_and_its_error_goes_back():
    replies = [
        "```python\nimport subprocess\n```",
        "Corners.\n```python\ncircles = [[r, r, 0.29] for r in (0.29, 0.71)]\n```",
    ]
    model = ScriptedModel(replies=replies)
    result = search(circle_packing(2, model=model), width=1, depth=2)["exploration"]
    assert (result["score"], result["failures"]) == (0.58, 1)
    assert "Result: ModuleNotFoundError" in model.prompts[1][0].text
