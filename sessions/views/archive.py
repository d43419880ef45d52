"""The transcript, and the whole of any part of it."""

from bisect import bisect_left
from typing import Any

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _

from sessions.engine.history.items import parse_id
from sessions.engine.history.messages import Message
from sessions.errors import NotFound
from sessions.services.reports.transcripts import outlines, reader, sub_agents, turns
from sessions.services.reports.transcripts.outlines import Outline
from sessions.services.reports.transcripts.reader import SearchMatch, TextPage
from sessions.views.errors import translated
from sessions.views.forms.queries import ArchiveQuery, JumpQuery, TextQuery
from sessions.views.session_page import SessionPage, session_page
from sessions.views.shortcuts import SignedIn, back, wants_fragment

MESSAGES = 30
TIERS = 40


def archive(request: SignedIn, session_id: int) -> HttpResponse:
    here = session_page(request, session_id)
    outline = here.outline
    asked = ArchiveQuery.read(request)
    listed = _listed(outline, asked["view"])
    page = Paginator(listed, MESSAGES).get_page(
        _page_with(listed, asked["at"]) or asked["page"] or _page_near(outline, listed, asked["near"])
    )
    before = listed[page.start_index() - 2] if page.has_previous() else None
    agents = sub_agents.of(here.session)
    return here.render(
        "session/archive.html",
        page=page,
        rows=turns.rows(outline, list(page), before, bool(asked["view"]), _match(asked["at"], asked)),
        view=asked["view"],
        turns=turns.around(outline, list(page)),
        compactions=len(outline.transcript.compactions),
        continues_at=None if page.has_next() else outline.continues_at,
        sub_agents=agents,
        sub_agent=next((agent for agent in agents if outline.snapshot.branch in agent.branches), None),
        strip=here.strip(outline.strip),
        tiers=outline.tiers[:TIERS],
        older_tiers=max(0, len(outline.tiers) - TIERS),
        focus=asked["at"],
        query=asked["q"],
    )


def message(request: SignedIn, session_id: int, seq: int, place: int = 0) -> HttpResponse:
    """A lasting link: to the transcript's page that holds the message, or else to the message alone."""
    here = session_page(request, session_id)
    asked = ArchiveQuery.read(request)
    slot = here.outline.message(seq).slot
    if slot not in here.outline.transcript.positions:
        here = here._replace(branch=outlines.branch_holding(here.session, slot))
    start = f"p{seq}-{place}" if place else f"m{seq}"
    within = {"q": asked["q"] or None, "part": asked["part"], "fragment": "match" if asked["q"] else start}
    for view in (asked["view"], ""):
        if page := _page_with(_listed(here.outline, view), seq):
            return redirect(here.address("archive", view=view or None, page=page, at=seq, **within))
    return redirect(here.address("one-message", seq, **within))


def item(request: SignedIn, session_id: int, name: str) -> HttpResponse:
    here = session_page(request, session_id)
    if name in here.outline.ledger.tiers:
        return redirect(here.address("tier", name))
    if not (named := parse_id(name.upper())) or not (place := here.outline.items.get(named[1])):
        raise NotFound("Session {session} has no item {name}.", session=session_id, name=name[:20])
    return message(request, session_id, place[0].seq, place[1])


def jump(request: SignedIn, session_id: int) -> HttpResponse:
    """To a message by its number, an item or a tier."""
    asked = JumpQuery.read(request)
    transcript = session_page(request, session_id).address("archive")
    try:
        if asked["seq"] is not None:
            return message(request, session_id, asked["seq"])
        return item(request, session_id, asked["to"])
    except NotFound as unknown:
        messages.error(request, translated(unknown.text))
        return back(request, transcript)


def one_message(request: SignedIn, session_id: int, seq: int) -> HttpResponse:
    here = session_page(request, session_id)
    asked = ArchiveQuery.read(request)
    found = here.outline.message(seq)
    [parts] = reader.read(here.outline, [found], match=_match(seq, asked))
    omitted = len(found.parts) - len(parts)
    return here.render("session/message.html", message=found, parts=parts, omitted=omitted, query=asked["q"])


