"""Importing logs, the lines that could not be read, and the demo."""

from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from sessions.services import demo
from sessions.services.accounts import callers
from sessions.services.reports.activity import listings
from sessions.services.transfer import followed_folders, import_jobs
from sessions.views.forms.imports import ScanForm, UnfollowForm, UploadForm
from sessions.views.session_page import session_page
from sessions.views.shortcuts import SignedIn, page_of


def imports(request: SignedIn) -> HttpResponse:
    form = UploadForm.of(request)
    if form.is_valid():
        with form.catching("logs"):
            import_jobs.start_upload(request.user, form.cleaned_data["logs"], form.cleaned_data["folder"])
            return redirect("import")
    places = import_jobs.usual_places(request.user)
    followed = followed_folders.followed(request.user)
    context = {
        "form": form,
        "places": places,
        "followed": followed,
        "may_follow": {str(place.path.resolve()) for place in places} - {folder.path for folder in followed},
        "jobs": listings.jobs(request.user, kind="import_")[:5],
        "most_bytes": import_jobs.MAX_UPLOAD_BYTES,
        "command": callers.command(request.user, "follow" if request.user.is_superuser else "import", "FOLDER"),
    }
    return render(request, "import.html", context, status=form.status)


@require_POST
def scan(request: SignedIn) -> HttpResponse:
    import_jobs.start_scan(request.user, ScanForm.read(request)["follow"])
    return redirect("import")


@require_POST
def unfollow(request: SignedIn) -> HttpResponse:
    followed_folders.unfollow(request.user, [UnfollowForm.read(request)["folder"]])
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
