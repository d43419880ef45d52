"""The cost report over 15 long sessions and over 150, start-up aside: python -m benchmarks.report"""

import io
import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

from benchmarks.importing import STEPS, USUAL, generate

FEW = USUAL
MANY = 10 * USUAL
ROUNDS = 9
TARGET = 3


def fastest(work: Callable[[], object]) -> float:
    """Seconds of CPU. The first round, which loads modules and templates, is start-up."""
    seconds = []
    for _ in range(1 + ROUNDS):
        start = time.process_time()
        work()
        seconds.append(time.process_time() - start)
    return min(seconds[1:])


def ways() -> dict[str, Callable[[], object]]:
    from django.test import Client

    from foldctl.cli import report
    from sessions.services.accounts import callers
    from sessions.services.reports.costs import bills
    from sessions.services.reports.costs.cost_scopes import Scope

    user = callers.local_user()
    client = Client(headers={"host": "localhost"})
    client.force_login(user)

    def page() -> None:
        assert client.get("/costs/").status_code == 200

    def command(**options: bool) -> None:
        with redirect_stdout(io.TextIOWrapper(io.BytesIO())):
            report.report(**options)

    return {
        "The page": page,
        "`foldctl report`": command,
        "`foldctl report --json`": lambda: command(as_json=True),
        "The figures alone": lambda: bills.report(user, Scope()),
    }


def main(scratch: Path) -> None:
    os.environ |= {"FOLDCTL_HOME": str(scratch / "home"), "HOME": str(scratch), "DATABASE_URL": "", "REDIS_URL": ""}
    from foldctl import boot

    boot.open_store()
    boot.open_store = lambda: None  # the command's own start-up

    from sessions.services.accounts import callers
    from sessions.services.transfer import imports

    logs = sorted(generate(scratch / "logs", MANY, STEPS).iterdir())
    times = []
    for some in (logs[:FEW], logs[FEW:]):
        print(f"Importing {len(some)} logs.", file=sys.stderr)
        report = imports.ImportReport()
        imports.import_files(callers.local_user().pk, imports.find(some, report), report, lambda done, total: None)
        assert len(report.sessions) == len(some), report.failed
        times.append({name: fastest(work) for name, work in ways().items()})
    print(f"| The report | {FEW} sessions | {MANY} sessions | Ratio (target {TARGET}) |\n|---|---|---|---|")
    for name, few in times[0].items():
        many = times[1][name]
        print(f"| {name} | {few * 1000:.1f} ms | {many * 1000:.1f} ms | {many / few:.1f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
