"""Where logged runs made their decisions, by the Branching Score or by influence."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from agentmw.errors import AgentmwError, require_extra, require_positive
from agentmw.logs.turns import turns
from agentmw.models.folders import read_record
from agentmw.models.text.template import Template
from agentmw.releases.registry import followed
from agentmw.runs import Store
from agentmw.train.appo.branching import choose, future_values, rank
from agentmw.train.examples import tokenize
from agentmw.train.rollouts.record import SampledTurn
from agentmw.train.settings import Settings

if TYPE_CHECKING:
    from agentmw.train.appo.trajectory import Trajectory, TrajectoryScores

KEY = "branching"
"""In the `meta` of each model step that was scored."""
FORMAT = 1
CONTEXT = 8
"""The tokens that are shown before a decision."""


def score_decisions(
    store: str | os.PathLike[str],
    model: str | os.PathLike[str],
    *,
    by: Literal["score", "influence"] = "score",
    before: str | os.PathLike[str] | None = None,
    runs: Iterable[str] | None = None,
    top: int = 3,
    progress: Callable[[int, int], None] | None = None,
) -> dict[str, Any]:
    """Score each reply token of the runs, keep the scores in the store, and return each run's `top` tokens.

    Args:
        store: A SQLite file or a database URL.
        model: A Hugging Face name, or a model's or adapter's folder.
        by: Rank by APPO's Branching Score, or as counterfactual forks do: by a token's uncertainty times its
            influence on the rest of the reply.
        before: An earlier checkpoint of `model`. Without one there is no future value, and entropy ranks.
        runs: The ids of the runs to score. By default, all.
        top: How many decisions to return for each run.
        progress: Is told how many of how many runs are done.
    """
    require_extra("local", "torch", "transformers", "peft", purpose="Scoring decisions")
    require_positive(top=top)
    if by not in ("score", "influence"):
        raise AgentmwError(f"by must be one of score, influence, but is {by!r}.")
    if by == "influence" and before is not None:
        raise AgentmwError("Influence is measured on `model` alone. Leave out `before`.")
    if isinstance(runs, str):
        raise AgentmwError("`runs` is a list of ids. Put a single one in brackets.")
    with Store(store, create=False) as opened:
        chosen = None if runs is None else [opened.get(id) for id in runs]
        now = _Reader(followed(model))
        old = None if before is None else _Reader(followed(before))
        if old and old.template.tokenizer.get_vocab() != now.template.tokenizer.get_vocab():
            raise AgentmwError(
                f"{old.name} and {now.name} have different tokenizers, so their likelihoods cannot be "
                "compared. Name an earlier checkpoint of the same model, such as an adapter's base."
            )
        context = min((reader.context for reader in (now, old) if reader and reader.context), default=None)
        header = {"format": FORMAT, "model": now.label, "before": old and old.label}
        total = len(opened) if chosen is None else len(chosen)
        left_out: Counter[str] = Counter()
        scored = []
        for done, run in enumerate(opened.runs() if chosen is None else chosen, 1):
            said = {}
            for turn in turns(run):
                try:
                    example = tokenize(turn.prompt, turn.tools, turn.reply, now.template, context)
                except AgentmwError as error:
                    left_out[str(error)] += 1
                    continue
                said[turn.step.id] = SampledTurn(
                    [], turn.tools, example.prompt, example.reply, [], turn.reply
                )
            if said:
                notes = _notes([*said.values()], now, old, by, top)
                by_step = dict(zip(said, notes, strict=True))
                opened.annotate(run.id, KEY, {id: header | note for id, note in by_step.items()})
                scored.append({"run": run.id, "ranked_by": notes[0]["ranked_by"], "top": _top(by_step)})
            if progress:
                progress(done, total)
    fallbacks = sum(run["ranked_by"] == "entropy" for run in scored)
    return {
        "runs": len(scored),
        "entropy_fallbacks": fallbacks,
        "rounds_left_out": dict(left_out),
        "decisions": scored,
    }


class _Reader:
    def __init__(self, name: str) -> None:
        from agentmw.models import weights
        from agentmw.train.engine import learner, trainable

        self.name, self.template = name, Template(weights.load_tokenizer(name))
        self.label = read_record(name).get("version", name)
        settings = Settings(rank=1)  # A new adapter changes nothing, and this one is never updated.
        self.learner = learner.Learner(trainable.load_base(name, settings), settings, updates=0)
        self.context = self.learner.context

    def read(self, trajectory: "Trajectory", rivals: int = 0) -> "TrajectoryScores":
        from agentmw.train.appo.trajectory import read

        return read(self.learner, [trajectory], entropy=True, rivals=rivals)[0]


class _Ranked(NamedTuple):
    by: str
    lists: dict[str, list[float]]
    """Each has a value for every token of the run."""
    best: list[int]


def _notes(
    said: Sequence[SampledTurn], now: _Reader, old: _Reader | None, by: str, top: int
) -> list[dict[str, Any]]:
    """One for each turn."""
    from agentmw.train.appo.trajectory import Trajectory

    trajectory, pieces = Trajectory.of(said), [_pieces(turn.reply, now.template) for turn in said]
    if by == "influence":
        ranked = _by_influence(said, trajectory, now, top)
    else:
        ranked = _by_score(trajectory, [*chain(*pieces)], now, old, top)
    notes: list[dict[str, Any]] = [{"ranked_by": ranked.by, "tokens": own, "decisions": []} for own in pieces]
    for name, values in ranked.lists.items():
        for note, own in zip(notes, trajectory.by_turn(values), strict=True):
            note[name] = [round(value, 4) for value in own]
    for place, index in enumerate(dict.fromkeys(ranked.best), 1):
        turn, token = trajectory.locate(index)
        notes[turn]["decisions"].append({"rank": place, "token": token})
    return notes


def _by_score(
    trajectory: "Trajectory", texts: Sequence[str], now: _Reader, old: _Reader | None, top: int
) -> _Ranked:
    """Scores are standardised over the whole run."""
    reading = now.read(trajectory)
    shifts = reading.shifts((old.read(trajectory) if old else reading).logprobs)
    futures = future_values(shifts, trajectory.places)
    ranking = rank(futures, reading.entropies)
    lists = {"entropy": reading.entropies, "future": futures, "score": ranking.scores}
    best = choose(ranking, texts, min(top, len(trajectory)))
    return _Ranked("entropy" if ranking.by_entropy else "score", lists, best)


def _by_influence(said: Sequence[SampledTurn], trajectory: "Trajectory", now: _Reader, top: int) -> _Ranked:
    """A token that was not in doubt has 0."""
    from agentmw.train.appo.influence import RIVALS, choose_forks, find_doubts

    reading = now.read(trajectory, RIVALS)
    (doubts,) = find_doubts(now.learner, now.template, [(said, reading)])
    influences, scores = [0.0] * len(trajectory), [0.0] * len(trajectory)
    for doubt in doubts:
        index = trajectory.index(doubt.turn, doubt.token)
        influences[index], scores[index] = doubt.influence, doubt.score
    lists = {"entropy": reading.entropies, "future": [1.0] * len(trajectory), "score": scores}
    best = [trajectory.index(doubt.turn, doubt.token) for doubt in choose_forks(doubts, top)]
    return _Ranked("influence", lists | {"influence": influences}, best)


def _pieces(reply: Sequence[int], template: Template) -> list[str]:
    """Each token's text. A character that spans several goes to the last of them."""
    from tokenizers.decoders import DecodeStream

    stream, tokenizer = DecodeStream(skip_special_tokens=False), template.tokenizer.backend_tokenizer
    return [stream.step(tokenizer, token) or "" for token in reply]


def _top(notes: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    found = sorted((d["rank"], id, d["token"]) for id, note in notes.items() for d in note["decisions"])
    return [
        {
            "step": id,
            "token": token,
            "after": "".join(notes[id]["tokens"][max(0, token - CONTEXT) : token]),
            "text": notes[id]["tokens"][token],
            "score": notes[id]["score"][token],
        }
        for _, id, token in found
    ]
