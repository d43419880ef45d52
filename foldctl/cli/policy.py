from difflib import get_close_matches
from typing import Annotated

import typer

from foldctl import terminal
from foldctl.cli import AsJson, UserName, complete_session, find_session, open_as
from sessions.engine.conditions.policy import SETTINGS
from sessions.errors import Refused
from sessions.services.reports.editor import policy_editor
from sessions.services.reports.editor.policy_editor import PolicyScope
from sessions.views.forms.policy import LayerForm, written

app = typer.Typer()
group = typer.Typer(no_args_is_help=True)
app.add_typer(group, name="policy")

ModelPattern = Annotated[str, typer.Option("--model", help="The layer for the models that match, such as 'gpt-*'.")]
SessionLayer = Annotated[
    str | None, typer.Option("--session", help="The layer for this session.", autocompletion=complete_session)
]


@group.command("get")
def get_policy(
    name: Annotated[
        str | None, typer.Argument(help="Print this setting's value alone.", autocompletion=lambda: SETTINGS)
    ] = None,
    model: ModelPattern = "",
    session: SessionLayer = None,
    everything: Annotated[bool, typer.Option("--all", help="List the settings that have their default too.")] = False,
    as_json: AsJson = False,
    user: UserName = None,
) -> None:
    """Show the policy in force, and where each value comes from."""
    scope = _scope(user, model, session)
    if name is None:
        _print(scope, as_json, everything)
        return
    described = policy_editor.described(scope)
    value = described.values[_known(name)]
    if as_json:
        terminal.echo_json({"name": name, "value": value, "source": described.sources.get(name, "default")})
    else:
        terminal.echo(written(value))


@group.command("set")
def set_policy(
    assignments: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME=VALUE...",
            help="Such as mode=review. NAME= takes a setting out of the layer.",
            autocompletion=lambda: [f"{name}=" for name in SETTINGS],
        ),
    ],
    model: ModelPattern = "",
    session: SessionLayer = None,
    as_json: AsJson = False,
    user: UserName = None,
) -> None:
    """Change some settings and leave the others. It takes effect with the next request."""
    typed = _typed(assignments)

    scope = _scope(user, model, session)
    form = LayerForm(typed, {})
    if not form.is_valid():
        problems = (f"{name}={typed[name]}: {form.complaint(name)}" for name in form.errors)
        raise Refused("\n".join(["Nothing was changed.", *problems]))
    policy_editor.edit(scope, lambda layer: {name: layer[name] for name in layer if name not in typed} | form.settings)
    _print(scope, as_json)
    if policy_editor.matches_nothing(scope):
        terminal.echo(f"Warning: no session so far has a model that matches {scope.model}.", err=True)


def _scope(user: str | None, model: str, session: str | None) -> PolicyScope:
    if model and not model.strip():
        raise Refused("--model is blank. Give a pattern, or leave it out for your own layer.")
    owner = open_as(user)
    return policy_editor.scope(owner, model, None if session is None else find_session(owner, session).pk)


def _typed(assignments: list[str]) -> dict[str, str]:
    typed = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise Refused("{word!r} is not NAME=VALUE, as in `foldctl policy set mode=review`.", word=assignment)
        if _known(name) in typed:
            raise Refused("{name} is given twice. Keep one.", name=name)
        typed[name] = text
    return typed


def _known(name: str) -> str:
    if name in SETTINGS:
        return name
    close = get_close_matches(name[:100], SETTINGS, 1)
    fix = f"Did you mean {close[0]}?" if close else "`foldctl policy get --all` lists them."
    raise Refused("There is no setting {name!r}. {fix}", name=name[:100], fix=fix)


def _print(scope: PolicyScope, as_json: bool, everything: bool = False) -> None:
    described = policy_editor.described(scope)
    if as_json:
        terminal.echo_json(described)
        return
    sources = {"preset": "default", "mode": "default"} | described.sources
    rows = [
        (name, written(value), sources.get(name, "default"))
        for name, value in described.values.items()
        if everything or name in sources
    ]
    terminal.table(("Setting", "Value", "From"), rows)
    lines = described.lines
    limit = f"{lines.limit:,}" if lines.limit else "unknown"
    basis = f"session {described.example}" if described.example else f"a window of {lines.window:,}"
    figures = f"limit {limit}, trigger {lines.trigger:,}, target {lines.target:,}, emergency {lines.emergency:,}"
    terminal.echo(f"\nIn tokens, for {basis}: {figures}.")
    for warning in described.warnings:
        terminal.echo(f"Warning: {warning}", err=True)
