"""One run of a graph, in a thread of its own: its model calls, its pauses for the user, and its reward."""

import asyncio
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Literal, TypeAlias

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.pregel import Pregel
from langgraph.types import Command, StreamMode

from agentmw.errors import AgentmwError
from agentmw.graph.flow import Call, Flow, arun, run
from agentmw.runs.record import new_id
from agentmw.train.rollouts.asking import Ask, AskingModel
from agentmw.train.rollouts.disposable import Claims, effects_in
from agentmw.train.rollouts.event_loop import EventLoop
from agentmw.train.rollouts.faults import Failed
from agentmw.train.rollouts.tape import Tape, current_tape

Reward: TypeAlias = Callable[[Any], Any]
User: TypeAlias = Callable[[Any, Any], Any]
Built: TypeAlias = tuple[Any, Any, Reward] | tuple[Any, Any, Reward, User]

MAX_PAUSES = 25
"""In a row, with no model call between. A graph that never accepts its user's answer is out of steps."""

_MODES: list[StreamMode] = ["values", "updates"]
"""Only the updates tell of a pause that `interrupt_before` or `interrupt_after` makes."""


class _Halt(BaseException):
    """Stops a graph. Retry policies and `except Exception` let it pass."""


class Blocked(Exception):
    """The graph waited for the model while it held up the shared event loop. Run again, it has its own."""


