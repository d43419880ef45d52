"""Claude Code's teams. A teammate in a terminal pane of its own has a session id and a log of its own."""

import re
from collections.abc import Iterator
from contextlib import suppress

from sessions.agents.base.compression import Unreadable
from sessions.agents.base.log import seconds, word
from sessions.agents.base.source import NOT_AS_EXPECTED, Source
from sessions.protocols.jsonbytes import Json

NAMED_FOR_LEAD = re.compile(r"session-([0-9a-f]{8})")  # the start of the lead's id
LEAD_NAMES = ("", "team-lead")


def lead_of(team: str, teammate: str, began: float, source: Source) -> str:
    """The id of the session that led this team when the teammate began, or "" if no log nearby shows that."""
    if found := NAMED_FOR_LEAD.fullmatch(team):
        leads = {other.name.partition(".")[0] for other in source.others(f"{found[1]}-*.jsonl*")} - {teammate}
        if len(leads) == 1:
            return leads.pop()
    # People use a team's name again, so the latest lead before the teammate began is the one.
    written_since = (other for other in source.others("*.jsonl*") if other.modified >= began)
    signs = (sign for other in written_since for sign in _signs_of_leading(team, other, began) if sign[1] != teammate)
    return max(signs, default=(0, ""))[1]


def _signs_of_leading(team: str, source: Source, until: float) -> Iterator[tuple[float, str]]:
    """The time and the session of each record that the team's lead wrote."""
    with suppress(Unreadable, UnicodeError):  # its own import says what is wrong with it
        for _, record in source.records():
            with suppress(*NOT_AS_EXPECTED):
                if (at := seconds(record["timestamp"])) > until:
                    return
                if word(record, "agentName") in LEAD_NAMES and team in _teams_in(record):
                    yield at, word(record, "sessionId")


def _teams_in(record: Json) -> Iterator[object]:
    yield record.get("teamName")
    for block in record["message"]["content"]:
        if block["type"] == "tool_use":
            yield block["input"].get("team_name")
