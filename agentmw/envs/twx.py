"""TextWorldExpress games, forked by replay inside one shared JVM.

The package's own wrapper starts a JVM for every environment, so this talks to its Java interface.
"""

import atexit
import json
import shutil
import threading
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

from py4j.java_gateway import GatewayParameters, JavaGateway, launch_gateway
from textworld_express.constants import BASEPATH, JAR_PATH

from agentmw.envs.forking import replay
from agentmw.envs.protocol import Action, Outcome
from agentmw.envs.text import TextGame, command
from agentmw.errors import AgentmwError

FOLDS = ("train", "dev", "test")

# The engines are not documented as thread-safe, and a call takes under a millisecond.
_JVM = threading.RLock()
# Loading a game's data costs over ten times as much as starting an episode, so closed games leave theirs.
_idle: defaultdict[tuple[str, str], list[Any]] = defaultdict(list)


class TextWorldExpressGame(TextGame):
    """`options` are the game's integer parameters, and `fold`."""

    forking = "replay"

    def __init__(self, name: str, seed: int, options: dict[str, Any]) -> None:
        self._name, self._seed, self._options = name, seed, options
        self._fold = options.get("fold", "train")
        parameters = {key: value for key, value in options.items() if key != "fold"}
        if self._fold not in FOLDS:
            raise AgentmwError(f"TextWorldExpress has no fold {self._fold!r}. Use one of {FOLDS}.")
        for key, value in {"seed": seed, **parameters}.items():
            # The engine would silently ignore any other parameter.
            if type(value) is not int or not 0 <= value < 2**31:
                raise AgentmwError(f"{key} must be a whole number from 0 to 2**31 - 1, but is {value!r}.")
        self._kind = (name, ",".join(f"{key}={value}" for key, value in sorted(parameters.items())))
        self._history: list[tuple[Action, Outcome]] = []
        with _JVM:
            self._engine = _take_engine(*self._kind)
            self._view = json.loads(self._engine.generateNewGameJSON(seed, self._fold, False))
            self.task = _compact(f"{self._engine.getTaskDescription()}\n{self._view['observation']}")

    def _play(self, text: str) -> Outcome:
        if self._engine is None:
            raise AgentmwError("This game was closed. Open another with `make_env`.")
        # A chunk must stop at a command that the game does not know, and only the menu says which those are.
        if text not in self._view["validActions"]:
            return Outcome("That is not a valid command here.", failed=True, score=self._last.score)
        with _JVM:
            view = self._view = json.loads(self._engine.stepJSON(text))
        won = not view["taskfailure"] and (view["tasksuccess"] or view["score"] >= 1)
        done = won or view["taskfailure"]
        outcome = Outcome(_compact(view["observation"]), done=done, won=won, score=view["score"])
        self._history.append((command(text), outcome))
        return outcome

    def legal_actions(self) -> Sequence[Action]:
        return [] if self._last.done else [command(text) for text in sorted(set(self._view["validActions"]))]

    def gold_path(self) -> Sequence[Action] | None:
        with _JVM:
            engine = _take_engine(*self._kind)
            engine.generateNewGameJSON(self._seed, self._fold, True)
            path = [command(text) for text in engine.getGoldActionSequence()]
            _idle[self._kind].append(engine)
        return path or None

    def fork(self) -> "TextWorldExpressGame":
        return replay(TextWorldExpressGame(self._name, self._seed, self._options), self.task, self._history)

    def close(self) -> None:
        with _JVM:
            if self._engine is not None:
                _idle[self._kind].append(self._engine)
                self._engine = None


def _compact(text: str) -> str:
    return "\n".join(" ".join(line.split()) for line in text.splitlines() if line.strip())


def _take_engine(name: str, parameters: str) -> Any:
    if idle := _idle[name, parameters]:
        return idle.pop()
    engine = _gateway().jvm.textworldexpress.runtime.PythonInterface()
    if problem := engine.load(name, parameters):
        raise AgentmwError(f"TextWorldExpress could not load {name!r}: {_compact(problem)}")
    return engine


@cache
def _gateway() -> Any:
    """Start the JVM. It listens on loopback, asks for a token, and ends with this process."""
    java = shutil.which("java")
    if java is None:
        raise AgentmwError(
            "TextWorldExpress needs Java, and `java` is not on the PATH. Install a Java runtime."
        )
    port, token, process = launch_gateway(
        java_path=java, classpath=JAR_PATH, cwd=BASEPATH, die_on_exit=True, enable_auth=True, return_proc=True
    )
    gateway = JavaGateway(gateway_parameters=GatewayParameters(port=port, auth_token=token))

    @atexit.register
    def stop() -> None:
        gateway.shutdown()
        process.kill()
        process.wait()

    return gateway
