"""What will this revision remove? And the queue of those that wait."""

from collections.abc import Iterator
from functools import partial

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _
from django.utils.translation import ngettext
from django.views.decorators.http import require_POST

from sessions.errors import Refused
from sessions.models import Job, Revision
from sessions.services.accounts import permissions
from sessions.services.reports.costs import effects
from sessions.services.reports.proposals import layouts
from sessions.services.reports.proposals.losses import Volume
from sessions.services.reports.transcripts import reader
from sessions.services.revisions import lifecycle, reviews
from sessions.views import charts, versions
from sessions.views.errors import translated
from sessions.views.forms.sessions import DecisionForm, ReworkForm
from sessions.views.labels import label_for
from sessions.views.session_page import SessionPage
from sessions.views.shortcuts import SignedIn, address, back, page_of
from sessions.views.tags import within

LISTED = 25
RANKED = 6
SHOWN_CHARS = 110_000  # of a replacement; the default policy's longest index fits


def queue(request: SignedIn) -> HttpResponse:
    context = {
        "page": page_of(request, layouts.waiting(request.user), LISTED),
        "paused": layouts.paused(request.user)[:LISTED],
        "decided": layouts.decided(request.user)[:10],
    }
    return render(request, "approvals.html", context)


@require_POST
def decide(request: SignedIn) -> HttpResponse:
    sent = DecisionForm.read(request)
    verdict = sent["verdict"]
    chosen = [
        permissions.revision_for(request.user, session, number, "approve") for session, number in sent["revision"]
    ]
    if not chosen:
        raise Refused("Choose at least one proposal.")
    verdicts = reviews.decide(chosen, request.user, verdict, partial(_check_shown, request))
    for reason in dict.fromkeys(translated(error.text) for error in verdicts.refusals):
        messages.error(request, reason)
    warn_of_cancelled(request, verdicts.cancelled)
    if count := len(chosen) - len(verdicts.refusals):
        done = {
            "approve": ngettext(
                "Approved. It applies with the next request.",
                "Approved %(count)s. Each applies with its next request.",
                count,
            ),
            "reject": ngettext("Rejected. Nothing was removed.", "Rejected %(count)s. Nothing was removed.", count),
            "discard": _("Discarded. The session is as it was."),
        }
        messages.success(request, done[verdict] % {"count": count})
    return back(request, address("approvals"))


def _check_shown(request: SignedIn, revision: Revision) -> None:
    """An approval that has gone since the page was loaded is one that this verdict cannot cancel."""
    approved = versions.approvals([revision])
    approved.check(request, lambda name: name in approved.values)


def warn_of_cancelled(request: SignedIn, cancelled: list[Revision]) -> None:
    for revision in cancelled:
        said = _("Revision %(number)s had been approved, and now will not apply.")
        messages.warning(request, said % {"number": revision.number})


def review(request: SignedIn, session_id: int, revision: int) -> HttpResponse:
    found = permissions.revision_for(request.user, session_id, revision)
    if found.state == Revision.State.DISCARDED:
        return redirect("session", session_id)
    here = SessionPage(request, found.session, None)
    layout = layouts.lay_out(found)
    forecast = layouts.forecast(found)
    strips = layouts.strips(found)
    fold = layout.change.fold
    outline = layout.outline
    page = page_of(request, layout.leaving, LISTED)
    total = sum(cell.tokens for cell in strips.before)
    editable = found.state == Revision.State.PROPOSED and permissions.may(request.user, found.session, "approve")
    cuts = reviews.cuts_for(found) if editable and found.kind == "fold" else []
    return here.render(
        "session/revision.html",
        revision=found,
        layout=layout,
        forecast=forecast,
        figures=forecast.figures if forecast else lifecycle.figures_of(found),
        editable=editable,
        before=here.strip(strips.before, total),
        after=here.strip(strips.after, total),
        volumes=list(_volumes(layout.volume, found)),
        page=page,
        leaving=layouts.leaving(layout, list(page)),
        staying=reader.glimpses(outline, layout.staying[:LISTED]),
        released=reader.glimpses(outline, layout.released[:LISTED]),
        text=reader.TextPage.of(fold.text, 0, SHOWN_CHARS) if fold else None,
        cut=cuts.index(fold.cut) if fold and fold.cut in cuts else None,
        last_cut=len(cuts) - 1,
        tail=layout.tail + (forecast.arrived if forecast else 0),
        undo=_undo(found) if found.state == Revision.State.APPLIED else None,
        aftermath=effects.after_each(found.session, [found.number]).get(found.number),
        newer=layouts.successor(found),
        following=layouts.approvable(request.user).exclude(pk=found.pk).first(),
    )


def replacement(request: SignedIn, session_id: int, revision: int) -> HttpResponse:
    text = layouts.replacement(permissions.revision_for(request.user, session_id, revision))
    return HttpResponse(text.encode(errors="replace"), "text/plain; charset=utf-8")


@require_POST
def rework(request: SignedIn, session_id: int, revision: int) -> HttpResponse:
    found = permissions.revision_for(request.user, session_id, revision, "approve")
    sent = ReworkForm.read(request)
    if sent["item"]:
        new = reviews.try_pin(found, request.user, sent["item"], sent["pinned"])
    elif sent["cut"] is None:
        new = reviews.refresh(found, request.user)
    else:
        new = reviews.move_cut(found, request.user, sent["cut"])
    if isinstance(new, Job):
        messages.success(request, _("A summary is being written."))
        return redirect("session", session_id)
    return redirect(address("revision", session_id, new.number, page=sent["page"]))


@require_POST
def undo(request: SignedIn, session_id: int, revision: int) -> HttpResponse:
    reviews.undo(permissions.revision_for(request.user, session_id, revision, "approve"), request.user)
    messages.success(request, _("Undone. The next request carries those messages again, and the session is paused."))
    return back(request, address("revision", session_id, revision))


def _volumes(volume: Volume, revision: Revision) -> Iterator[tuple[str, object, int]]:
    """For each way of counting what leaves: its title, its largest rows, and how many others there are."""
    counts = {
        _("By kind"): {str(label_for(kind, "part")): size for kind, size in volume.by_kind.items()},
        _("By tool"): volume.by_tool,
        _("By file"): {
            _name_first(within(path, revision.session.project)): size for path, size in volume.by_file.items()
        },
    }
    for title, sizes in counts.items():
        if bars := [charts.Bar(name, size, revision.kind) for name, size in sizes.items()]:
            yield title, charts.ranked(bars[:RANKED]), len(bars[RANKED:])


def _name_first(path: str) -> str:
    """A long label is cut at its end."""
    folder, _slash, name = path.rpartition("/")
    return f"{name} · {folder}" if folder else path


def _undo(revision: Revision) -> dict[str, object]:
    try:
        return {"figures": layouts.undo_figures(revision)}
    except Refused as error:
        return {"error": error.text}
