"""What other policies would have done to one session, or to all of them."""

from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRefresh

from sessions.errors import Refused
from sessions.models import Job, Session
from sessions.services import jobs
from sessions.services.accounts import permissions
from sessions.services.policy import descriptions
from sessions.services.reports.costs import simulations
from sessions.services.reports.costs.simulations import Policies, Report, Result
from sessions.services.reports.editor import policy_editor
from sessions.services.reports.editor.policy_editor import PolicyDraft, PolicyScope
from sessions.views import charts, formats, versions
from sessions.views.forms.policy import AdoptForm, SimulationForm
from sessions.views.policy import changes, draft_url, save_draft, url_of
from sessions.views.shortcuts import SignedIn, wants_fragment
from sessions.views.tags import title_of

USUAL = ("current", "thrifty", "cautious")
NAMES = {
    "current": gettext_lazy("Current"),
    policy_editor.DRAFT_LABEL: gettext_lazy("Your draft"),
} | descriptions.PRESET_NAMES
PATIENCE = 1.5  # seconds to wait for a result before showing its progress instead
LISTED_SESSIONS = 25


def choose(request: SignedIn, session_id: int | None = None) -> HttpResponse:
    """The form, with the latest result."""
    session = None if session_id is None else permissions.session_for(request.user, session_id)
    form = SimulationForm.of(request)
    if form.is_valid():
        with form.catching("policy"):
            job = simulations.start(request.user, session, *_picked(request, form))
            jobs.wait(job.pk, PATIENCE)
            return redirect("simulation-run", job.pk)
    return _page(request, form, session, simulations.runs(request.user).filter(session=session).first())


def run(request: SignedIn, job_id: int, session_id: int | None = None) -> HttpResponse:
    job = simulations.run_for(request.user, job_id)
    if job.session_id != session_id:
        return redirect(_url(job))
    if not wants_fragment(request):
        return _page(request, SimulationForm(), job.session, job)
    if job.state in Job.UNFINISHED:
        return render(request, "simulation/progress.html", {"job": job, "job_url": _url(job)})
    return HttpResponseClientRefresh()


@require_POST
def adopt(request: SignedIn, job_id: int) -> HttpResponse:
    job = simulations.run_for(request.user, job_id)
    sent = AdoptForm.read(request)
    if sent["label"] == policy_editor.DRAFT_LABEL and (draft := simulations.draft_of(job)):
        return save_draft(request, draft)
    if (settings := simulations.candidates_of(job).get(sent["label"])) is None:
        raise Refused("That simulation has no such policy to adopt.")
    at = policy_editor.scope(request.user, session_id=job.session_id if sent["scope"] == "session" else None)
    versions.policy(request.user, at.session).check(request, lambda name: name not in policy_editor.LASTING)
    policy_editor.adopt(at, settings)
    messages.success(request, _("Adopted. It takes effect with the next request, and the mode is as it was."))
    if not at.session and policy_editor.other_layers(request.user).exists():
        messages.info(request, _("Your exceptions for models and sessions still outrank it."))
    return redirect(url_of(at))


def _url(job: Job) -> str:
    if job.session_id:
        return reverse("session-simulation-run", args=[job.session_id, job.pk])
    return reverse("simulation-run", args=[job.pk])


def _picked(request: SignedIn, form: SimulationForm) -> tuple[Policies, PolicyDraft | None]:
    if like := form.cleaned_data["like"]:
        earlier = simulations.run_for(request.user, like)
        return simulations.candidates_of(earlier), simulations.draft_of(earlier)
    return {name: None if name == "current" else {"preset": name} for name in form.cleaned_data["policy"]}, None


def _page(request: SignedIn, form: SimulationForm, session: Session | None, job: Job | None) -> HttpResponse:
    draft = simulations.draft_of(job) if job else None
    picked = list(simulations.candidates_of(job)) if job and not draft else USUAL
    if form.is_bound:
        picked = form["policy"].value()
    offered = {"current": _("What holds now, with all its layers.")} | descriptions.PRESETS
    context: dict[str, Any] = {
        "form": form,
        "session": session,
        "job": job,
        "job_url": job and _url(job),
        "running": job and job.state in Job.UNFINISHED,
        "start": reverse("session-simulation", args=[session.pk]) if session else reverse("simulation"),
        "choices": [(name, NAMES.get(name, name), about, name in picked) for name, about in offered.items()],
        "anything": session or permissions.sessions_for(request.user, "own").exists(),
    }
    if draft:
        scope = PolicyScope(request.user, draft.model, session if draft.session else None)
        context |= {"changes": changes(draft.model, draft.before, draft.settings), "editor": draft_url(scope, draft)}
    if job and (report := simulations.report_of(job)) and report.sessions:
        context |= _totals(job, report) | (_steps(session, report) if session else _sessions(request, report))
    return render(request, "simulation/page.html", context, status=form.status)


def _totals(job: Job, report: Report) -> dict[str, Any]:
    baseline = report.total()
    candidates = simulations.candidates_of(job)
    draft = simulations.draft_of(job)

    def row(result: Result, name: object, tone: str, label: str = "") -> dict[str, Any]:
        return {
            "result": result,
            "name": name,
            "tone": tone,
            "label": label,
            "mean": result.sent / report.steps,
            "saved": result.saved(baseline),
            "adoptable": candidates.get(label) is not None,
            "draft": draft if label == policy_editor.DRAFT_LABEL else None,
        }

    rows = [row(report.total(n), NAMES.get(label, label), f"s{n + 1}", label) for n, label in enumerate(report.labels)]
    return {
        "report": report,
        "rows": rows,
        "pattern": draft and draft.model,
        "baseline": row(baseline, _("Without foldctl"), "muted"),
        "cheapest": min(rows, key=lambda each: each["result"].bill),
        "unpriced": report.unpriced,
    }


def _steps(session: Session, report: Report) -> dict[str, Any]:
    [replayed] = report.sessions
    names = [NAMES.get(label, label) for label in report.labels]
    series = [charts.Series(_("Without foldctl"), replayed.baseline.prompts, "muted", dashed=True)]
    series += [charts.Series(names[n], result.prompts, f"s{n + 1}") for n, result in enumerate(replayed.results)]
    title = _("Prompt size at each step")
    chart = charts.lines(title, series, url=lambda step: reverse("message", args=[session.pk, replayed.seqs[step]]))
    lacking = [(name, result) for name, result in zip(names, replayed.results, strict=True) if result.lacking]
    return {"chart": chart, "lacking": lacking}


def _sessions(request: SignedIn, report: Report) -> dict[str, Any]:
    shown = formats.money if report.priced else formats.tokens
    totals: list[tuple[charts.Text, Result, str]] = [(_("Without foldctl"), report.total(), "muted")]
    totals += [(NAMES.get(label, label), report.total(n), f"s{n + 1}") for n, label in enumerate(report.labels)]
    bars = [charts.Bar(name, result.bill if report.priced else result.sent, tone) for name, result, tone in totals]
    largest = sorted(report.sessions, key=lambda each: each.baseline.sent, reverse=True)[:LISTED_SESSIONS]
    kept = permissions.sessions_for(request.user).in_bulk([each.session for each in largest])
    listed = [
        (each, title_of(kept[each.session]), [(result, result.saved(each.baseline)) for result in each.results])
        for each in largest
        if each.session in kept
    ]
    return {"bars": charts.ranked(bars, shown), "listed": listed}
