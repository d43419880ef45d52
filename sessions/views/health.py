from django.contrib.auth.decorators import login_not_required
from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse

from sessions.models import Installation


@login_not_required
def healthz(request: HttpRequest) -> HttpResponse:
    try:
        Installation.objects.exists()
    except DatabaseError:
        return HttpResponse("The database cannot be reached.\n", "text/plain", status=503)
    return HttpResponse("ok\n", "text/plain")
