"""`agentmw train skills`."""

from pathlib import Path
from typing import Any

from agentmw.cli.filters import MetadataOption, SinceOption, TagOption, UntilOption, chosen
from agentmw.cli.flags import mirrors
from agentmw.cli.output import JsonFlag, show, stdout
from agentmw.cli.train import SKILL_TOKENS


@mirrors("agentmw.train.skills:induce_skills", omit=["where"])
def train_skills(
    out: Path = Path("skills.json"),
    model: str | None = None,
    since: SinceOption = None,
    until: UntilOption = None,
    metadata: MetadataOption = None,
    tag: TagOption = None,
    as_json: JsonFlag = False,
    **options: Any,
) -> None:
    """Induce a skill library from logged runs, for SkillsMiddleware. No model is trained."""
    from agentmw.models.named import load_chat_model
    from agentmw.train.skills import induce_skills

    options["where"] = chosen(since, until, metadata, tag)
    result = induce_skills(out=out, model=load_chat_model(model, SKILL_TOKENS) if model else None, **options)

    def render() -> None:
        for skill in result["offered"]:
            stdout.print(f"{skill['name']}, logged {skill['support']:,} times", style="bold")
            stdout.print(f"    {skill['description']}")
        for refusal in result["refused"]:
            stdout.print(f"Refused {refusal['skill']}: {refusal['reason']}")
        if result["refused"] and "read_only" not in options:
            stdout.print("A needless look-up is no fault if you name its tool with --read-only.")
        stdout.print(
            f"{result['skills']} skills from {result['runs']:,} runs are in {out}. "
            f"An agent is offered {len(result['offered'])}. `agentmw skills {out}` shows their code."
        )

    show(result, as_json, render)
