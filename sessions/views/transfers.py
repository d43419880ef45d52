"""Sessions in and out: imports, the demo, exports, and the proof that an archive is whole."""

from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import path
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

from sessions.services import demo
from sessions.services.browsing import listing
from sessions.services.transfer import exporting, handover, import_jobs, verifying
from sessions.services.users import people
from sessions.views.navigation import Link
from sessions.views.opening import opened
from sessions.views.pages import SignedIn, download, page_of


def imports(request: SignedIn) -> HttpResponse:
    context = {
        "places": import_jobs.usual_places(request.user),
        "jobs": listing.jobs(request.user, kind="import_")[:5],
        "most_bytes": import_jobs.MAX_UPLOAD_BYTES,
        "command": people.command(request.user, "import", "PATH --watch"),
    }
    return render(request, "import.html", context)


@require_POST
def scan(request: SignedIn) -> HttpResponse:
    import_jobs.start_scan(request.user)
    return redirect("import")


@require_POST
def upload(request: SignedIn) -> HttpResponse:
    import_jobs.start_upload(request.user, request.FILES.getlist("files"))
    return redirect("import")


@require_POST
def make_demo(request: SignedIn) -> HttpResponse:
    demo.start(request.user)
    return redirect("overview")


def damaged(request: SignedIn, session_id: int) -> HttpResponse:
    here = opened(request, session_id)
    page = page_of(request, here.session.damaged.order_by("file", "line"), 25)
    rows = [(line, bytes(line.raw[:1000]).decode(errors="replace"), len(line.raw)) for line in page]
    return here.render("session/damaged.html", page=page, rows=rows)


def verify(request: SignedIn, session_id: int) -> HttpResponse:
    here = opened(request, session_id)
    return here.render("session/verify.html", verdict=verifying.verify(here.session))


def export(request: SignedIn, session_id: int) -> HttpResponseBase:
    lines = exporting.export_lines(opened(request, session_id).session)
    return download(lines, f"session-{session_id}.jsonl", "application/jsonl")


def export_surface(request: SignedIn, session_id: int) -> HttpResponseBase:
    here = opened(request, session_id)
    text = handover.surface_markdown(here.session, here.branch)
    return download(iter([text.encode()]), f"session-{session_id}.md", "text/markdown; charset=utf-8")


urlpatterns = [
    path("import/", imports, name="import"),
    path("import/scan/", scan, name="scan"),
    path("import/upload/", upload, name="upload"),
    path("import/demo/", make_demo, name="demo"),
    path("sessions/<int:session_id>/damaged/", damaged, name="damaged"),
    path("sessions/<int:session_id>/verify/", verify, name="verify"),
    path("sessions/<int:session_id>/export.jsonl", export, name="export"),
    path("sessions/<int:session_id>/surface.md", export_surface, name="export-surface"),
]
links = [Link("tune", 20, "import", _("Import"), "upload")]