def passage(request: SignedIn, session_id: int, seq: int, place: int) -> HttpResponse:
    """What was said in a part, as the transcript has it but uncut."""
    here = session_page(request, session_id)
    one = reader.whole_passage(here.outline, seq, place)
    if not wants_fragment(request):
        return here.render("session/message.html", message=one.message, parts=[one])
    return here.render("parts/said.html", one=one, message=one.message, uncut=True, q=TextQuery.read(request)["q"])


def part(request: SignedIn, session_id: int, seq: int, place: int) -> HttpResponse:
    here = session_page(request, session_id)
    asked = TextQuery.read(request)
    text = reader.part_text(here.outline, seq, place)
    page = TextPage.before(text, asked["before"]) if asked["before"] else TextPage.of(text, asked["offset"])
    heading = _("Message %(seq)s") % {"seq": seq}
    return show_text(here, page, heading, here.address("message", seq), "output")


def diff(request: SignedIn, session_id: int, seq: int, place: int) -> HttpResponse:
    here = session_page(request, session_id)
    found = reader.part_diff(here.outline, seq, place, offset(request))
    return _show_call(here, seq, "parts/diff_page.html", diff=found)


def arguments(request: SignedIn, session_id: int, seq: int, place: int) -> HttpResponse:
    here = session_page(request, session_id)
    found = reader.part_arguments(here.outline, seq, place, offset(request))
    return _show_call(here, seq, "parts/arguments_page.html", arguments=found)


def _show_call(here: SessionPage, seq: int, fragment: str, **shown: Any) -> HttpResponse:
    return here.render(
        fragment if wants_fragment(here.request) else "session/text.html",
        fragment=fragment,
        heading=_("Message %(seq)s") % {"seq": seq},
        source=here.address("message", seq),
        q=TextQuery.read(here.request)["q"],
        **shown,
    )


def raw(request: SignedIn, session_id: int, seq: int) -> HttpResponse:
    here = session_page(request, session_id)
    text = TextPage.of(reader.raw_text(here.outline, seq), offset(request))
    return show_text(here, text, _("Message %(seq)s as JSON") % {"seq": seq}, here.address("message", seq))


def tier(request: SignedIn, session_id: int, name: str) -> HttpResponse:
    here = session_page(request, session_id)
    fold = reader.tier(here.outline, name)
    text = TextPage.of(here.outline.snapshot.tier_index(fold), offset(request))
    start = here.address("message", fold.span[0][0])
    return show_text(here, text, _("Tier index %(name)s") % {"name": name}, start, "index")


def attachment(request: SignedIn, session_id: int, seq: int, place: int) -> HttpResponse:
    media_type, data = reader.attachment(session_page(request, session_id).outline, seq, place)
    disposition = "inline" if media_type in reader.PICTURES else f'attachment; filename="message-{seq}-{place}"'
    headers = {"Content-Disposition": disposition, "Content-Security-Policy": "sandbox; default-src 'none'"}
    return HttpResponse(data, media_type, headers=headers)


def offset(request: SignedIn) -> int:
    return int(TextQuery.read(request)["offset"])


def show_text(here: SessionPage, text: TextPage, heading: str, source: str, kind: str = "") -> HttpResponse:
    """In place for htmx, and otherwise as a page of its own. An "output" has colours, and an "index" has links."""
    asked = TextQuery.read(here.request)
    in_place = wants_fragment(here.request)
    return here.render(
        "parts/text.html" if in_place else "session/text.html",
        text=text,
        heading=heading,
        source=source,
        kind=kind,
        q=asked["q"],
        url=here.request.path,
        has_start=kind != "output" or (in_place and not asked["before"]),
        has_end=in_place and bool(asked["before"]),
    )


def _listed(outline: Outline, view: str) -> list[Message]:
    return turns.conversation(outline) if view else outline.transcript.messages


def _page_with(listed: list[Message], seq: int | None) -> int | None:
    return next((n // MESSAGES + 1 for n, each in enumerate(listed) if each.seq == seq), None)


def _page_near(outline: Outline, listed: list[Message], seq: int) -> int:
    transcript = outline.transcript
    wanted = next((n for n, each in enumerate(transcript.messages) if each.seq == seq), 0) if seq else 0
    return bisect_left(listed, wanted, key=lambda each: transcript.positions[each.slot]) // MESSAGES + 1


def _match(seq: int | None, asked: dict[str, Any]) -> SearchMatch | None:
    return SearchMatch(seq, asked["q"], asked["part"], asked["match"]) if asked["q"] and seq is not None else None
