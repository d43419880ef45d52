"""What the worker has done."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from sessions.models import Job
from sessions.services import jobs
from sessions.services.reports.activity import listings
from sessions.services.revisions import reviews
from sessions.views import labels
from sessions.views.forms.queries import JobQuery
from sessions.views.shortcuts import SignedIn, address, back, page_of


def job_list(request: SignedIn) -> HttpResponse:
    query = JobQuery.read(request)
    found = listings.jobs(request.user, query["state"], query["kind"]).defer("result", "arguments")
    page = page_of(request, found, 40)
    unretried = jobs.open_failures(Job.objects.filter(pk__in=[job.pk for job in page]))
    context = {
        "page": page,
        "states": labels.JOB_STATES,
        "kinds": labels.JOBS,
        "unretried": set(unretried),
        "retryable": {job for job in unretried if not jobs.is_final(job)},
    }
    return render(request, "jobs.html", query | context)


@require_POST
def retry(request: SignedIn, job_id: int) -> HttpResponse:
    reviews.retry(listings.job_for(request.user, job_id), request.user)
    messages.info(request, _("The job is queued again."))
    return back(request, address("jobs"))
