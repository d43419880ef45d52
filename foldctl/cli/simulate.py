import gc
import json
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer
from more_itertools import padded

from foldctl import terminal
from foldctl.cli import SessionOrAll, UserName, find_session, open_as
from sessions.engine.conditions.policy import PRESETS
from sessions.engine.insights.simulation import Outcome
from sessions.errors import Refused
from sessions.services.policy import policies
from sessions.services.policy.policy_files import BadPolicy, PolicyFile, read_policy
from sessions.services.reports.costs import simulations
from sessions.services.reports.costs.simulations import Report, Result

app = typer.Typer()
CURRENT = "current"
SHOWN = 5
CENT = 0.01


@app.command()
def simulate(
    session: SessionOrAll = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(help=f"A preset, a policy file, or '{CURRENT}' (the default). Repeat it to compare several."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One line for each session and policy.")] = False,
    user: UserName = None,
) -> None:
    files = {name: _read(name) for name in policy or [CURRENT]}

    gc.freeze()  # a replay makes many small objects, and each collection would walk all of Django
    gc.set_threshold(5_000)
    owner = open_as(user)
    sessions = list(owner.agent_sessions.order_by("pk")) if session is None else [find_session(owner, session)]
    if not sessions:
        raise Refused("There are no sessions yet. `foldctl import` reads your agents' logs.")
    report = simulations.Report(list(files), [])
    for each in sessions:
        candidates = {name: policies.of_file(file, each.model) if file else None for name, file in files.items()}
        outcomes = simulations.simulate_session(each, candidates)
        report.sessions.append(simulations.replayed(each, list(outcomes.values())))
        for name, outcome in outcomes.items() if as_json else ():
            typer.echo(json.dumps({"session": each.pk, "policy": name} | _figures(outcome)))
    if not as_json:
        _print_table(report)
        for name, outcome in outcomes.items() if session is not None else ():
            _print_lacks(name, outcome)


def _read(name: str) -> PolicyFile | None:
    if name == CURRENT:
        return None
    if name in PRESETS:
        return PolicyFile("foldctl", {"preset": name})
    try:
        file = read_policy(Path(name).read_bytes())
    except OSError as error:
        raise Refused(f"{name!r} is not a preset ({', '.join(PRESETS)}), and as a file: {error.strerror}.") from None
    except BadPolicy as error:
        raise Refused(f"{name}: {error}") from None
    for sentence in file.ignored:
        typer.echo(f"{name}: {sentence}", err=True)
    return file


def _figures(outcome: Outcome) -> dict[str, Any]:
    return {
        "steps": len(outcome.steps),
        "bill": round(outcome.bill, 6) if outcome.priced else None,
        "baseline_bill": round(outcome.baseline_bill, 6) if outcome.priced else None,
        "bill_ratio": round(outcome.bill / outcome.baseline_bill, 4) if outcome.baseline_bill else None,
        "hour_cache_saving": round(outcome.hour_saving, 6) if outcome.priced else None,
        "mean_prompt": outcome.mean_prompt,
        "peak_prompt": outcome.peak_prompt,
        "revisions": msgspec.to_builtins(outcome.revisions),
        "blind_steps": msgspec.to_builtins(outcome.blind),
        "dialogue_tokens": outcome.dialogue,
        "dialogue_kept_tokens": outcome.dialogue_kept,
        "prompts": [step.prompt for step in outcome.steps],
    }


def _print_table(report: Report) -> None:
    titles = ("Bill", "Saved", "Mean prompt", "Peak prompt", "Revisions", "Steps lacking", "Dialogue kept")
    rows = []
    baseline = report.total()

    def row(name: str, result: Result, *counts: int) -> None:
        sizes = (result.sent // (report.steps or 1), result.peak_prompt, *counts)
        saved = f"{share:.0%}" if counts and (share := result.saved(baseline)) is not None else ""
        bill = f"${result.bill:,.2f}" if report.priced else "no prices"
        kept = "" if result.dialogue_share is None else f"{result.dialogue_share:.0%}"
        cells = (name, bill, saved, *(f"{n:,}" for n in sizes), kept)
        rows.append(list(padded(cells, "", 1 + len(titles))))

    row("no foldctl", baseline)
    for place, name in enumerate(report.labels):
        row(name, total := report.total(place), total.revisions, total.lacking)
    terminal.table(("Policy", *titles), rows, right=titles)
    typer.echo(f"Estimates over {report.steps:,} steps, output included. The recorded replies do not react to a fold.")
    for place, name in enumerate(report.labels):
        if (saving := report.total(place).hour_saving) >= CENT:
            typer.echo(f"Under {name}, the one-hour cache that foldctl asks for saves ${saving:,.2f}.")
    if report.priced and report.unpriced:
        left_out = f"{report.unpriced:,} of {len(report.sessions):,}"
        typer.echo(f"The bills leave out sessions whose model has no known price: {left_out}.")


def _print_lacks(name: str, outcome: Outcome) -> None:
    if outcome.blind:
        typer.echo(f"\nUnder {name}, these steps used something that was no longer in the prompt:")
    for step in outcome.blind[:SHOWN]:
        lack = step.lacks[0]
        more = f" and {len(step.lacks) - 1} more" * (len(step.lacks) > 1)
        typer.echo(f"  message {step.seq}: the {lack.kind} {lack.text[:60]!r} from message {lack.source}{more}")
    if len(outcome.blind) > SHOWN:
        typer.echo(f"  and {len(outcome.blind) - SHOWN:,} more steps; --json lists them all.")
