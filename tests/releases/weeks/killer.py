"""For each line of input, a promotion is killed one step later than the last. Prints how each ended."""

import os
import signal
import sys
from itertools import count

from sqlalchemy import Engine, Pool, event

import agentmw.releases.postgres
import agentmw.runs.postgres  # noqa: F401, so that each child need not import them
from agentmw.evaluate import promote


def kill_at(last):
    """A step is a statement, a commit, or the end of a transaction."""
    steps = count(1)

    def step(*arguments):
        if next(steps) == last:
            os.kill(os.getpid(), signal.SIGKILL)

    for target, name in [(Engine, "before_cursor_execute"), (Engine, "commit"), (Pool, "checkin")]:
        event.listen(target, name, step)


for last, _ in enumerate(sys.stdin, 1):
    if not (child := os.fork()):
        kill_at(last)
        promote(*sys.argv[1:])
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
