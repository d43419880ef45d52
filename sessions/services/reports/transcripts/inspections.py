"""One past request: what the client sent, beside what the model saw."""

import math
from collections import deque
from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct, structs

from sessions.engine.history import ranges
from sessions.engine.history.ledger import DroppedThinking, Ledger, Section
from sessions.engine.history.messages import Message
from sessions.engine.history.surface import Piece
from sessions.errors import NotFound
from sessions.models import Request, Session
from sessions.protocols import WIRES, cache_marks
from sessions.services.archive import contents, snapshots
from sessions.services.archive.snapshots import Snapshot
from sessions.services.proxy import splices
from sessions.services.reports.transcripts.outlines import Outline
from sessions.services.reports.transcripts.reader import TextPage

NOTHING = Piece("user", 0, b"")
NEWEST = 4  # messages at the end of a request that each get a row, since they are what it asks about


class ComparedRow(Struct):
    """kind: same, folded, summarized, released, thinking (dropped), round (a hidden one) or note."""

    kind: str
    sent: list[Message]
    seen: Piece  # of joined rows, the first's
    number: int = 0  # among the rows before any are joined
    sent_tokens: int = 0  # both on the provider's scale
    seen_tokens: int = 0
    notes: int = 0  # among joined rows: our notes, and replies without their thinking
    thoughts: int = 0

    @property
    def text(self) -> str:
        """Our own words in it: an index, a summary, a note or placeholders."""
        ours = self.seen.ours
        rewrite = self.seen.rewrite
        if ours or not rewrite:
            return ours.text if ours else ""
        return "\n".join([*(text for _, text in rewrite.results), *(text for _, _, text in rewrite.attachments)])


class Inspection(Struct):
    outline: Outline
    rows: list[ComparedRow]  # with each run of like rows joined
    every: list[ComparedRow]


def request_of(session: Session, request_id: int) -> Request:
    if request := session.requests.select_related("branch").filter(pk=request_id).first():
        return request
    raise NotFound("Session {session} has no request {request}.", session=session.pk, request=request_id)


def neighbours(request: Request) -> tuple[int | None, int | None]:
    others = Request.objects.filter(session=request.session_id).values_list("pk", flat=True).order_by("pk")
    return others.filter(pk__lt=request.pk).last(), others.filter(pk__gt=request.pk).first()


def inspect(request: Request) -> Inspection:
    return _inspect(request, request.session.epoch)


def head_text(request: Request, offset: int) -> TextPage:
    return TextPage.of(contents.head_text(request.head_id), offset)


def added_text(request: Request, row: int, offset: int) -> TextPage:
    if row >= len(rows := inspect(request).every):
        raise NotFound("Request {request} has no row {row}.", request=request.pk, row=row)
    return TextPage.of(rows[row].text, offset)


def as_json(request: Request, seen: bool) -> Iterator[bytes]:
    """One side, rebuilt from the archive by the code that built it then.

    Other fields of the body, such as the temperature, are not stored, and neither is where the cache marks stood.
    """
    snapshot = inspect(request).outline.snapshot
    wire = WIRES[snapshot.protocol]
    surface = snapshot.surface
    tools = snapshot.surface.ledger.tools
    yield b'{"head":' + (contents.load_one(request.head_id)[1] if request.head_id else b"{}")
    if seen:
        scope = request.session_id, request.session.epoch
        arranged = wire.arrange(splices.splice(wire, surface, snapshot.archive, scope), snapshot.route.stored)
        raws = [cache_marks.removed(bytes(raw)) for raw in arranged]
        yield b',\n"context_tools":[' + b",".join(tools.declarations.values() if tools else ()) + b"]"
    else:
        raws = [raw for _, raw in snapshot.archive.stored(surface.history)]
    yield b',\n"messages":[\n' + b",\n".join(raws) + b"\n]}\n"


@lru_cache(maxsize=8)
def _inspect(request: Request, epoch: int) -> Inspection:
    outline = Outline(_as_seen(request))
    surface = outline.snapshot.surface
    scale = outline.snapshot.situation.meter.scale
    every = _align(outline)
    for number, row in enumerate(every):
        row.number = number
        row.sent_tokens = round(scale * sum(message.tokens for message in row.sent))
        row.seen_tokens = round(scale * row.seen.tokens)
    newest = {message.seq for message in surface.history[-NEWEST:]}
    rows = list[ComparedRow]()
    joining = True
    for row in every:
        if row.sent and row.sent[-1].seq in newest:
            joining = False
        if joining and rows and rows[-1].kind == "same" and row.kind in ("same", "note", "thinking"):
            last = rows[-1]
            last.sent += row.sent
            last.sent_tokens = last.sent_tokens + row.sent_tokens
            last.seen_tokens = last.seen_tokens + row.seen_tokens
            last.notes = last.notes + (row.kind == "note")
            last.thoughts = last.thoughts + (row.kind == "thinking")
        else:
            rows.append(structs.replace(row, sent=row.sent[:]))
    return Inspection(outline, rows, every)


def _as_seen(request: Request) -> Snapshot:
    past = snapshots.at_request(request)
    if request.purpose != Request.Purpose.UNFOLDED:
        return past
    surface = past.surface
    bare = Ledger(surface.ledger.archive, [])
    if past.route.binds and surface.ledger.entries:  # as `Exchange` sends such a request
        bare.add(DroppedThinking(ranges.pack(sorted(m.slot for m in surface.history if m.role == "assistant"))))
    return structs.replace(past, situation=past.situation.on(surface.under(bare)))


def _align(outline: Outline) -> list[ComparedRow]:
    """In the surface's order. Each folded message stands beside the section in its place, or else in its own place."""
    surface = outline.snapshot.surface
    ledger = outline.ledger
    replaced = {ledger.rounds[m.slot][0]: m for m in surface.history if ledger.rounds.get(m.slot)}
    hidden = deque(m for m in surface.history if m.slot in ledger.covered or _round_is_folded(outline, m))
    rows = list[ComparedRow]()
    sections = list[ComparedRow]()

    def place_hidden(before: float) -> None:
        while sections and hidden and hidden[0].slot < before:
            if rows[-1] is not sections[-1]:  # a message that was kept lies between
                sections.append(ComparedRow(sections[-1].kind, [], NOTHING))
                rows.append(sections[-1])
            rows[-1].sent.append(hidden.popleft())

    for piece in surface.pieces:
        message = piece.message
        if isinstance(piece.ours, Section):
            place_hidden(piece.ours.slot)
            sections.append(ComparedRow("summarized" if piece.ours.summary else "folded", [], piece))
            rows.append(sections[-1])
            continue
        place_hidden(message.slot if message else -1)
        if message is None:
            rows.append(ComparedRow("note", [], piece))
        elif piece.position is None:
            rows.append(ComparedRow("round", [replaced[message.seq]] if message.seq in replaced else [], piece))
        elif piece.rewrite:
            rows.append(ComparedRow("thinking" if piece.rewrite.drop_thinking else "released", [message], piece))
        else:
            rows.append(ComparedRow("same", [message], piece))
    place_hidden(math.inf)
    return rows


def _round_is_folded(outline: Outline, message: Message) -> bool:
    return any(seq in outline.ledger.covered for seq in outline.ledger.rounds.get(message.slot, ()))
