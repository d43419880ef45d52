"""Bytes on disk against unique content, when logged sessions go through the gateway's engine as live ones do.

python -m benchmarks.storage LOG...     each log's longest branch, with its whole history resent at every step
"""

import os
import secrets
import sys
import tempfile
from itertools import groupby
from pathlib import Path


def play(owner_id: int, path: Path) -> int:
    """Returns the bytes that the client sent."""
    from sessions.agents.base.client import Client
    from sessions.agents.log_files import opened, read_logs
    from sessions.engine.conditions.meter import Usage
    from sessions.models import Job
    from sessions.protocols import WIRES
    from sessions.protocols.jsonbytes import array
    from sessions.protocols.wire import Reply
    from sessions.services import jobs
    from sessions.services.accounts import callers
    from sessions.services.proxy.arrivals import Arrival
    from sessions.services.proxy.exchange import Exchange

    with opened(path) as source:
        log = next(iter(read_logs(source, source.records())))
    wire = WIRES[log.protocol]
    key = secrets.token_hex(8)
    history = list[bytes]()
    sent = 0
    start = b'{"model":"gpt-5.5","input":' if log.protocol == "responses" else b'{"model":"claude-opus-5-5","messages":'
    entries = max((branch.entries for branch in log.branches), key=len)
    for is_reply, run in groupby(entries, lambda entry: entry.parsed.role == "assistant"):
        messages = [(entry.at, entry.raw) for entry in run]
        now = messages[0][0]
        raws = [raw for _, raw in messages]
        if is_reply and history:
            body = start + array(history) + b',"tools":[{"type":"function","name":"run"}]}'
            arrival = Arrival(callers.caller(owner_id), wire, "any", wire.split(body), Client("", key, key), now)
            exchange = Exchange(arrival, lambda now=now: now)
            exchange.prepare()
            surface = exchange.sent.situation.surface
            meter = exchange.sent.situation.meter
            cached = 0 if meter.is_cold(now) or meter.version != surface.ledger.version else meter.reported
            usage = Usage(surface.tokens, min(cached, surface.tokens), max(0, surface.tokens - cached))
            exchange.record(Reply(messages=raws, usage=usage, id=secrets.token_hex(14), complete=True), raws)
            for job_id in list(Job.objects.filter(state=Job.State.QUEUED).values_list("pk", flat=True)):
                jobs.run(job_id)
            sent += len(body)
        history += raws
    return sent


def main(paths: list[Path]) -> None:
    from foldctl import boot

    boot.open_store()

    from sessions.models import Request, Revision
    from sessions.services.accounts import callers
    from sessions.services.archive import disk

    user = callers.local_user()
    disk.empty_log()
    start = before = disk.disk().database, 0

    def report(name: str, sent: int, since: tuple[int, int]) -> tuple[int, int]:
        disk.empty_log()
        now = disk.disk().database + disk.disk().files, disk.use_of(user).unique
        stored = now[0] - since[0]
        unique = now[1] - since[1]
        print(f"{name:40} {sent / 1e6:9.1f} {unique / 1e6:9.2f} {stored / 1e6:9.2f} {stored / unique:6.2f}", flush=True)
        return now

    print(f"{'':40} {'sent, MB':>9} {'unique':>9} {'stored':>9} {'ratio':>6}")
    total = 0
    for path in paths:
        total += (sent := play(user.pk, path))
        before = report(f"{path.parent.name}/{path.name}"[-40:], sent, before)
    report(f"{Request.objects.count()} requests, {Revision.objects.count()} revisions", total, start)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"FOLDCTL_HOME": home, "DATABASE_URL": "", "REDIS_URL": ""}
        main(list(map(Path, sys.argv[1:])))
