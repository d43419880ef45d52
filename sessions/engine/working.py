"""The working index: what a model needs of the folded messages to carry on, within a budget."""

from collections.abc import Sequence

from sessions.engine import story
from sessions.engine.glossary import glossary
from sessions.engine.lookback import Item
from sessions.engine.names import names_in
from sessions.engine.workingset import working_set

# The most that each section takes, as a share of the budget. Excerpts may have the rest.
USER_STARTS, USER_WHOLE, CONCLUSIONS, PLAN, FILES, STEPS, NAMES = 0.3, 0.13, 0.04, 0.02, 0.02, 0.025, 0.2
NAMES_BESIDE_EXCERPTS = 0.18  # fewer are needed when the excerpts hold many of them
DIALOGUE = 0.3  # for the user, and as much for the agent, in a session that is all talk
AMPLE = 28_000  # tokens; in a smaller budget the story comes first, with up to twice its share


def working_index(items: Sequence[Item], count: story.Count, tokens: int, detail: float) -> str:
    """Excerpts and names are taken only as far as they are likely to be used, so many indexes stay well under."""
    unit, talk = min(2 * tokens, tokens**0.75 * AMPLE**0.25), DIALOGUE * _talk_share(items) ** 2
    dialogue = story.user_words(items, count, max(unit * USER_WHOLE, tokens * talk), unit * USER_STARTS)
    dialogue |= story.conclusions(items, count, max(unit * CONCLUSIONS, tokens * talk))
    told = [
        *_section("What the user asked, and how you ended recent turns", [dialogue[n] for n in sorted(dialogue)]),
        *_section("Your latest plan", story.plan(items, count, unit * PLAN)),
        *_section("Files that you changed", story.changed_files(items, count, unit * FILES)),
    ]
    steps = _section("Your last steps before the fold", story.last_steps(items, count, unit * STEPS, dialogue))
    left = tokens - count("\n".join(told + steps))
    excerpts, spent = working_set(items, left - tokens * NAMES_BESIDE_EXCERPTS, detail)
    files = _section("Excerpts of files as they were at the time, oldest first; … marks a gap", excerpts)
    names = glossary(items, names_in("\n".join(told + steps + files)), min(left - spent, tokens * NAMES), detail)
    return "\n".join([*told, *files, *_section("Other names, by an item that holds them", names), *steps])


def _talk_share(items: Sequence[Item]) -> float:
    said = sum(item.gist.part.tokens for item in items if item.voice in ("user", "agent"))
    return said / (sum(item.gist.part.tokens for item in items) or 1)


def _section(title: str, lines: list[str]) -> list[str]:
    return [f"## {title}", *lines] if lines else []
