"""`train_appo`: from an environment, from logs, or from logs and then an environment."""

import logging
import os
from collections.abc import Callable, Iterable
from typing import Any

from agentmw.errors import AgentmwError
from agentmw.logs.filters import Filter
from agentmw.train.appo.forks import with_forks
from agentmw.train.appo.settings import AppoSettings
from agentmw.train.dataset import Dataset
from agentmw.train.job import Phase, TrainingJob, default_settings
from agentmw.train.rollouts import report
from agentmw.train.rollouts.sources import Source
from agentmw.train.settings import Settings

logger = logging.getLogger(__name__)


def train_appo(
    store: str | os.PathLike[str] | None,
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    env: str | Source | None = None,
    seeds: Iterable[int] | None = None,
    system: str | None = None,
    server: str | None = None,
    record: str | os.PathLike[str] | None = None,
    reward: str | None = None,
    imitate_all: bool = False,
    ratios: bool = False,
    hold_out: float = 0.1,
    where: Filter | None = None,
    online: AppoSettings | None = None,
    settings: Settings | None = None,
    dry_run: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> dict[str, Any]:
    """Train a policy that `LocalModel(out)` loads, and return what was done. The same call resumes.

    Args:
        store: Logged runs: a SQLite file or a database URL. Without one, only `env` is learned from.
        model: A Hugging Face name or a model's folder. Or an adapter to continue, which keeps its rank,
            its layers and its held-out tasks, and is left as it is.
        out: A new folder for the adapter.
        reward: The name of the reward to learn from. By default "reward", or the only one. An environment
            has "reward" (1 for a win) and "score".
        imitate_all: Learn from every logged run, whatever its reward.
        ratios: Learn from the logs by a clipped policy gradient and not by imitation. The runs need the
            token ids and log-probabilities of a model with this tokenizer.
        hold_out: The share of new tasks that is only evaluated.
        where: A `Filter` that chooses the logged conversations, such as those since last week.
        env: A game's name, or "package.module:name". In Python, also a function from a seed to an
            `Environment`, or a `GraphRollouts`. Its rollouts are learned from after the logs.
        seeds: The environment's tasks. By default the seeds of the logged runs, or else 0 to 999.
        system: The system prompt of a rollout.
        server: The URL of a vLLM server that samples the rollouts.
        record: A store in which to keep the rollouts as runs.
        online: How many rollouts are drawn, and how they are learned from.
        settings: The optimiser, the adapter and the checkpoints.
        dry_run: Save nothing, and return the job's tokens, peak memory and seconds. Up to three updates are
            measured, and with `env` the first step is played.
        progress: Is told how many of how many steps are done.
    """
    job = TrainingJob(
        store=store,
        model=model,
        out=out,
        reward=reward,
        imitate_all=imitate_all,
        hold_out=hold_out,
        where=where,
        env=env,
        seeds=seeds,
        system=system,
        server=server,
        record=record,
        online=online,
        settings=settings or default_settings(env),
        dry_run=dry_run,
    )
    if store is None and (imitate_all or ratios):
        raise AgentmwError("`imitate_all` and `ratios` are about logged runs. Add `store`.")
    if imitate_all and ratios:
        raise AgentmwError("A policy gradient needs rewards. Choose either `imitate_all` or `ratios`.")
    appo, data = online or AppoSettings(), job.read_logs("appo")
    job.open_environment()
    job.load_model()
    logs = _from_logs(job, data, ratios) if data else None
    rollouts = None if env is None else _from_rollouts(job, appo)
    method = appo.variant if rollouts else _logged_method(ratios)
    return job.run(logs, rollouts, method=method, options={"ratios": ratios}, online=appo, progress=progress)


def _from_logs(job: TrainingJob, data: Dataset, ratios: bool) -> Phase:
    from agentmw.train.appo.logged import prepare
    from agentmw.train.appo.offline import Offline

    train, held_out = (
        prepare(with_forks(runs, rewarded=not job.imitate_all), job.template, job.context, ratios=ratios)
        for runs in (data.train, data.held_out)
    )
    train.runs_left_out += data.left_out
    summary = {"method": _logged_method(ratios), **train.summary(), "held_out_runs": len(data.held_out)}
    if not train.runs:
        if job.env is None or ratios:
            raise AgentmwError(_why_nothing(summary, ratios))
        logger.warning("No logged run is worth imitating, so training starts from the model as it is.")

    def summarize(rows: report.Rows) -> dict[str, Any]:
        return {**summary, **report.latest(rows, "starting_loss", "held_out_loss"), "steps": len(rows)}

    return Phase(Offline(train.runs, held_out.runs, job.settings) if train.runs else None, summarize, summary)


def _from_rollouts(job: TrainingJob, appo: AppoSettings) -> Phase:
    from agentmw.train.appo.online import COUNTS, PHASES, OnlineAppo

    def summarize(rows: report.Rows) -> dict[str, Any]:
        seconds = {p: sum(row[f"{p}_seconds"] for row in rows) for p in PHASES if p != "evaluation"}
        shares = {f"{p}_share": seconds[p] / sum(seconds.values()) for p in ("scoring", "branching")}
        return {"method": appo.variant, **report.summarize(rows, job.tasks, COUNTS), **shares}

    rollouts = job.rollouts(appo, appo.max_actions, forks=appo.variant != "grpo")
    return Phase(OnlineAppo(rollouts, job.template, job.tasks, appo, job.settings.seed), summarize)


def _logged_method(ratios: bool) -> str:
    return "off-policy clipped gradient" if ratios else "weighted imitation"


def _why_nothing(summary: dict[str, Any], ratios: bool) -> str:
    counts = [
        f"{n} x {cause}" for key in ("runs", "rounds") for cause, n in summary[f"{key}_left_out"].items()
    ]
    remedy = (
        "`ratios` needs runs of one task with different rewards, logged with the token ids and "
        "log-probabilities of a model that has this tokenizer. Leave it out to train by weighted imitation."
        if ratios
        else "Record some runs that succeed and fit the model's context, or pass `imitate_all=True`."
    )
    return f"No logged run can be trained on ({'; '.join(counts)}). {remedy}"
