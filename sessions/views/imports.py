"""Importing logs, the lines that could not be read, and the demo."""

from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from sessions.services import demo
from sessions.services.accounts import callers
from sessions.services.reports import listings
from sessions.services.transfer import import_jobs
from sessions.views.forms.sessions import UploadForm
from sessions.views.session_page import session_page
from sessions.views.shortcuts import SignedIn, page_of


def imports(request: SignedIn) -> HttpResponse:
    form = UploadForm.of(request)
    if form.is_valid():
        with form.catching("logs"):
            import_jobs.start_upload(request.user, form.cleaned_data["logs"])
            return redirect("import")
    context = {
        "form": form,
        "places": import_jobs.usual_places(request.user),
        "jobs": listings.jobs(request.user, kind="import_")[:5],
        "most_bytes": import_jobs.MAX_UPLOAD_BYTES,
        "command": callers.command(request.user, "import", "PATH --watch"),
    }
    return render(request, "import.html", context, status=form.status)


@require_POST
def scan(request: SignedIn) -> HttpResponse:
    import_jobs.start_scan(request.user)
    return redirect("import")


@require_POST
def make_demo(request: SignedIn) -> HttpResponse:
    demo.start(request.user)
    return redirect("overview")


def damaged(request: SignedIn, session_id: int) -> HttpResponse:
    here = session_page(request, session_id)
    page = page_of(request, here.session.damaged.order_by("file", "line"), 25)
    rows = [(line, bytes(line.raw[:1000]).decode(errors="replace"), len(line.raw)) for line in page]
    return here.render("session/damaged.html", page=page, rows=rows)
