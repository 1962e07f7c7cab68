"""Compare two candidates with the policy in use, promote the one that passes, roll back, and report.

These are exploration policies, so no model is needed. Adapters take the same steps.
It leaves its files, and report.html, in a new temporary folder.
"""

import tempfile
from pathlib import Path

from agentmw import AgentmwError, ExplorationSupervisor, Recorder
from agentmw.evaluate import compare, promote, releases, rollback
from agentmw.report import write_report

CANDIDATES = {
    "hasty": "def choose(search):\n    return [] if search.calls else [0]\n",
    "best_first": """
def choose(search):
    if not search.calls:
        return search.everything()
    return [tip.id for tip in search.open.values() if tip.id and tip.best == search.best]
""",
}


def attempt(brief):
    """A made-up problem, in which each branch improves at a pace of its own."""
    return brief["artifact"] + (brief["state"]["number"] + brief["branch"]) % 4


def search(policy, number, callbacks=()):
    node = ExplorationSupervisor(attempt, lambda work: work["artifact"], policy=policy, width=4, depth=3)
    return node.invoke({"seed": 0, "number": number}, {"callbacks": list(callbacks)})["exploration"]


folder = Path(tempfile.mkdtemp(prefix="agentmw-"))
store, live = folder / "runs.db", folder / "live"
with Recorder(store) as recorder:
    for number in range(40):
        search("full-grid", number, [recorder])

for name, source in CANDIDATES.items():
    candidate, evidence = folder / f"{name}.py", folder / f"{name}.json"
    candidate.write_text(source)
    comparison = compare("full-grid", candidate, worlds=store, margin=0.1, out=evidence)
    try:
        promote(live, candidate, evidence)
        print(f"{name} is promoted. {comparison['verdict']}")
    except AgentmwError as refusal:
        print(f"{name} is refused. {refusal}")

# `live` is a pointer. A node that is given it follows each promotion and rollback, with no restart.
print("Promoted: {attempts} attempts, score {score}".format(**search(live, 100)))
rollback(live)
print("Rolled back: {attempts} attempts, score {score}".format(**search(live, 100)))
for release in releases(live):
    print(release["version"], "in use" if release["in_use"] else "rolled back")

report = write_report(store, folder / "report.html", comparisons=sorted(folder.glob("*.json")))
print(f"Open {report['out']}")
