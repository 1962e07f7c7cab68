"""The driver that SPACE and APPO share: logs and an environment in, a trained folder out."""

import logging
import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from agentmw.errors import AgentmwError, require_extra
from agentmw.files import local_path
from agentmw.logs.filters import Filter
from agentmw.logs.split import SPLIT_VERSION
from agentmw.models.text.amend import fix_date
from agentmw.models.text.template import Template
from agentmw.releases.registry import followed
from agentmw.runs import Store
from agentmw.train.dataset import Dataset, Trainer, read_dataset
from agentmw.train.engine.metrics import require_trackers
from agentmw.train.lineage import seed_name
from agentmw.train.output import claim
from agentmw.train.rollouts import report
from agentmw.train.rollouts.graphs import GraphRollouts
from agentmw.train.rollouts.options import METADATA, played_with, trained_with
from agentmw.train.rollouts.record import Rollouts
from agentmw.train.rollouts.recording import RecordedRollouts
from agentmw.train.rollouts.rounds import made
from agentmw.train.rollouts.settings import RolloutSettings
from agentmw.train.rollouts.sources import Source, load_source, open_rollouts, open_sampler
from agentmw.train.rollouts.tasks import Tasks, choose_tasks
from agentmw.train.settings import Settings
from agentmw.train.start import Start

if TYPE_CHECKING:
    from agentmw.train.engine.learner import Learner
    from agentmw.train.engine.recipe import Recipe

logger = logging.getLogger(__name__)

Name = str | os.PathLike[str]


class Phase(NamedTuple):
    """Learning from logs, or from rollouts."""

    recipe: "Recipe | None"
    """None if there is nothing to learn."""
    summarize: Callable[[report.Rows], dict[str, Any]]
    """Is given the metrics of the recipe's own steps."""
    known: Mapping[str, Any] = {}
    """The part of the summary that needs no training."""


