"""What will this revision remove? And the queue of those that wait."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _
from django.utils.translation import ngettext
from django.views.decorators.http import require_POST

from sessions.errors import Refused
from sessions.models import Revision
from sessions.services.accounts import permissions
from sessions.services.reports import proposals, transcripts
from sessions.services.revisions import lifecycle, reviews
from sessions.views.errors import translated
from sessions.views.forms.sessions import DecisionForm, ReworkForm
from sessions.views.session_page import SessionPage
from sessions.views.shortcuts import SignedIn, address, back, page_of

LISTED = 25
SHOWN_CHARS = 110_000  # of a replacement; the default policy's longest index fits


def queue(request: SignedIn) -> HttpResponse:
    page = page_of(request, proposals.waiting(request.user), LISTED)
    return render(request, "approvals.html", {"page": page, "decided": proposals.decided(request.user)[:10]})


@require_POST
def decide(request: SignedIn) -> HttpResponse:
    sent = DecisionForm.read(request)
    verdict = sent["verdict"]
    chosen = [
        permissions.revision_for(request.user, session, number, "approve") for session, number in sent["revision"]
    ]
    if not chosen:
        raise Refused("Choose at least one proposal.")
    errors = reviews.decide(chosen, request.user, verdict == "approve")
    for error in errors:
        messages.error(request, translated(error.text))
    if count := len(chosen) - len(errors):
        approved = ngettext(
            "Approved. It applies with the next request.",
            "Approved %(count)s. Each applies with its next request.",
            count,
        )
        rejected = ngettext("Rejected. Nothing was removed.", "Rejected %(count)s. Nothing was removed.", count)
        messages.success(request, (approved if verdict == "approve" else rejected) % {"count": count})
    return back(request, address("approvals"))


def review(request: SignedIn, session_id: int, revision: int) -> HttpResponse:
    found = permissions.revision_for(request.user, session_id, revision)
    here = SessionPage(request, found.session, None)
    layout = proposals.lay_out(found)
    fold = layout.change.fold
    outline = layout.outline
    page = page_of(request, layout.leaving, LISTED)
    total = sum(cell.tokens for cell in layout.before)
    return here.render(
        "session/revision.html",
        revision=found,
        layout=layout,
        figures=lifecycle.figures_of(found),
        editable=found.state == Revision.State.PROPOSED and permissions.may(request.user, found.session, "approve"),
        before=here.strip(layout.before, total),
        after=here.strip(layout.after, total),
        page=page,
        leaving=proposals.leaving(layout, list(page)),
        staying=transcripts.glimpses(outline, layout.staying[:LISTED]),
        released=transcripts.glimpses(outline, layout.released[:LISTED]),
        text=transcripts.Page.of(fold.text, 0, SHOWN_CHARS) if fold else None,
        cut=layout.cuts.index(fold.cut) if fold and fold.cut in layout.cuts else None,
        undo=_undo(found) if found.state == Revision.State.APPLIED else None,
        newer=proposals.open_on(found.session, found.branch.number, besides=found),
        following=proposals.approvable(request.user).exclude(pk=found.pk).first(),
    )


def replacement(request: SignedIn, session_id: int, revision: int) -> HttpResponse:
    change = lifecycle.change_of(permissions.revision_for(request.user, session_id, revision))
    texts = [change.fold.text] if change.fold else [release.text for release in change.releases]
    return HttpResponse("\n".join(texts).encode(errors="replace"), "text/plain; charset=utf-8")


@require_POST
def rework(request: SignedIn, session_id: int, revision: int) -> HttpResponse:
    found = permissions.revision_for(request.user, session_id, revision, "approve")
    sent = ReworkForm.read(request)
    if sent["item"]:
        new = reviews.pin_and_propose(found, request.user, sent["item"], sent["pinned"])
    else:
        new = reviews.move_cut(found, request.user, sent["cut"] or 0)
    if new is None:
        messages.success(request, _("A summary is being written."))
        return redirect("session", session_id)
    return redirect(address("revision", session_id, new.number, page=sent["page"]))


@require_POST
def undo(request: SignedIn, session_id: int, revision: int) -> HttpResponse:
    reviews.undo(permissions.revision_for(request.user, session_id, revision, "approve"), request.user)
    messages.success(request, _("Undone. The next request carries those messages again."))
    return back(request, address("revision", session_id, revision))


def _undo(revision: Revision) -> dict[str, object]:
    try:
        return {"figures": proposals.undo_figures(revision)}
    except Refused as error:
        return {"error": error.text}
