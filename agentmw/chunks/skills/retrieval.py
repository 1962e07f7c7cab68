"""Which skills an episode is offered (SPACE, appendix A.2, which gives no formulas)."""

import math
import re
from collections.abc import Sequence

from agentmw.chunks.skills.skill import Skill

MAX_COMPOSITES = 20
MAX_SUBSKILLS = 200
"""Not counting those that a composite calls."""
OFFERED_COMPOSITES = 3
OFFERED_SUBSKILLS = 7


def ucb(successes: int, uses: int, total_uses: int) -> float:
    return successes / uses + math.sqrt(math.log(total_uses) / uses) if uses else math.inf


def by_ucb(skills: Sequence[Skill]) -> list[Skill]:
    """The best first. Among the untried, those that the logs show most often."""
    total = sum(skill.uses for skill in skills)
    return sorted(skills, key=lambda skill: (-ucb(skill.successes, skill.uses, total), -skill.support))


def merit(skill: Skill) -> tuple[float, int]:
    """For eviction: Laplace's estimate of success. By UCB, any newcomer would displace a proven skill."""
    return (skill.successes + 1) / (skill.uses + 2), skill.support


def diverse(skills: Sequence[Skill], count: int) -> list[Skill]:
    """Maximal marginal relevance: rank by UCB, less the overlap in words with a chosen description."""
    ranked = by_ucb(skills)
    relevance = {skill.name: 1 - rank / len(ranked) for rank, skill in enumerate(ranked)}
    words = {skill.name: set(re.findall(r"\w+", skill.description.casefold())) for skill in ranked}
    overlap = dict.fromkeys(words, 0.0)
    chosen: list[Skill] = []
    while ranked and len(chosen) < count:
        best = max(ranked, key=lambda skill: relevance[skill.name] - overlap[skill.name])
        ranked.remove(best)
        chosen.append(best)
        for name, own in words.items():
            jaccard = len(own & words[best.name]) / max(len(own | words[best.name]), 1)
            overlap[name] = max(overlap[name], jaccard)
    return chosen
