"""A simulation against the first release's import of the same log, and the first fold of the whole session.

python -m benchmarks.simulation [LOG...]     without logs, on generated ones of the usual size and of ten times that
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.importing import generate
from tests import released

ROUNDS = 3
STEPS = (500, 5_000)
# Django, the vocabulary and the prices load before each clock starts.
START = """
import gc, json, sys, time
from pathlib import Path
from foldctl import boot
boot.open_store()
from sessions.services.policy import catalog
catalog.warm_up()
"""
RELEASED_IMPORT = """
from sessions.services.transfer import importing
from sessions.services.users import people
report = importing.Report()
files = importing.find(map(Path, sys.argv[1:]), report)
start = time.process_time()
importing.import_files(people.local_user().pk, files, report, lambda done, total: None)
print(time.process_time() - start)
"""
SIMULATION = """
from sessions.models import Session
from sessions.services.reports.costs import simulations
gc.freeze()  # as the server and the command do
gc.set_threshold(5_000)
start = time.process_time()
outcomes = [simulations.simulate_session(each, {"now": None})["now"] for each in Session.objects.all()]
print(json.dumps([time.process_time() - start, sum(len(outcome.steps) for outcome in outcomes)]))
"""
FIRST_FOLD = """
from sessions.engine.planning import planner
from sessions.models import Session
from sessions.services.archive import snapshots
snapshot = snapshots.snapshot(Session.objects.latest("unfolded").pk)
gc.freeze()
start = time.process_time()
assert planner.plan(snapshot.situation, "compact", snapshot.archive).change.fold
print(time.process_time() - start)
"""


def python(source: Path, home: str, *arguments: object) -> bytes:
    """In a new process, so that no cache is warm."""
    ours = {"PYTHONPATH": str(source), "FOLDCTL_HOME": home, "HOME": home, "DATABASE_URL": "", "REDIS_URL": ""}
    command = [sys.executable, "-P", *map(str, arguments)]
    return subprocess.run(command, env=os.environ | ours, capture_output=True, check=True).stdout


def released_import(logs: list[Path]) -> float:
    with tempfile.TemporaryDirectory() as home:
        return json.loads(python(released.source(), home, "-c", START + RELEASED_IMPORT, *logs))


def measure(logs: list[Path]) -> float:
    """Prints a row, and returns the simulation's time for each step."""
    with tempfile.TemporaryDirectory() as home:
        python(released.ROOT, home, "-m", "foldctl", "import", *logs)

        def ours(script: str):
            return json.loads(python(released.ROOT, home, "-c", START + script))

        rounds = [(released_import(logs), *ours(SIMULATION), ours(FIRST_FOLD)) for _ in range(ROUNDS)]
    importing, simulation, steps, fold = map(min, zip(*rounds, strict=True))
    print(f"| {steps:,} | {fold:.2f} s | {simulation:.2f} s | {importing:.2f} s | {simulation / importing:.2f} |")
    return simulation / steps


def main() -> None:
    print("| Steps | First fold of it all | Simulation | Released import | Ratio (target 0.7) |")
    print("|---:|---:|---:|---:|---:|")
    if sys.argv[1:]:
        measure([Path(name).absolute() for name in sys.argv[1:]])
        return
    with tempfile.TemporaryDirectory() as scratch:
        usual, large = (measure([generate(Path(scratch, str(steps)), 1, steps)]) for steps in STEPS)
    print(f"\nA step of the larger session takes {large / usual:.2f} times as long. Linear is 1.")


if __name__ == "__main__":
    main()
