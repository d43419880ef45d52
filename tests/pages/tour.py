"""Sessions with hostile text in every field that a page shows, and the address of every page that shows them."""

import base64
import json

from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

from sessions.models import Session
from sessions.services import jobs
from sessions.services.archive import snapshots, titles
from sessions.services.reports.costs import simulations
from sessions.services.revisions import reviews
from sessions.services.tools import release_tool
from sessions.services.transfer import import_jobs
from tests.standin import Call, Reply
from tests.work import revisions, session_of, settle, turn

HOSTILE = "\"'></pre></textarea></title><img src=x class=hostile onerror=alert(1)><script>alert(1)</script>{{7*7}}"
MARKDOWN = f"""# Plan
{HOSTILE}

![remote](http://127.0.0.1:0/pixel.png) [run](javascript:alert(1)) [docs](http://127.0.0.1:0/docs) [out](/sign-out/)

| left | right |
|:--|--:|
| `a` | <b class=hostile>b</b> |

```python
print("<i class=hostile>")
```
"""
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
SVG = base64.b64encode(b"<svg xmlns='http://www.w3.org/2000/svg'><script>alert(1)</script></svg>").decode()


def live_session(user, make_agent, provider, policy):
    """With a release, a fold, a call to each context tool, a pin, a rewind, and a proposal that waits."""
    policy(mode="review")
    tools = {"run": lambda arguments: f"{HOSTILE}\0\n" + "all is well here\n" * 400, HOSTILE: lambda _: HOSTILE}
    agent = make_agent(tools=tools, system=HOSTILE)
    edit = Call(HOSTILE, {"path": HOSTILE, "old": f"same\n{HOSTILE}", "new": "same\nedited"})
    provider.script(Reply(MARKDOWN, thinking=HOSTILE, calls=[edit, Call("run", {"command": HOSTILE})]), "Done.")
    agent.say(HOSTILE, image=PNG)
    turn(agent, provider)
    session = session_of(user)
    asked = {
        "context_search": {"query": "<script>"}, "context_expand": {"id": "§T4§"}, "context_status": {},
        "context_release": {"ids": ["§T5§"], "reason": HOSTILE}, "context_compact": {HOSTILE: 1},
    }  # fmt: skip
    provider.script(Reply(calls=[Call(name, arguments) for name, arguments in asked.items()]), "Looked.")
    agent.say("Tidy up.")
    settle(user)
    reviews.approve(reviews.propose_releases(session.pk, user), user)
    turn(agent, provider)
    reviews.approve(reviews.dry_run(session.pk, user), user)
    turn(agent, provider, steps=1)
    agent.rewind(1)
    turn(agent, provider, HOSTILE, steps=4)
    release_tool.compact(snapshots.snapshot(session.pk), release_tool.Compact(HOSTILE), user)
    reviews.pin(session.pk, user, 4)
    reviews.dry_run(session.pk, user)
    reviews.pause(session.pk, user)
    Session.objects.filter(pk=session.pk).update(
        subscription="claude", quota=[{"minutes": 300, "used": 0.9, "scope": HOSTILE}]
    )
    titles.rename(session, HOSTILE)
    Session.objects.filter(pk=session.pk).update(project=HOSTILE, agent=HOSTILE[:100], model=HOSTILE, server_held=True)
    return session


def log_file(session="log-1"):
    """Claude Code's format, with an SVG for a picture and one damaged line."""
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/svg+xml", "data": SVG}}
    usage = {"input_tokens": 900, "output_tokens": 20}
    reply = {"role": "assistant", "id": "msg_1", "model": HOSTILE, "usage": usage, "content": HOSTILE}
    messages = [{"role": "user", "content": [{"type": "text", "text": f"Imported {HOSTILE}"}, picture]}, reply]
    records = [
        {"type": message["role"], "sessionId": session, "uuid": f"u{n}", "parentUuid": f"u{n - 1}" if n else None,
         "cwd": HOSTILE, "timestamp": f"2026-05-01T10:00:0{n}Z", "message": message}
        for n, message in enumerate(messages)
    ]  # fmt: skip
    return "\n".join([json.dumps(records[0]), HOSTILE, json.dumps(records[1]), ""]).encode()


def imported_session(user):
    files = [SimpleUploadedFile("<b class=hostile>.jsonl", log_file()), SimpleUploadedFile("<i class=hostile>", b"?")]
    job = import_jobs.start_upload(user, files)
    jobs.run(job.pk)
    assert jobs.wait(job.pk, 20)
    return Session.objects.get(owner=user, live=False)


def pages(user, make_agent, provider, policy):
    """Addresses by name, for one of each page."""
    live = live_session(user, make_agent, provider, policy)
    imported = imported_session(user)
    simulation = simulations.start(user, live, {"balanced": {"preset": "balanced"}})
    settle(user)
    release, fold = revisions(user, state="applied")
    [proposal] = revisions(user, state="proposed")
    tier = next(iter(snapshots.snapshot(live.pk).surface.ledger.tiers))
    request = live.requests.latest("pk").pk
    alone = "overview sessions approvals connect import jobs decisions policy policy-import simulation settings tokens"
    within = "session timeline archive requests branches verify session-policy session-simulation session-settings"
    found = {name: reverse(name) for name in [*alone.split(), "data", "audit"]}
    found |= {name: reverse(name, args=[live.pk]) for name in within.split()}
    return found | {
        "search": reverse("search", query={"q": "<script>"}),
        "session-search": reverse("session-search", args=[live.pk], query={"q": HOSTILE, "tool": HOSTILE}),
        "proposal": reverse("revision", args=[live.pk, proposal.number]),
        "fold": reverse("revision", args=[live.pk, fold.number]),
        "release": reverse("revision", args=[live.pk, release.number]),
        "request": reverse("request", args=[live.pk, request]),
        "request-head": reverse("request-head", args=[live.pk, request]),
        "raw": reverse("raw", args=[live.pk, 1]),
        "one-message": reverse("one-message", args=[live.pk, 1]),
        "tier": reverse("tier", args=[live.pk, tier]),
        "diff": reverse("diff", args=[live.pk, 1, 2]),
        "arguments": reverse("arguments", args=[live.pk, 1, 2]),
        "passage": reverse("passage", args=[live.pk, 1, 1]),
        "conversation": reverse("archive", args=[live.pk], query={"view": "conversation"}),
        "effects": reverse("effects", args=[live.pk]),
        "costs": reverse("costs"),
        "session-costs": reverse("costs", query={"session": live.pk}),
        "simulation-run": f"{found['session-simulation']}{simulation.pk}/",
        "imported": reverse("session", args=[imported.pk]),
        "imported-archive": reverse("archive", args=[imported.pk]),
        "damaged": reverse("damaged", args=[imported.pk]),
    }
