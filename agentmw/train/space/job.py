"""`train_space`: from logs, from an environment, or from logs and then an environment."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel

from agentmw.chunks.rules import check_limit
from agentmw.chunks.skills import Library
from agentmw.chunks.skills.library import FILE as SKILLS
from agentmw.errors import AgentmwError
from agentmw.logs.filters import Filter
from agentmw.train.job import Phase, TrainingJob, default_settings
from agentmw.train.rollouts import report
from agentmw.train.rollouts.graphs import GraphRollouts
from agentmw.train.rollouts.sources import Source
from agentmw.train.selection import Selection, worth_imitating
from agentmw.train.settings import Settings
from agentmw.train.space.induction import induce, trace_of
from agentmw.train.space.logged import Chunking, prepare, written_skills
from agentmw.train.space.settings import SpaceSettings


def train_space(
    store: str | os.PathLike[str] | None,
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    reward: str | None = None,
    imitate_all: bool = False,
    max_actions: int = 6,
    stepwise: bool = False,
    irreversible: Sequence[str] = (),
    hold_out: float = 0.1,
    where: Filter | None = None,
    skills: str | os.PathLike[str] | None = None,
    skill_model: BaseChatModel | None = None,
    env: str | Source | None = None,
    seeds: Iterable[int] | None = None,
    system: str | None = None,
    server: str | None = None,
    record: str | os.PathLike[str] | None = None,
    online: SpaceSettings | None = None,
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
        max_actions: The most actions in one chunk.
        stepwise: Also learn to go on from inside a chunk, which JevSpawn needs.
        irreversible: Actions that always start a chunk: "cancel_*", or "act:eat *" for a tool's argument.
        skills: A skill library to start from. By default that of the adapter that is continued.
        skill_model: A chat model that writes skills. Without one they are mined.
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
            measured, and with `env` the first step is played. That has no `replays`, which add to the time.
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
    if store is None and (imitate_all or stepwise):
        raise AgentmwError("`imitate_all` and `stepwise` are about logged runs. Add `store`.")
    space = online or SpaceSettings()
    max_actions = 1 if space.variant == "single-action" else check_limit(max_actions)
    library = _first_skills(skills, job.start.adapter)
    # Skills that an earlier job mined would only cut this job's chunks shorter, week after week.
    is_mined = skills is None and not skill_model and all(each.origin == "mined" for each in library.skills)
    patterns = [irreversible] if isinstance(irreversible, str) else list(irreversible)
    chunking = Chunking(max_actions, patterns, cuts_at_skills=not is_mined)
    data = job.read_logs("space")
    selection = worth_imitating(data) if data else None
    if isinstance(source := job.open_environment(), GraphRollouts):
        space = _for_a_graph(source, space, system)
    if store is None and not space.skilled and (skills is not None or skill_model):
        raise AgentmwError(
            "No rollout would have skills. Leave out `skills` and `skill_model`, or use the variant 'space' "
            "and a lower `primitive_share`. A graph's `build` must also take `skills`."
        )
    job.load_model()
    skill_model = None if dry_run else skill_model  # It may be paid for.

    job.episode["max_actions"] = max_actions
    logs, rollouts = None, None
    save: Callable[[Path], None] = library.save
    if selection:
        logs, library = _from_logs(job, selection, chunking, stepwise, library, skill_model)
        save = library.save
    if env is not None:
        rollouts, save = _from_rollouts(job, space, chunking, library, skill_model)
    options = {"max_actions": max_actions, "stepwise": stepwise, "irreversible": chunking.irreversible}
    result = job.run(
        logs, rollouts, method="space", options=options, online=space, progress=progress, save=save
    )
    if not dry_run:
        _skills_draft(job).unlink(missing_ok=True)
    return result


def _first_skills(skills: str | os.PathLike[str] | None, continued: Path | None) -> Library:
    if skills is not None:
        return Library.load(Path(skills))
    return Library.load(continued) if continued and (continued / SKILLS).exists() else Library()


def _for_a_graph(graphs: GraphRollouts, space: SpaceSettings, system: str | None) -> SpaceSettings:
    """Skills reach a graph only through its `build`."""
    if system is not None or space.variant == "single-action":
        raise AgentmwError(
            "A graph has its own prompt and runs its own calls, so `system` and the variant 'single-action' "
            "cannot apply. Set those in the graph."
        )
    return space if graphs.takes_skills else replace(space, primitive_share=1.0)


def _from_logs(
    job: TrainingJob,
    selection: Selection,
    chunking: Chunking,
    stepwise: bool,
    library: Library,
    skill_model: BaseChatModel | None,
) -> tuple[Phase, Library]:
    """Imitation of the logs' chunks, and the library with the skills that the logs gave."""
    from agentmw.train.engine import loop
    from agentmw.train.engine.processes import Processes

    chunking.warn_of_idle_patterns(selection.runs)
    if skill_model:
        draft, resuming = _skills_draft(job), job.interrupted() is not None
        write = partial(written_skills, chunking, selection.runs, library, skill_model, draft, resuming)
        library, refused = Processes().once(write)
    runs, held_out = chunking.apart(selection.runs, selection.held_out, library)
    if not skill_model:  # Mined subskills are these chunks, so they would move no boundary.
        refused = induce(library, [trace_of(groups) for groups in runs], None)
    prepared = prepare(runs, selection.weights, job.template, stepwise, job.context)
    if not prepared.runs:
        causes = "; ".join(f"{count} x {cause}" for cause, count in prepared.left_out.items())
        raise AgentmwError(f"No turn can be trained on ({causes}). Use other runs or another model.")
    unseen = prepare(held_out, selection.held_out_weights, job.template, stepwise, job.context)
    summary = {**prepared.summary(), **selection.summary(), "skills_refused": refused}
    summary["skills"] = len(library.skills)

    def summarize(rows: report.Rows) -> dict[str, Any]:
        return summary | report.trend(rows, "loss") | report.latest(rows, "held_out_loss")

    recipe = loop.Imitation(prepared.runs, job.settings, held_out=unseen.runs)
    return Phase(recipe, summarize, summary), library


def _from_rollouts(
    job: TrainingJob,
    space: SpaceSettings,
    chunking: Chunking,
    library: Library,
    skill_model: BaseChatModel | None,
) -> tuple[Phase, Callable[[Path], None]]:
    """Learning from rollouts, and what saves the library as it then stands."""
    from agentmw.train.space.online import OnlineSpace

    recipe = OnlineSpace(
        job.rollouts(space, chunking.max_actions),
        job.template,
        job.tasks,
        space,
        job.settings.seed,
        chunking,
        library,
        skill_model,
        is_graph=isinstance(job.source, GraphRollouts),
    )

    def summarize(rows: report.Rows) -> dict[str, Any]:
        return {
            "method": space.variant,
            **report.summarize(rows, job.tasks, recipe.counts),
            **report.latest(rows, "starting_chunk", "held_out_chunk"),
            "skills": len(recipe.library.skills),
        }

    return Phase(recipe, summarize), lambda folder: recipe.library.save(folder)


def _skills_draft(job: TrainingJob) -> Path:
    return job.folder.with_name(f"{job.folder.name}.partial-skills.json")
