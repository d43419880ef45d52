from typing import Annotated, Literal

import typer
from django.contrib.auth.models import User

from foldctl import terminal
from foldctl.cli import AsJson, UserName, open_as
from sessions.errors import Refused
from sessions.services.accounts import callers
from sessions.services.upstreams import registry, summarizers, upstream_checks
from sessions.services.upstreams.presets import PRESETS

app = typer.Typer()
group = typer.Typer(no_args_is_help=True)
app.add_typer(group, name="upstream")


def _lower(name: str) -> str:
    return name.lower()


Name = Annotated[str, typer.Argument(help="As `upstream list` prints it.", callback=_lower)]
Protocol = Annotated[
    Literal["anthropic", "chat", "responses"] | None,
    typer.Option(help="By default anthropic for Anthropic's own addresses, and chat for any other."),
]
SHOWN_MODELS = 10


@group.command("list")
def list_upstreams(as_json: AsJson = False, user: UserName = None) -> None:
    """List the upstreams, with their addresses and where each was set."""
    owner = open_as(user)
    listed = registry.listed(callers.caller(owner.pk))
    if as_json:
        for upstream in listed:
            terminal.echo_json(upstream)
        return
    terminal.table(("Name", "Address", "Set by"), [(each.name, each.url, each.source) for each in listed])
    terminal.echo()
    _print_summary_model(owner)


@group.command()
def presets(as_json: AsJson = False) -> None:
    """List the providers that `upstream add` knows by name."""
    if not as_json:
        terminal.table(("Name", "Address"), PRESETS.items())
        return
    for name, url in PRESETS.items():
        terminal.echo_json({"name": name, "url": url})


@group.command()
def add(
    name: Annotated[
        str, typer.Argument(help="A preset, or a name of your own.", callback=_lower, autocompletion=lambda: PRESETS)
    ],
    url: Annotated[str | None, typer.Argument(help="The provider's base URL. A preset has its own.")] = None,
    user: UserName = None,
) -> None:
    """Add an upstream. A running server takes it up at once."""
    owner = open_as(user)
    terminal.echo(f"{name} stands for {registry.add(owner, name, url)}.")
    terminal.echo(f"Try it:               {callers.command(owner, 'upstream test', name)}")
    terminal.echo(f"Its base URL for you: {callers.command(owner, 'url', name)}")


@group.command()
def remove(name: Name, user: UserName = None) -> None:
    """Remove an upstream. Its name stays reserved for its address."""
    owner = open_as(user)
    registry.remove(owner, name)
    undo = callers.command(owner, "upstream add", name)
    terminal.echo(f"Removed {name}. An agent that still uses it is refused until you run `{undo}`.")


@group.command()
def test(
    name: Name,
    model: Annotated[str | None, typer.Option(help="Ask this model for one word, which the provider bills.")] = None,
    protocol: Protocol = None,
    as_json: AsJson = False,
    user: UserName = None,
) -> None:
    """Ask an upstream for its list of models. Exits with 1 if that fails."""
    owner = open_as(user)
    caller = callers.caller(owner.pk)
    if model is None:
        result = upstream_checks.list_models(caller, name, protocol)
    else:
        result = upstream_checks.ask_model(caller, name, model, protocol)
    if as_json:
        terminal.echo_json(result)
    else:
        terminal.echo(f"{'ok  ' if result.ok else 'fail'}  {name}: {result.text}")
        _print_models(result.models)
    raise typer.Exit(0 if result.ok else 1)


@group.command()
def summary(
    name: Annotated[str | None, typer.Argument(help="The upstream that serves the model.")] = None,
    model: Annotated[str | None, typer.Argument(help="As that provider names it.")] = None,
    protocol: Protocol = None,
    clear: Annotated[bool, typer.Option("--clear", help="Go back to the environment's model, or to none.")] = False,
    as_json: AsJson = False,
    user: UserName = None,
) -> None:
    """Set the model that writes summaries, or show it."""
    is_setting = name is not None or protocol is not None
    if is_setting and (clear or model is None):
        raise Refused("Give an upstream and a model, as in `foldctl upstream summary ollama qwen3`, or --clear alone.")
    owner = open_as(user)
    if clear:
        summarizers.clear(owner)
    elif name is not None and model is not None:
        summarizers.choose(owner, summarizers.candidate(callers.caller(owner.pk), name.lower(), model, protocol))
    if as_json:
        terminal.echo_json(summarizers.current(callers.caller(owner.pk)))
    else:
        _print_summary_model(owner)


def _print_models(models: list[str]) -> None:
    for model in models[:SHOWN_MODELS]:
        terminal.echo(f"      {terminal.one_line(model)}")
    if len(models) > SHOWN_MODELS:
        terminal.echo(f"      and {len(models) - SHOWN_MODELS:,} more; --json lists them all.")


def _print_summary_model(owner: User) -> None:
    if not (chosen := summarizers.current(callers.caller(owner.pk))):
        command = callers.command(owner, "upstream summary", "NAME MODEL")
        terminal.echo(f"There is no summary model, so summaries become folds. `{command}` sets one.")
        return
    terminal.echo(f"Summary model: {chosen.model} at {chosen.upstream} ({chosen.protocol}), set by {chosen.source}.")
    terminal.echo(f"If it needs a key, the server must start with it in {summarizers.key_variable(chosen.upstream)}.")