@dataclass(kw_only=True)
class TrainingJob:
    """A trainer calls `read_logs`, `open_environment`, `load_model` and `run`, in that order.

    So bad input is refused before the model loads.
    """

    store: Name | None
    model: Name
    out: Name
    reward: str | None
    imitate_all: bool
    hold_out: float
    where: Filter | None
    env: str | Source | None
    seeds: Iterable[int] | None
    system: str | None
    server: str | None
    record: Name | None
    online: RolloutSettings | None
    settings: Settings
    dry_run: bool

    def __post_init__(self) -> None:
        require_extra("local", "torch", "transformers", "peft", purpose="Training")
        if self.store is None and self.env is None:
            raise AgentmwError("There is nothing to learn from. Name a `store` of runs, an `env`, or both.")
        for_rollouts = (self.seeds, self.system, self.server, self.record, self.online)
        if self.env is None and any(option is not None for option in for_rollouts):
            raise AgentmwError(
                "`seeds`, `system`, `server`, `record` and rollout settings need an environment. Add `env`."
            )
        if self.store is None and self.where:
            raise AgentmwError("A filter chooses among logged runs. Add `store`.")
        if self.settings.qlora:
            require_extra("qlora", "bitsandbytes", purpose="QLoRA")
        if self.dry_run:
            self.record = None
        self.folder = local_path(self.out, "out").resolve()
        logger.info("Preparing %s.", self.folder)
        require_trackers(self.settings.report_to)
        self.start = Start.choose(followed(self.model), self.settings, self.interrupted())
        self.settings = self.start.settings
        self._lineage = self.start.lineage
        self.episode = trained_with(self.start.model)
        """The options that shape the prompts that are learned from, as far as they are known."""
        self.data: Dataset | None = None
        self.source: Source | None = None
        self.tasks = Tasks([], [])
        self._logs: dict[str, Any] = {}
        """How the logs were chosen and split, for the record."""

    def interrupted(self) -> dict[str, Any] | None:
        """What the latest checkpoint says of its job, if this call resumes one."""
        from agentmw.train.engine.checkpoints import Checkpoints

        return Checkpoints(self.folder, {}).saved_job()

    def read_logs(self, trainer: Trainer) -> Dataset | None:
        if self.store is None:
            return None
        resumed = self.interrupted()
        has_first_split = resumed is not None and "split" not in resumed
        self._logs = {} if has_first_split else {"split": SPLIT_VERSION}
        where = _same_period(self.where, resumed["period"]) if resumed and "period" in resumed else self.where
        with Store(self.store, create=False) as store:
            logger.info("Reading %s.", store.name)
            self.data = read_dataset(
                store,
                self.reward,
                self.hold_out,
                imitate_all=self.imitate_all,
                by_seed=self.env is not None,
                may_lack_rewards=trainer == "appo" and self.env is not None,  # They still give the tasks.
                where=where,
                earlier=self._lineage,
                first_split_of=trainer if has_first_split else None,
            )
        self._lineage = self.data.lineage
        if resumed is None:
            self._logs["period"] = _period(where, self.data)
        elif "period" in resumed:
            self._logs["period"] = resumed["period"]
        self.episode |= played_with(each.run for each in self.data.train)
        return self.data

    def open_environment(self) -> Source | None:
        """One task is opened now. A wrong name would otherwise show only after the logs have been learned."""
        if self.env is not None:
            self.source = load_source(self.env)
            logged = self.data.seeds if self.data else None
            self.tasks = choose_tasks(logged, self.seeds, self.hold_out, self.source)
            if self.data is None or self.tasks is not self.data.seeds:
                self.tasks = self._on_their_sides(self.tasks)
                trained = map(seed_name, self.tasks.train)
                self._lineage = self._lineage.after(trained=trained, listed=self.tasks.held_out)
            if callable(self.source):
                if self.store is None and self.reward not in (None, "reward", "score"):
                    raise AgentmwError(
                        f"An environment has no reward {self.reward!r}. Use 'reward' (a win) or 'score'."
                    )
                made(self.source, self.tasks.train[0]).close()
        if self.record is not None:
            if self.store is not None and Path(self.record).resolve() == Path(self.store).resolve():
                raise AgentmwError("Rollouts in `store` would change the job's logs. Give `record` another.")
            Store(self.record).close()
        return self.source

    def load_model(self) -> None:
        logger.info("Loading %s.", self.start.model)  # Before torch, which takes seconds to import.
        from agentmw.models import weights
        from agentmw.train.engine import trainable
        from agentmw.train.engine.checkpoints import Checkpoints

        claim(self.folder)
        # A job that resumes goes on with the template that it began with, and so with its date and syntax.
        latest = Checkpoints(self.folder, {}).latest() if self.interrupted() else None
        tokenizer = weights.load_tokenizer(os.fspath(latest or self.start.model))
        self.template = Template(tokenizer, self.settings.thinking)
        fix_date(tokenizer)
        self._network = trainable.load_base(self.start.base, self.settings)
        self.context = weights.context_length(self._network)
        if self.data:
            logger.info("Tokenising %d runs.", len(self.data.train) + len(self.data.held_out))

    def rollouts(
        self, settings: RolloutSettings, max_actions: int, *, forks: bool = False
    ) -> Callable[["Learner"], Rollouts]:
        """A recipe meets its learner only in its first step, so the rollouts are opened then."""
        system = self.episode.get("system") if self.system is None else self.system
        shown = {"system": system, "menu": self.episode.get("menu", False), "max_actions": max_actions}
        self.episode = shown | {"trim": False}

        @cache
        def opened(learner: "Learner") -> Rollouts:
            assert self.source is not None
            rollouts = open_rollouts(
                self.source,
                open_sampler(learner, self.server),
                self.template,
                max_rounds=settings.max_rounds,
                max_tokens=settings.max_tokens,
                reward=self.reward,
                forks=forks,
                **shown,
            )
            if self.record is None or learner.processes.rank:
                return rollouts
            return RecordedRollouts(rollouts, self.record, self._env_name(), {METADATA: self.episode})

        return opened

    def run(
        self,
        logs: Phase | None,
        rollouts: Phase | None,
        *,
        method: str,
        options: Mapping[str, Any],
        online: RolloutSettings,
        progress: Callable[[int, int], None] | None,
        save: Callable[[Path], None] | None = None,
    ) -> dict[str, Any]:
        """Learn from logs, then from rollouts. `options` are the trainer's, and `save` adds its files."""
        from agentmw.train.engine import loop
        from agentmw.train.engine.recipe import Stages
        from agentmw.train.estimate import estimate

        if self.dry_run:
            of_logs, of_rollouts = (phase.recipe if phase else None for phase in (logs, rollouts))
            estimated = estimate(self._network, self.start, of_logs, of_rollouts, online)
            return {**(logs.known if logs else {}), **estimated}
        recipes = [phase.recipe for phase in (logs, rollouts) if phase and phase.recipe]
        logged_steps = logs.recipe.steps if logs and logs.recipe else 0

        def summarize(rows: report.Rows) -> dict[str, Any]:
            of_logs = logs.summarize(rows[:logged_steps]) if logs else {}
            if not rollouts:
                return of_logs
            return rollouts.summarize(rows[logged_steps:]) | ({"start": of_logs} if logs else {})

        def finish(folder: Path, rows: report.Rows) -> dict[str, Any]:
            if save:
                save(folder)
            if rollouts:
                report.warn_of_failure(rows[logged_steps:], self.tasks)
            return {"summary": summarize(rows)}

        def annotate(folder: Path) -> dict[str, Any]:
            if not self.start.is_first_release:
                self._lineage.save(folder)
            return {"held_out": list(self._lineage.listed), "episode": self.episode}

        chosen = {
            "reward": self.reward,
            "imitate_all": self.imitate_all,
            "hold_out": self.hold_out,
            **options,
        }
        if self.env is not None:
            chosen |= {"env": self._env_name(), "system": self.system, **asdict(online)}
        trained = loop.train(
            self._network,
            self.template.tokenizer,
            Stages(*recipes) if len(recipes) > 1 else recipes[0],
            self.settings,
            self.out,
            base=self.start.base,
            continued=self.start.adapter,
            record={"method": method, "settings": chosen, **self._logs, **self.start.record},
            progress=progress,
            annotate=annotate,
            finish=finish,
        )
        return {"version": trained.version, **summarize(trained.metrics)}

    def _on_their_sides(self, tasks: Tasks) -> Tasks:
        """A graph's rows may be in this job's logs too. Other seeds are chosen only if the logs have none."""
        if isinstance(self.source, GraphRollouts) and self.source.tasks:
            return self._lineage.sides(tasks, self.source.eval_tasks)
        return self.start.lineage.sides(tasks)

    def _env_name(self) -> str:
        env = self.env
        return env if isinstance(env, str) else getattr(env, "__qualname__", type(env).__name__)


def _period(where: Filter | None, data: Dataset) -> list[float | None]:
    """The `since` and `until` that choose these conversations again."""
    where = where or Filter()
    return [where.since, min(where.until or math.inf, math.nextafter(data.newest, math.inf))]


def _same_period(where: Filter | None, period: list[float | None]) -> Filter:
    """A job resumes with its own conversations, though "7d" has moved on and the store has grown."""
    where = where or Filter()
    if [where.since, where.until or period[1]] != period:
        logger.warning("The job resumes with the period that it began with. Name a new `out` for another.")
    return replace(where, since=period[0], until=period[1])


def default_settings(env: object) -> Settings:
    """A policy gradient is noisier than imitation."""
    return Settings() if env is None else Settings(learning_rate=1e-4)
