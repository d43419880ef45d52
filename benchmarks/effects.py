"""A check of "Is folding hurting?" on recorded logs, whose agents never saw the folds and so cannot have been hurt.

python -m benchmarks.effects LOG...
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

from benchmarks.planner import imported
from sessions.engine.conditions.policy import resolve
from sessions.engine.history.messages import Message
from sessions.engine.insights import rates
from sessions.engine.insights.effects import COMPARED, IncidentTally, Scan
from sessions.engine.insights.playback import Bill
from sessions.engine.insights.simulation import Recording, Replay

PRESETS = ("thrifty", "balanced", "cautious", "history-fold")


class Noting(Replay):
    """Keeps what the gateway would have stored of each request."""

    steps: list[Bill]

    def _abridged(self, ledger):
        """The measure must know of all that was folded, however long ago."""
        return self.surface.under(ledger)

    def _request(self, reply: list[Message]) -> None:
        super()._request(reply)
        entries = len(self.surface.ledger.entries)
        sent = reply[0].at - 0.0005  # a log's times are in milliseconds
        prompt = self.outcome.steps[-1].prompt
        self.steps.append(Bill(at=sent, entries=entries, prompt=prompt, prices=self.recording.prices))


def counts(lines: list[Recording], preset: str) -> tuple[dict[str, rates.Count], float]:
    """Of one session, and the processor time that measuring it took."""
    periods = []
    seconds = 0.0
    for line in lines:
        replay = Noting(line, resolve([("preset", {"preset": preset})]))
        replay.steps = []
        replay.run()
        start = time.process_time()
        scan = Scan()
        scan.extend(line.history, line.texts)
        tally = IncidentTally(())
        steps = sorted(replay.steps, key=lambda step: step.at)
        tally.add(line.history, replay.surface.ledger.entries, steps, scan, line.scale)
        periods += tally.finish()[0]
        seconds += time.process_time() - start
    return {kind: rates.total(period.counts[kind] for period in periods) for kind in COMPARED}, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("logs", nargs="+", type=Path)
    logs = parser.parse_args().logs
    with tempfile.TemporaryDirectory() as home:
        os.environ["FOLDCTL_HOME"] = home
        from foldctl import boot

        boot.open_store()
        from sessions.services.reports.costs import simulations

        sessions = [simulations.recordings(session)[0] for session in imported(logs)]
        print("| Preset | Reads | Commands | Failed edits | Sessions with an excess | Together | Time |")
        print("|---|" + "---:|" * 6)
        for preset in PRESETS:
            found, seconds = zip(*(counts(lines, preset) for lines in sessions), strict=True)
            totals = [rates.total(each[kind] for each in found) for kind in COMPARED]
            cells = [f"{count.times} ({count.expected:.0f})" for count in totals]
            flagged = sum(any(count.excess for count in each.values()) for each in found)
            together = "excess" if any(count.excess for count in totals) else "none"
            print(
                f"| `{preset}` | {' | '.join(cells)} | {flagged} of {len(found)} | {together} | {sum(seconds):.1f} s |"
            )


if __name__ == "__main__":
    main()
