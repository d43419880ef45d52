"""The words that a session opens with, for its title."""

import re
from collections.abc import Iterable

from sessions.agents.speakers import utterances
from sessions.engine.messages import Parsed
from sessions.engine.speech import Utterance

# A command with at most one word is a setting, as in `/model sonnet`. pi sends a mistyped one as the user's text.
SETTING = re.compile(r"\A/[a-z][\w:-]*(?: \S+)? *(?:\n|\Z)")
OBJECTIVE = re.compile(r'Objective: "(.*)"')


def first_words(messages: Iterable[Parsed]) -> str:
    """The first thing that the user asked for, or "" if they have not yet."""
    blocks = (block for message in messages if message.role == "user" for block in message.blocks)
    spoken = (each for block in blocks if block.kind == "text" for each in utterances("user", block))
    return next(filter(None, map(_asked, spoken)), "")


def _asked(utterance: Utterance) -> str:
    if utterance.subject == "goal" and (found := OBJECTIVE.match(utterance.text)):
        return found[1]
    if utterance.speaker != "user" or not utterance.proven:
        return ""
    words = SETTING.sub("", utterance.text.strip()).strip()
    if utterance.topic != "command":
        return words
    return words.partition(" ")[2] if words.startswith("/") else ""
