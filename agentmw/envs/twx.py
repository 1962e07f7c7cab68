"""TextWorldExpress games, forked by replay inside one shared JVM.

The package's own wrapper starts a JVM for every environment, so this talks to its Java interface. Games that
are open side by side in a JVM can disturb each other (`sorting` loses its objects), so only one is. The
others are just their histories, and are replayed when their turn comes, at under a millisecond a step.
"""

import atexit
import copy
import json
import shutil
import threading
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, ClassVar, Self

from py4j.java_gateway import GatewayParameters, JavaGateway, launch_gateway
from textworld_express.constants import BASEPATH, JAR_PATH

from agentmw.envs.forking import require_same
from agentmw.envs.protocol import Action, Outcome
from agentmw.envs.text import TextGame, command, compact
from agentmw.errors import AgentmwError

FOLDS = ("train", "dev", "test")

_JVM = threading.Lock()


class TextWorldExpressGame(TextGame):
    """`options` are the game's integer parameters, and `fold`."""

    forking = "replay"
    _in_jvm: ClassVar["TextWorldExpressGame | None"] = None

    def __init__(self, name: str, seed: int, options: dict[str, Any]) -> None:
        self._seed = seed
        self._fold = options.get("fold", "train")
        parameters = {key: value for key, value in options.items() if key != "fold"}
        if self._fold not in FOLDS:
            raise AgentmwError(f"TextWorldExpress has no fold {self._fold!r}. Use one of {FOLDS}.")
        for key, value in {"seed": seed, **parameters}.items():
            # The engine would silently ignore any other parameter.
            if type(value) is not int or not 0 <= value < 2**31:
                raise AgentmwError(f"{key} must be a whole number from 0 to 2**31 - 1, but is {value!r}.")
        self._kind = (name, ",".join(f"{key}={value}" for key, value in sorted(parameters.items())))
        self._history: tuple[tuple[str, str], ...] = ()
        with _JVM:
            self._view = self._restart()
            self._opening = self._view["observation"]
            self.task = compact(f"{_engine(*self._kind).getTaskDescription()}\n{self._opening}")
            TextWorldExpressGame._in_jvm = self

    def _play(self, text: str) -> Outcome:
        # A chunk must stop at a command that the game does not know, and only the menu says which those are.
        if text not in self._view["validActions"]:
            return Outcome("That is not a valid command here.", failed=True, score=self._last.score)
        with _JVM:
            if self._in_jvm is not self:
                require_same("the start", self._opening, self._restart()["observation"])
                for earlier, recorded in self._history:
                    require_same(repr(earlier), recorded, self._send(earlier)["observation"])
            view = self._view = self._send(text)
            self._history += ((text, view["observation"]),)
            TextWorldExpressGame._in_jvm = self
        won = not view["taskfailure"] and (view["tasksuccess"] or view["score"] >= 1)
        done = won or view["taskfailure"]
        return Outcome(compact(view["observation"]), done=done, won=won, score=view["score"])

    def legal_actions(self) -> Sequence[Action]:
        return [] if self._last.done else [command(text) for text in sorted(set(self._view["validActions"]))]

    def gold_path(self) -> Sequence[Action] | None:
        """The game's own solution, less the invalid commands and the moves after the win that it can hold."""
        with _JVM:
            view = self._restart(gold=True)
            proposed = [command(text) for text in _engine(*self._kind).getGoldActionSequence()]
        trial = self.fork()
        trial._view, trial._history, trial._last = view, (), TextGame._last
        path = [action for action in proposed if not trial.step(action).failed]
        return path if trial._last.won else None

    def fork(self) -> Self:
        return copy.copy(self)

    def _restart(self, *, gold: bool = False) -> Any:
        TextWorldExpressGame._in_jvm = None
        return json.loads(_engine(*self._kind).generateNewGameJSON(self._seed, self._fold, gold))

    def _send(self, text: str) -> Any:
        TextWorldExpressGame._in_jvm = None  # until the step is known to have gone through
        return json.loads(_engine(*self._kind).stepJSON(text))


@lru_cache(maxsize=16)
def _engine(name: str, parameters: str) -> Any:
    """Loading a game's data costs over ten times as much as starting an episode."""
    engine = _gateway().jvm.textworldexpress.runtime.PythonInterface()
    if problem := engine.load(name, parameters):
        raise AgentmwError(f"TextWorldExpress could not load {name!r}: {compact(problem)}")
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
