"""The transcript, and the whole of any part of it."""

from django.http import HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _

from sessions.engine.history.items import parse_id
from sessions.engine.history.messages import Message
from sessions.errors import NotFound
from sessions.services.reports import outlines, transcripts
from sessions.services.reports.transcripts import Page
from sessions.views.forms.queries import ArchiveQuery, TextQuery
from sessions.views.session_page import SessionPage, session_page
from sessions.views.shortcuts import SignedIn, page_of, wants_fragment

MESSAGES = 30
TIERS = 40


def archive(request: SignedIn, session_id: int) -> HttpResponse:
    here = session_page(request, session_id)
    outline = here.outline
    page = page_of(request, outline.line, MESSAGES)
    read = transcripts.read(outline, list(page))
    return here.render(
        "session/archive.html",
        page=page,
        messages_read=[
            (message, parts, len(message.parts) - len(parts), _follows(message, before))
            for message, parts, before in zip(page, read, [None, *page], strict=False)
        ],
        strip=here.strip(outline.strip),
        earlier=outline.compacted_from,
        tiers=outline.tiers[:TIERS],
        older_tiers=max(0, len(outline.tiers) - TIERS),
        focus=ArchiveQuery.read(request)["at"],
    )


def _follows(message: Message, before: Message | None) -> bool:
    """Whether it needs no heading: it is the rest of a reply, or each of its parts names its own speaker."""
    if message.role == "assistant":
        return before is not None and before.role == "assistant"
    return message.role != "system" and (message.paired or all(part.injected for part in message.parts))


def message(request: SignedIn, session_id: int, seq: int) -> HttpResponse:
    """A lasting link: to the transcript's page that holds the message, or else to the message alone."""
    here = session_page(request, session_id)
    slot = here.outline.message(seq).slot
    if slot not in here.outline.positions:
        here = here._replace(branch=outlines.branch_holding(here.session, slot))
    position = here.outline.positions.get(slot)
    if position is None or here.outline.line[position].seq != seq:
        return redirect(here.address("one-message", seq))
    return redirect(here.address("archive", page=position // MESSAGES + 1, at=seq, fragment=f"m{seq}"))


def item(request: SignedIn, session_id: int, name: str) -> HttpResponse:
    here = session_page(request, session_id)
    if name in here.outline.ledger.tiers:
        return redirect(here.address("tier", name))
    if not (named := parse_id(name)) or not (place := here.outline.items.get(named[1])):
        raise NotFound("Session {session} has no item {name}.", session=session_id, name=name[:20])
    return message(request, session_id, place[0].seq)


def one_message(request: SignedIn, session_id: int, seq: int) -> HttpResponse:
    here = session_page(request, session_id)
    found = here.outline.message(seq)
    [parts] = transcripts.read(here.outline, [found])
    return here.render("session/message.html", message=found, parts=parts, omitted=len(found.parts) - len(parts))


def part(request: SignedIn, session_id: int, seq: int, place: int) -> HttpResponse:
    here = session_page(request, session_id)
    text = transcripts.part_text(here.outline, seq, place, offset(request))
    return show_text(here, text, _("Message %(seq)s") % {"seq": seq}, here.address("message", seq))


def raw(request: SignedIn, session_id: int, seq: int) -> HttpResponse:
    here = session_page(request, session_id)
    text = transcripts.raw_text(here.outline, seq, offset(request))
    return show_text(here, text, _("Message %(seq)s as JSON") % {"seq": seq}, here.address("message", seq))


def tier(request: SignedIn, session_id: int, name: str) -> HttpResponse:
    here = session_page(request, session_id)
    fold = here.outline.ledger.tiers.get(name)
    text = transcripts.tier_text(here.outline, name, offset(request))
    start = here.address("message", fold.span[0][0]) if fold else ""
    return show_text(here, text, _("Tier index %(name)s") % {"name": name}, start)


def attachment(request: SignedIn, session_id: int, seq: int, place: int) -> HttpResponse:
    media_type, data = transcripts.attachment(session_page(request, session_id).outline, seq, place)
    disposition = "inline" if media_type in transcripts.PICTURES else f'attachment; filename="message-{seq}-{place}"'
    headers = {"Content-Disposition": disposition, "Content-Security-Policy": "sandbox; default-src 'none'"}
    return HttpResponse(data, media_type, headers=headers)


def offset(request: SignedIn) -> int:
    return int(TextQuery.read(request)["offset"])


def show_text(here: SessionPage, text: Page, heading: str, source: str) -> HttpResponse:
    """In place for htmx, and otherwise as a page of its own."""
    template = "parts/text.html" if wants_fragment(here.request) else "session/text.html"
    return here.render(template, text=text, heading=heading, source=source)
