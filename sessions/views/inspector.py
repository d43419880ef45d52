"""What did the model see?"""

from django.http import HttpResponse, HttpResponseBase
from django.utils.translation import gettext as _

from sessions.engine.history.messages import Message
from sessions.services.reports.activity import profiles
from sessions.services.reports.transcripts import inspections, reader
from sessions.services.reports.transcripts.inspections import ComparedRow
from sessions.services.reports.transcripts.outlines import Outline
from sessions.views import archive
from sessions.views.forms import queries
from sessions.views.forms.queries import InspectorQuery
from sessions.views.session_page import session_page
from sessions.views.shortcuts import SignedIn, address, download, page_of

ROWS = 20
SHOWN_CHARS = 600


def requests(request: SignedIn, session_id: int) -> HttpResponse:
    here = session_page(request, session_id)
    shown = queries.text(request, "show")
    found = profiles.requests_of(here.session, here.branch, shown)
    return here.render("session/requests.html", page=page_of(request, found, 40), shown=shown)


def inspect(request: SignedIn, session_id: int, request_id: int) -> HttpResponse:
    here = session_page(request, session_id)
    call = inspections.request_of(here.session, request_id)
    inspection = inspections.inspect(call)
    every = InspectorQuery.read(request)["all"]
    page = page_of(request, inspection.every if every else inspection.rows, ROWS)
    surface = inspection.outline.snapshot.surface
    scale = inspection.outline.snapshot.situation.meter.scale
    previous, following = inspections.neighbours(call)
    return here.render(
        "session/request.html",
        call=call,
        page=page,
        rows=_rows(inspection.outline, list(page)),
        every=every,
        surface=surface,
        head_tokens=round(surface.head.tokens * scale),
        tools_tokens=round((surface.fixed - surface.head.tokens) * scale),
        previous=previous,
        following=following,
    )


def head(request: SignedIn, session_id: int, request_id: int) -> HttpResponse:
    here = session_page(request, session_id)
    text = inspections.head_text(inspections.request_of(here.session, request_id), archive.offset(request))
    return archive.show_text(here, text, _("System and tools"), address("request", session_id, request_id))


def added(request: SignedIn, session_id: int, request_id: int, row: int) -> HttpResponse:
    here = session_page(request, session_id)
    text = inspections.added_text(inspections.request_of(here.session, request_id), row, archive.offset(request))
    return archive.show_text(here, text, _("Added by foldctl"), address("request", session_id, request_id), "index")


def body(request: SignedIn, session_id: int, request_id: int, side: str) -> HttpResponseBase:
    call = inspections.request_of(session_page(request, session_id).session, request_id)
    return download(inspections.as_json(call, side == "seen"), f"request-{request_id}-{side}.json", "application/json")


def _rows(outline: Outline, rows: list[ComparedRow]) -> list[dict[str, object]]:
    """Each row with a glimpse of its first and last message, and of what stood in their place."""
    ends = [dict.fromkeys(message.seq for message in row.sent[:1] + row.sent[-1:]) for row in rows]
    hidden = [row.seen.message if row.kind == "round" else None for row in rows]
    wanted = [outline.message(seq) for seqs in ends for seq in seqs] + [message for message in hidden if message]
    read = {one.message.seq: one for one in reader.glimpses(outline, [_main(m) for m in wanted if m.parts])}
    return [
        {
            "row": row,
            "ends": [read[seq] for seq in seqs if seq in read],
            "between": max(0, len(row.sent) - 2),
            "round": message and read.get(message.seq),
            "text": reader.TextPage.of(row.text, 0, SHOWN_CHARS),
        }
        for row, seqs, message in zip(rows, ends, hidden, strict=True)
    ]


def _main(message: Message) -> tuple[Message, int]:
    return message, next((place for place, part in enumerate(message.parts) if part.item and not part.injected), 0)
