"""The transcript, and the whole of any part of it."""

from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import path
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from sessions.engine.items import parse_id
from sessions.engine.messages import Message
from sessions.errors import NotFound
from sessions.services.browsing import outlines, transcripts
from sessions.services.browsing.transcripts import Page
from sessions.views.navigation import Link
from sessions.views.opening import Opened, opened
from sessions.views.pages import SignedIn, number, page_of

MESSAGES, TIERS = 30, 40


def archive(request: SignedIn, session_id: int) -> HttpResponse:
    here = opened(request, session_id)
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
        focus=number(request.GET.get("at")),
    )


def _follows(message: Message, before: Message | None) -> bool:
    """Whether it needs no heading: it is the rest of a reply, or each of its parts names its own speaker."""
    if message.role == "assistant":
        return before is not None and before.role == "assistant"
    return message.role != "system" and (message.paired or all(part.injected for part in message.parts))


def message(request: SignedIn, session_id: int, seq: int) -> HttpResponse:
    """A lasting link: to the transcript's page that holds the message, or else to the message alone."""
    here = opened(request, session_id)
    slot = here.outline.message(seq).slot
    if slot not in here.outline.positions:
        here = here._replace(branch=outlines.branch_holding(here.session, slot))
    position = here.outline.positions.get(slot)
    if position is None or here.outline.line[position].seq != seq:
        return redirect(here.address("one-message", seq))
    return redirect(here.address("archive", page=position // MESSAGES + 1, at=seq, fragment=f"m{seq}"))


def item(request: SignedIn, session_id: int, name: str) -> HttpResponse:
    here = opened(request, session_id)
    if name in here.outline.ledger.tiers:
        return redirect(here.address("tier", name))
    if not (named := parse_id(name)) or not (place := here.outline.items.get(named[1])):
        raise NotFound("Session {session} has no item {name}.", session=session_id, name=name[:20])
    return message(request, session_id, place[0].seq)


def one_message(request: SignedIn, session_id: int, seq: int) -> HttpResponse:
    here = opened(request, session_id)
    found = here.outline.message(seq)
    [parts] = transcripts.read(here.outline, [found])
    return here.render("session/message.html", message=found, parts=parts, omitted=len(found.parts) - len(parts))


def part(request: SignedIn, session_id: int, seq: int, place: int) -> HttpResponse:
    here = opened(request, session_id)
    text = transcripts.part_text(here.outline, seq, place, offset(request))
    return show_text(here, text, _("Message %(seq)s") % {"seq": seq}, here.address("message", seq))


def raw(request: SignedIn, session_id: int, seq: int) -> HttpResponse:
    here = opened(request, session_id)
    text = transcripts.raw_text(here.outline, seq, offset(request))
    return show_text(here, text, _("Message %(seq)s as JSON") % {"seq": seq}, here.address("message", seq))


def tier(request: SignedIn, session_id: int, name: str) -> HttpResponse:
    here = opened(request, session_id)
    fold = here.outline.ledger.tiers.get(name)
    text = transcripts.tier_text(here.outline, name, offset(request))
    start = here.address("message", fold.span[0][0]) if fold else ""
    return show_text(here, text, _("Tier index %(name)s") % {"name": name}, start)


def attachment(request: SignedIn, session_id: int, seq: int, place: int) -> HttpResponse:
    media_type, data = transcripts.attachment(opened(request, session_id).outline, seq, place)
    disposition = "inline" if media_type in transcripts.PICTURES else f'attachment; filename="message-{seq}-{place}"'
    headers = {"Content-Disposition": disposition, "Content-Security-Policy": "sandbox; default-src 'none'"}
    return HttpResponse(data, media_type, headers=headers)


def offset(request: SignedIn) -> int:
    return number(request.GET.get("offset")) or 0


def show_text(here: Opened, text: Page, heading: str, source: str) -> HttpResponse:
    """In place for htmx, and otherwise as a page of its own."""
    template = "parts/text.html" if "HX-Request" in here.request.headers else "session/text.html"
    return here.render(template, text=text, heading=heading, source=source)


ARCHIVE = "sessions/<int:session_id>/archive/"
urlpatterns = [
    path(ARCHIVE, archive, name="archive"),
    path(f"{ARCHIVE}<int:seq>/", message, name="message"),
    path(f"{ARCHIVE}<int:seq>/alone/", one_message, name="one-message"),
    path(f"{ARCHIVE}<int:seq>/raw/", raw, name="raw"),
    path(f"{ARCHIVE}<int:seq>/<int:place>/", part, name="part"),
    path(f"{ARCHIVE}<int:seq>/<int:place>/file/", attachment, name="attachment"),
    path("sessions/<int:session_id>/items/<str:name>/", item, name="item"),
    path("sessions/<int:session_id>/tiers/<str:name>/", tier, name="tier"),
]
ALSO = ("one-message", "raw", "part", "tier", "session-search")
links = [Link("session", 30, "archive", gettext_lazy("Archive"), "archive", ALSO)]
