"""Each page on a large store against the same page on the demo data: processor time, size and queries.

python -m benchmarks.pages

The large store has 1,000 sessions, one of them with 20,000 messages, a 5 MB tool result and 20 folds. A page is
timed on its first view, on later views, and just after every session's version has changed, as a request changes it.
"""

import json
import os
import tempfile
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

from benchmarks.importing import generate
from foldctl import boot

ROUNDS = 9
SESSIONS = 1000
STEPS = 9760
FOLDS = 20
HUGE = 5_000_000


def enlarge(user: Any, folder: Path) -> Any:
    """Import generated logs, and make them look like live sessions. Returns the long one."""
    from django.db.models import F
    from django.utils import timezone

    from sessions.models import Event, Request, Session
    from sessions.services.accounts import callers
    from sessions.services.archive import store
    from sessions.services.revisions import plans, reviews
    from sessions.services.transfer import imports

    log = generate(folder / "long", 1, STEPS) / "0.jsonl"
    records = [json.loads(line) for line in log.read_text().splitlines()]
    records[3]["message"]["content"][0]["content"] = "".join(f"row {n:>16} ok\n" for n in range(HUGE // 24))
    log.write_text("".join(json.dumps(record) + "\n" for record in records))
    (generate(folder / "short", SESSIONS, 10) / "0.jsonl").unlink()
    report = imports.ImportReport()
    imports.import_files(user.pk, imports.find([folder], report), report, lambda done, total: None)
    long = Session.objects.get(key="session-0")
    now = timezone.now()
    Session.objects.filter(live=False).update(live=True, active_at=now, version=F("version") + 1)
    for hour in range(100):
        calls = Request.objects.annotate(hour=F("pk") % 100).filter(imported=True, hour=hour)
        calls.update(imported=False, at=now - timedelta(hours=hour))
    Event.objects.bulk_create(Event(session=long, kind="profile") for _ in range(STEPS))
    for fold in range(1, FOLDS + 1):
        reviews.approve(reviews.dry_run(long.pk, user, cut_at=fold * 2 * STEPS // FOLDS), user)
        with store.editing(long.pk) as state:
            plans.apply_due(state, state.branch(), callers.caller(user.pk), time.time())
    long.requests.filter(pk=long.requests.latest("pk").pk).update(entries=long.entries.count())
    return long


def addresses(user: Any, session: Any) -> dict[str, str]:
    from sessions.services.revisions import reviews

    base = f"/sessions/{session.pk}/"
    proposal = reviews.dry_run(session.pk, user)
    return {
        "Overview": "/",
        "Sessions": "/sessions/?sort=cost",
        "Approvals": "/approvals/",
        "Jobs": "/jobs/",
        "Decisions": "/decisions/",
        "Connect": "/connect/",
        "Profile": base,
        "Timeline": f"{base}timeline/",
        "Archive, first page": f"{base}archive/",
        "Archive, last page": f"{base}archive/?page=99999",
        "One result in full": f"{base}archive/2/0/",
        "Review": f"{base}revisions/{proposal.number}/",
        "Requests": f"{base}requests/",
        "Inspector": f"{base}requests/{session.requests.latest('pk').pk}/",
        "Search in it, with hits": f"{base}search/?q=return",
        "Search in it, no hits": f"{base}search/?q=zebra+crossing",
        "Search in all, with hits": "/search/?q=return",
    }


def measure(client: Any, url: str) -> dict[str, float]:
    from django.db import connection
    from django.db.models import F
    from django.test.utils import CaptureQueriesContext

    from sessions.models import Session

    def milliseconds(changed: bool = False) -> float:
        if changed:
            Session.objects.update(version=F("version") + 1)
        start = time.thread_time()
        assert client.get(url).status_code == 200, url
        return (time.thread_time() - start) * 1000

    first = milliseconds()
    changed = min(milliseconds(changed=True) for _ in range(ROUNDS))
    again = min(milliseconds() for _ in range(ROUNDS))
    with CaptureQueriesContext(connection) as queries:
        size = len(client.get(url).content)
    return {"first": first, "again": again, "changed": changed, "kb": size / 1000, "queries": len(queries)}


def main(folder: Path) -> None:
    os.environ |= {"FOLDCTL_HOME": str(folder / "home"), "DATABASE_URL": "", "REDIS_URL": ""}
    boot.open_store()

    from django.test import Client

    from sessions.models import Session
    from sessions.services import demo
    from sessions.services.accounts import callers

    user = callers.local_user()
    client = Client(headers={"host": "localhost"})
    client.force_login(user)
    longest = Session.objects.filter(pk__in=list(demo.play(user.pk))).latest("calls")
    urls = addresses(user, longest)
    small = {name: measure(client, url) for name, url in urls.items()}
    (folder / "logs").mkdir()
    long = enlarge(user, folder / "logs")
    print(f"{Session.objects.count():,} sessions; the long one has {long.messages.count():,} messages.\n")
    print("| Page | Demo, ms | Large, ms | Ratio | Ratio, changed | First view, ms | KB | Queries |")
    print("|---" + "|--:" * 7 + "|")
    urls = addresses(user, long)
    for name, url in urls.items():
        was = small[name]
        now = measure(client, url)
        print(
            f"| {name} | {was['again']:.0f} | {now['again']:.0f} | {now['again'] / was['again']:.1f} "
            f"| {now['changed'] / was['changed']:.1f} | {was['first']:.0f} → {now['first']:.0f} "
            f"| {now['kb']:.0f} | {was['queries']} → {now['queries']} |"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
