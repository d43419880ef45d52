"""Finding an item by its id, and saying what it is and what has become of it."""

from sessions.engine.history.items import item_id, letter, parse_id, role_of
from sessions.engine.history.messages import ATTACHMENTS, Message, Part
from sessions.engine.planning.states import States
from sessions.errors import NotFound
from sessions.protocols.jsonbytes import Json
from sessions.services.archive.snapshots import Snapshot


def find_item(snapshot: Snapshot, name: str) -> list[tuple[Message, int]]:
    """Every stored part with this id, oldest first, as a message and the part's place in it."""
    kind, number = parse_id(name) or ("", -1)
    return [
        (message, place)
        for message in snapshot.surface.ledger.archive[: len(snapshot.archive.content_ids)]
        for place, part in enumerate(message.parts)
        if part.item == number > 0 and letter(message.role, part) == kind and snapshot.may_read(message)
    ]


def number_of(snapshot: Snapshot, name: str) -> int:
    if not (places := find_item(snapshot, name)):
        raise NotFound(
            "Session {session} has no item {name!r}. Use an id such as T19.",
            session=snapshot.session_id,
            name=name[:64],
        )
    return places[0][0].parts[places[0][1]].item


def about(states: States, message: Message, part: Part) -> Json:
    state = states.of(message, part)
    known = {
        "id": state.id,
        "displayId": state.display_id,
        "role": role_of(message.role, part),
        "releaseStatus": state.state,
    }
    inside = [p for p in message.parts if p.kind in ATTACHMENTS and p.call == part.call and p is not part]
    extras = {
        "tool": part.tool,
        "part": part.kind == "call" and "call",
        "attachments": [item_id("user", p) for p in inside[:8]],
    }
    return known | {"sourceSeq": message.seq} | {name: value for name, value in extras.items() if value}
