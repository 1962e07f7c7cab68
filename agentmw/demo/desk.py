"""A support desk: one ticket, and tools that act on a SQLite database of orders."""

import random
import sqlite3
from dataclasses import replace

from langchain_core.tools import ToolException

from agentmw.envs import Action, Outcome, ToolEnvironment, read_only

REQUESTS = {
    "cancel": ["Please cancel order {}.", "I no longer want order {}.", "Order {} was a mistake. Stop it."],
    "damage": ["Order {} arrived broken.", "The item in order {} is damaged.", "I got order {} in pieces."],
}
# The desk's rules, which only the teacher is told: what each request needs, by the state of its order.
REMEDIES = {
    ("cancel", "packing"): ["cancel", "refund"],
    ("cancel", "shipped"): ["escalate"],
    ("damage", "in stock"): ["resend"],
    ("damage", "sold out"): ["refund", "escalate"],
}

_SCHEMA = """
CREATE TABLE orders (id TEXT PRIMARY KEY, customer TEXT, state TEXT);
CREATE TABLE events (action TEXT, subject TEXT);
"""


def order_for(seed: int) -> str:
    """367 is coprime to 900, so each of 900 seeds has an order of its own."""
    return f"A{100 + seed * 367 % 900}"


class Desk(ToolEnvironment):
    """The ticket is won if, when it is closed, the database holds the right changes and no others."""

    def __init__(self, seed: int) -> None:
        rng = random.Random(seed)
        request, state = list(REMEDIES)[seed % len(REMEDIES)]
        order, customer = order_for(seed), f"C{rng.randrange(10, 100)}"
        self._expected = [*((action, order) for action in REMEDIES[request, state]), ("notify", customer)]
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        self._db.executescript(_SCHEMA)
        self._db.execute("INSERT INTO orders VALUES (?, ?, ?)", (order, customer, state))
        changes = [self.cancel, self.refund, self.resend, self.escalate, self.notify]
        task = rng.choice(REQUESTS[request]).format(order)
        super().__init__([read_only(self.lookup), *changes, self.resolve], task=task)

    def lookup(self, order_id: str) -> str:
        """Read an order."""
        row = self._db.execute("SELECT state, customer FROM orders WHERE id = ?", (order_id,)).fetchone()
        if row is None:
            raise ToolException("no such order")
        return "{}, customer {}".format(*row)

    def cancel(self, order_id: str) -> str:
        """Stop it."""
        return self._change("cancel", order_id)

    def refund(self, order_id: str) -> str:
        """Pay it back."""
        return self._change("refund", order_id)

    def resend(self, order_id: str) -> str:
        """Ship it again."""
        return self._change("resend", order_id)

    def escalate(self, order_id: str) -> str:
        """Tell a manager."""
        return self._change("escalate", order_id)

    def notify(self, customer_id: str) -> str:
        """Email the customer."""
        return self._change("notify", customer_id)

    def resolve(self) -> str:
        """Close the ticket."""
        return "closed"

    def step(self, action: Action) -> Outcome:
        outcome = super().step(action)
        if action.tool != "resolve" or outcome.failed:
            return outcome
        events = self._db.execute("SELECT action, subject FROM events").fetchall()
        return replace(outcome, done=True, won=sorted(events) == sorted(self._expected))

    def close(self) -> None:
        self._db.close()

    def _change(self, action: str, subject: str) -> str:
        column = "customer" if action == "notify" else "id"
        query = f"INSERT INTO events SELECT ?, {column} FROM orders WHERE {column} = ?"
        if not self._db.execute(query, (action, subject)).rowcount:
            raise ToolException(f"{subject} is not known")
        return "ok"
