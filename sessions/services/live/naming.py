"""A live session's title and project, from its first request and the user's first words."""

import re

from sessions.agents.openings import first_words
from sessions.engine.messages import label
from sessions.services.archive import titles
from sessions.services.archive.state import SessionState
from sessions.services.live.arrivals import Arrival

FOLDER = re.compile(r"(?:[Ww]orking directory(?: is)?:? |<cwd>)((?:/|[A-Za-z]:\\)[^\n<]*[^\n<. ])")
OPENING = 8  # messages in which a client names its folder


def name(state: SessionState, arrival: Arrival, first_new: int) -> None:
    """`first_new` is the seq of the first message that this request added."""
    if state.titled or (first_new and not any(message.speaks for message in state.messages[first_new:])):
        return
    if words := first_words(map(arrival.parsed, range(len(arrival.keys)))):
        state.changes["title"] = titles.from_words(state, words)
    head = arrival.envelope.head.decode(errors="replace").replace("\\n", "\n").replace("\\\\", "\\").replace('"', "\n")
    opening = map(arrival.parsed, range(min(len(arrival.keys), OPENING)))
    for text in (head, *(block.text for message in opening for block in message.blocks if block.kind == "text")):
        if found := FOLDER.search(text):
            state.changes["project"] = label(state.scrubber.text(found[1]), 500)
            break