class Running(BaseCallbackHandler):
    """The trainer calls `next`, `stop`, `reward` and `close`. A `trial` stops at its first tool or pause.

    The user's code failing, or making no progress for `timeout` seconds, raises `Failed`.
    """

    raise_error = run_inline = True

    def __init__(
        self,
        build: Callable[[BaseChatModel], Built | Awaitable[Built]],
        claims: Claims,
        tape: Tape,
        loop: EventLoop,
        timeout: float,
        *,
        trial: bool = False,
    ) -> None:
        self.results: dict[str, ToolMessage] = {}
        """By the id of the call."""
        self.out_of_steps = False
        self._claims, self._tape, self._timeout, self._trial = claims, tape, timeout, trial
        self._loop, self._shares_loop, self._is_async = loop, loop.is_shared, False
        self._vetted: set[str] = set()
        self._asks: SimpleQueue[Ask | None] = SimpleQueue()
        self._unanswered: list[Ask] = []
        self._lock, self._built = threading.Lock(), threading.Event()
        self._stopped = self._closed = self._ended = False
        self._part: Literal["graph", "reward"] = "graph"
        self._progressed, self._pauses = time.monotonic(), 0
        self._cancel: Callable[[], object] | None = None
        self._state: Any = None
        self._reward: Any = None
        self._error: BaseException | None = None
        threading.Thread(target=self._main, args=(build,), daemon=True).start()
        self._built.wait(timeout)  # Graphs are built one at a time, as `build` may seed `random`.

    def next(self) -> Ask | None:
        """The graph's next model call, or None once it has ended."""
        ask = None
        while not (ask or self._ended):
            try:
                ask = self._asks.get(timeout=max(0.0, self._time_left()))
                self._ended = ask is None
            except Empty:
                if self._time_left() <= 0:
                    self._loop.leave_if_blocked()
                    overdue = TimeoutError(f"no progress within the `timeout` of {self._timeout:g} seconds")
                    raise self._error or Failed(self._part, overdue) from None
        if self._error:
            raise self._error
        return ask

    def answer(self, ask: Ask, reply: AIMessage, *, is_new: bool) -> None:
        """`is_new` unless an earlier run of this rollout got the same reply."""
        self._tape.count_reply(is_new=is_new)
        self._progressed, self._pauses = time.monotonic(), 0
        with self._lock:
            self._unanswered.remove(ask)
        ask.reply.set_result(reply)

    def stop(self) -> None:
        """End the graph at its model calls, if it is still going. It is judged on the state it reached."""
        with self._lock:
            self._stopped, self._progressed = True, time.monotonic()
            while self._unanswered:
                self._unanswered.pop().reply.set_exception(_Halt())

    def reward(self) -> Any:
        """What the reward function gave. Only after `stop`, or once the graph has ended."""
        while self.next():
            pass
        return self._reward

    def close(self) -> None:
        """A hung thread cannot be ended, so none is waited for. It starts no further tool or step."""
        self._closed = True
        self.stop()
        if self._cancel:
            with suppress(RuntimeError):  # Its event loop has just closed.
                self._cancel()

    def _time_left(self) -> float:
        return self._progressed + self._timeout - time.monotonic()

    # What follows runs in the graph's threads.

    def ask(self, ask: Ask, *, blocking: bool) -> "Future[AIMessage]":
        if self._closed:
            raise AgentmwError(
                "This model belongs to a rollout that has ended. Use the one that `build` is given."
            )
        if blocking and self._is_async and self._shares_loop and self._loop.leave_if_blocked():
            self._error = self._error or Blocked()
            raise _Halt
        self._built.set()
        self._see(ask.messages)
        with self._lock:
            if self._stopped:
                raise _Halt
            self._unanswered.append(ask)
        self._asks.put(ask)
        return ask.reply

    def vet(self, parts: Sequence[Any]) -> None:
        try:
            self._vetted.update(self._claims.claim(effects_in(parts), self))
        except AgentmwError as error:
            raise self._refuse(str(error)) from None

    def on_tool_start(
        self,
        serialized: dict[str, Any],
        input_str: str,
        *,
        metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if self._trial or self._closed or self._error:
            raise _Halt
        if serialized["name"] not in self._vetted and (metadata or {}).get("read_only") is not True:
            raise self._refuse(
                f"Training cannot tell whether the tool {serialized['name']!r} is disposable. Make it "
                "inside the graph's factory and put it in a ToolNode or `bind_tools`, or mark it with "
                "`read_only`."
            )

    def _refuse(self, why: str) -> _Halt:
        """Ends the whole job. A graph could catch an ordinary error and go on."""
        self._error = AgentmwError(why)
        return _Halt()

    def _main(self, build: Callable[[BaseChatModel], Any]) -> None:
        current_tape.set(self._tape)
        try:
            built = build(AskingModel(self))
            if inspect.isawaitable(built):
                self._wait_for(arun(self._play(built)))
            else:
                run(self._play(built))
        except _Halt:
            pass
        except (Exception, asyncio.CancelledError) as error:
            failure = error if isinstance(error, Exception) else RuntimeError("it was cancelled")
            self._error = self._error or Failed(self._part, failure)
        except BaseException as error:
            self._error = self._error or error
        finally:
            self._built.set()
            self._asks.put(None)

    def _play(self, built: Any) -> Flow[None]:
        graph, input, reward, user = self._unpack((yield from self._awaited(built)))
        self._built.set()
        config: RunnableConfig = {"callbacks": [self], "configurable": {"thread_id": new_id()}}
        with self._until_stopped():
            while questions := (yield from self._until_paused(graph, input, config, user)):
                assert user is not None
                input = Command(resume=(yield from self._answers(user, questions)))
        if not (self._trial or self._closed or self._error):
            current_tape.set(None)  # Each attempt is judged afresh.
            self._part, self._progressed = "reward", time.monotonic()
            self._reward = yield from self._call(reward, self._state)

    def _unpack(self, built: Any) -> tuple[Any, Any, Reward, User | None]:
        match built:
            case (Pregel() as graph, input, reward) if callable(reward):
                user = None
            case (Pregel() as graph, input, reward, user) if callable(reward) and callable(user):
                if not graph.checkpointer:  # Resuming needs one.
                    graph = graph.copy({"checkpointer": InMemorySaver()})
            case _:
                raise self._refuse(
                    "The factory must return (compiled graph, input, reward function), and a user function "
                    f"if the graph calls `interrupt`, but gave {built!r:.100}."
                )
        self.vet([graph])
        return graph, input, reward, user

    def _until_paused(
        self, graph: Any, input: Any, config: RunnableConfig, user: User | None
    ) -> Call[dict[str, Any]]:
        """Gives what each `interrupt` asks, by its id. Nothing, once the graph has ended."""
        questions: dict[str, Any] = {}

        def reach(mode: str, state: Any) -> None:
            if self._closed:
                raise _Halt
            if isinstance(state, dict) and "__interrupt__" in state:
                if not (user and state["__interrupt__"]):
                    raise self._refuse(
                        "The graph paused for input, and nobody can give it. Pause with `interrupt` and "
                        "return a user function from the factory, after the reward, or leave out the pause."
                    )
                questions.update({each.id: each.value for each in state["__interrupt__"]})
            elif mode == "values":
                self._state = state
                if isinstance(state, dict) and isinstance(state.get("messages"), Sequence):
                    self._see(state["messages"])

        def stream() -> dict[str, Any]:
            for mode, state in graph.stream(input, config, stream_mode=_MODES):
                reach(mode, state)
            return questions

        async def astream() -> dict[str, Any]:
            async for mode, state in graph.astream(input, config, stream_mode=_MODES):
                reach(mode, state)
            return questions

        return Call(stream, astream)

    def _answers(self, user: User, questions: dict[str, Any]) -> Flow[dict[str, Any]]:
        """A replay asks the user too, who may keep a state of their own, but uses the recorded answer."""
        self._pauses += 1
        self.out_of_steps = self._pauses > MAX_PAUSES
        if self._trial or self._stopped or self.out_of_steps:
            raise _Halt
        answers = {}
        for id, question in questions.items():
            answer = yield from self._call(user, question, self._state)
            if heard := self._tape.replay("interrupt", repr(question)):
                answer = heard.value
            else:
                self._tape.record("interrupt", repr(question), answer)
            if answer is None:
                raise _Halt
            answers[id], self._progressed = answer, time.monotonic()
        return answers

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Flow[Any]:
        """Any of the user's functions may be sync or async, whichever the graph is."""
        return (yield from self._awaited((yield from Call(partial(function, *arguments)))))

    def _awaited(self, value: Any) -> Flow[Any]:
        if not inspect.isawaitable(value):
            return value
        return (yield from Call(lambda: self._wait_for(value), lambda: value))

    def _wait_for(self, work: Awaitable[Any]) -> Any:
        async def cancellable() -> Any:
            task = asyncio.ensure_future(work)
            self._cancel = partial(task.get_loop().call_soon_threadsafe, task.cancel)
            return await task

        self._is_async = True
        return self._loop.run(cancellable(), shared=self._shares_loop)

    @contextmanager
    def _until_stopped(self) -> Iterator[None]:
        try:
            with suppress(_Halt):
                yield
        except GraphRecursionError:
            self.out_of_steps = True

    def _see(self, messages: Sequence[Any]) -> None:
        self.results |= {m.tool_call_id: m for m in messages if isinstance(m, ToolMessage)}
