import msgspec
from django.contrib.auth.decorators import login_not_required
from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse

from sessions.models import Installation
from sessions.services.reports.activity import reachability


@login_not_required
def healthz(request: HttpRequest) -> HttpResponse:
    try:
        Installation.objects.exists()
    except DatabaseError:
        return HttpResponse("The database cannot be reached.\n", "text/plain", status=503)
    return HttpResponse("ok\n", "text/plain")


@login_not_required
def network(request: HttpRequest) -> HttpResponse:
    user = reachability.holder_of(request.headers.get("authorization", "").removeprefix("Bearer "))
    if user is None:
        return HttpResponse("This is for `foldctl doctor`.\n", "text/plain", status=401)
    report = reachability.report(user, probe="probe" in request.GET)
    return HttpResponse(msgspec.json.encode(report), "application/json")
