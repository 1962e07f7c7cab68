"""SPACE's skills: routines as code, which teach a policy where its chunks end."""

from agentmw.chunks.skills.library import Library, segment
from agentmw.chunks.skills.mining import mine
from agentmw.chunks.skills.mode import WithSkills
from agentmw.chunks.skills.record import Refusal, SkillError, Trace
from agentmw.chunks.skills.skill import Skill
from agentmw.chunks.skills.writing import write

__all__ = ["Library", "Refusal", "Skill", "SkillError", "Trace", "WithSkills", "mine", "segment", "write"]
