"""The presets against each other and against `clearing`, by simulation.

python -m benchmarks.planner LOG...  [--chart FILE]     what each policy would have done to these sessions
"""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.planner_chart import Point, chart
from sessions.engine.conditions.policy import PRESETS, resolve
from sessions.engine.history.ledger import Change
from sessions.engine.insights.simulation import Outcome, Replay, simulate
from sessions.engine.planning.releases import make_releases, releasable


class Clearing(Replay):
    """The defaults of Anthropic's context editing: above 100k tokens, blank all but the last three results.

    Here it waits until that removes 20k tokens, which spares the cache.
    """

    def revise(self, seq: int) -> None:
        if (situation := self.situation(self.now)).size > 100_000:
            old = [part for _, part in releasable(self.surface) if part.kind == "result"][:-3]
            if sum(part.tokens for part in old) * situation.meter.scale >= 20_000:
                releases = make_releases(situation, {part.item for part in old}, self.recording.texts)
                self.apply(Change(releases=releases), "release", seq)


def imported(paths: list[Path]) -> list:
    from sessions.models import Session
    from sessions.services.accounts import callers
    from sessions.services.transfer import imports

    report = imports.ImportReport()
    imports.import_files(callers.local_user().pk, imports.find(paths, report), report, lambda done, total: None)
    assert not report.failed, report.failed
    return list(Session.objects.filter(pk__in=report.sessions))


def compare(paths: list[Path], chart_file: Path | None) -> None:
    from sessions.services.reports.costs import simulations

    outcomes: dict[str, list[Outcome]] = {name: [] for name in (*PRESETS, "clearing")}
    for session in imported(paths):
        lines, bills = simulations.recordings(session)
        for name in PRESETS:
            outcomes[name].append(simulate(lines, resolve([("preset", {"preset": name})]), bills))
        parts = [Clearing(line, resolve([("peer", {"mode": "off"})])).run() for line in lines]
        parts[0].unplayed = outcomes["balanced"][-1].unplayed
        outcomes["clearing"] += parts
    points = []
    print("| Policy | Bill | Dialogue kept | Steps lacking | Revisions | Mean prompt |\n|---|" + "---:|" * 5)
    for name, each in outcomes.items():
        prompts = [step.prompt for one in each for step in one.steps]
        priced = [one for one in each if one.priced]
        bill = sum(one.bill for one in priced) / sum(one.baseline_bill for one in priced)
        blind, revised = (
            sum(len(getattr(one, kind)) for one in each) / len(prompts) for kind in ("blind", "revisions")
        )
        kept = sum(one.dialogue_kept for one in each) / sum(one.dialogue for one in each)
        mean = sum(prompts) // len(prompts)
        print(f"| `{name}` | {bill:.1%} | {kept:.1%} | {blind:.2%} | {revised:.1%} | {mean:,} |")
        points.append(Point(name, bill, blind))
    print(f"{len(prompts):,} steps in {len(outcomes['balanced'])} sessions")
    if chart_file:
        chart_file.write_text(chart(points))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("logs", nargs="+", type=Path)
    parser.add_argument("--chart", type=Path, help="write the comparison as SVG")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(FOLDCTL_HOME=scratch, DATABASE_URL="", REDIS_URL="", FOLDCTL_CACHE_TTL="")
        from foldctl import boot

        boot.open_store()
        compare(arguments.logs, arguments.chart)


if __name__ == "__main__":
    main()
