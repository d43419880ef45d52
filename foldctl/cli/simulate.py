import gc
import json
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from foldctl import boot
from foldctl.cli import UserName
from sessions.errors import Refused

if TYPE_CHECKING:
    from sessions.engine.simulate import Outcome
    from sessions.logs.policies import PolicyFile

app = typer.Typer()
CURRENT = "current"
SHOWN = 5


@app.command()
def simulate(
    session: Annotated[str | None, typer.Argument(help="Its number, or the agent's own id. By default, all.")] = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(help=f"A preset, a policy file, or '{CURRENT}' (the default). Repeat it to compare several."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One line for each session and policy.")] = False,
    user: UserName = None,
) -> None:
    """Replay sessions under a policy: the bill, the prompt sizes, and the steps that would have lacked something."""
    files = {name: _read(name) for name in policy or [CURRENT]}
    boot.open_store()

    from sessions.services.browsing import naming
    from sessions.services.policy import simulating
    from sessions.services.users import people

    gc.freeze()  # a replay makes many small objects, and each collection would walk all of Django
    owner = people.local_user(user)
    sessions = (
        list(owner.agent_sessions.order_by("pk")) if session is None else [naming.session_named(owner.pk, session)]
    )
    if not sessions:
        raise Refused("There are no sessions yet. `foldctl import` reads your agents' logs.")
    results: dict[str, list[Outcome]] = {name: [] for name in files}
    for each in sessions:
        candidates = {name: _settings(file, each.model) if file else None for name, file in files.items()}
        for name, outcome in simulating.simulate_session(each, candidates).outcomes.items():
            results[name].append(outcome)
            if as_json:
                typer.echo(json.dumps({"session": each.pk, "policy": name} | _figures(outcome)))
    if not as_json:
        _print_table(results)
        for name, outcomes in results.items() if session is not None else ():
            _print_lacks(name, outcomes[0])


def _read(name: str) -> "PolicyFile | None":
    from sessions.engine.presets import PRESETS
    from sessions.logs.policies import BadPolicy, PolicyFile, read_policy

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


def _settings(file: "PolicyFile", model: str) -> dict[str, object]:
    layers = [file.models[pattern] for pattern in sorted(file.models, key=len) if fnmatchcase(model, pattern)]
    return {name: value for layer in (file.settings, *layers) for name, value in layer.items()}


def _figures(outcome: "Outcome") -> dict[str, Any]:
    import msgspec

    return {
        "steps": len(outcome.steps),
        "bill": round(outcome.bill, 6) if outcome.priced else None,
        "baseline_bill": round(outcome.baseline_bill, 6) if outcome.priced else None,
        "bill_ratio": round(outcome.bill / outcome.baseline_bill, 4) if outcome.baseline_bill else None,
        "mean_prompt": outcome.mean_prompt,
        "peak_prompt": outcome.peak_prompt,
        "revisions": msgspec.to_builtins(outcome.revisions),
        "blind_steps": msgspec.to_builtins(outcome.blind),
        "prompts": [step.prompt for step in outcome.steps],
    }


def _print_table(results: "dict[str, list[Outcome]]") -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    titles = ("Bill", "Saved", "Mean prompt", "Peak prompt", "Revisions", "Steps lacking")
    table = Table("Policy", *(Column(title, justify="right") for title in titles), box=None, pad_edge=False)
    first = next(iter(results.values()))
    # Dollars cannot be added to bare ratios, so sessions without prices count only if there are no others.
    priced = any(outcome.priced for outcome in first)
    baseline = sum(outcome.baseline_bill for outcome in first if outcome.priced == priced)

    def row(name: str, bill: float, prompts: list[int], *counts: int) -> None:
        sizes = (sum(prompts) // (len(prompts) or 1), max(prompts, default=0), *counts)
        saved = f"{1 - bill / baseline:.0%}" if baseline and counts else ""
        table.add_row(Text(name), f"${bill:,.2f}" if priced else "no prices", saved, *(f"{n:,}" for n in sizes))

    steps = [step.baseline for outcome in first for step in outcome.steps]
    row("without foldctl", baseline, steps)
    for name, outcomes in results.items():
        bill = sum(outcome.bill for outcome in outcomes if outcome.priced == priced)
        prompts = [step.prompt for outcome in outcomes for step in outcome.steps]
        row(name, bill, prompts, sum(len(o.revisions) for o in outcomes), sum(len(o.blind) for o in outcomes))
    Console(highlight=False).print(table)
    typer.echo(f"Estimates over {len(steps):,} steps, output included. The recorded replies do not react to a fold.")
    if priced and (unpriced := sum(not outcome.priced for outcome in first)):
        typer.echo(f"The bills leave out sessions whose model has no known price: {unpriced:,} of {len(first):,}.")


def _print_lacks(name: str, outcome: "Outcome") -> None:
    if outcome.blind:
        typer.echo(f"\nUnder {name}, these steps used something that was no longer in the prompt:")
    for step in outcome.blind[:SHOWN]:
        lack, more = step.lacks[0], f" and {len(step.lacks) - 1} more" * (len(step.lacks) > 1)
        typer.echo(f"  message {step.seq}: the {lack.kind} {lack.text[:60]!r} from message {lack.source}{more}")
    if len(outcome.blind) > SHOWN:
        typer.echo(f"  and {len(outcome.blind) - SHOWN:,} more steps; --json lists them all.")
