"""Every command, from its `--help`."""

from typing import Literal, get_args, get_origin

from foldctl import cli
from tests.reference import codes, table

OPENING = f"""\
# Commands

Commands work on the data folder, whether or not the server is running. `--help` after a command prints its entry.

| Topic | Rule |
| --- | --- |
| Naming a session | Give its number from `foldctl sessions`, the agent's own id, or the start of that id. |
| The current project | The nearest folder in which a session was started, from here up to the top of the repository. \
A git worktree counts as its repository. |
| `--user NAME` | Whose data to use. The default is the first admin's. |
| `--json` | Prints one object to a line, with the exact text. Notes and errors go to stderr. |
| Long output | In a terminal, lists stop at {cli.SCREENFUL} rows unless you give `--all`. A pipe gets everything. |
| Control characters | Colour codes in a transcript are dropped, and other control characters are spelled out. |
| Exit status | 0 on success, also when nothing matches; 1 when refused or a check fails; 2 for bad arguments. |
| Tab completion | `foldctl --install-completion` sets it up for bash, zsh, fish or PowerShell. |"""
SHARED = ("--user", "--json")


def blocks():
    yield OPENING
    for task, names in cli.TASKS.items():
        if task:
            yield f"## {task}"
            for name in names:
                yield from _entries(f"foldctl {name}", cli.load(name))


def _entries(name, command):
    if subcommands := getattr(command, "commands", None):
        for word, each in subcommands.items():
            yield from _entries(f"{name} {word}", each)
        return
    assert command.help, f"{name} has no help"
    params = [param for param in command.params if not param.hidden]
    options_first = sorted(params, key=lambda param: param.param_type_name == "argument")
    yield f"### {name}"
    yield f"`{' '.join([name, *map(_usage, options_first)])}`"
    yield " ".join(command.help.split())
    if rows := [(f"`{_spelling(each)}`", _meaning(name, each)) for each in params if each.opts[0] not in SHARED]:
        yield table(("Argument", "Meaning"), rows)


def _spelling(param):
    if param.param_type_name == "argument":
        return (param.metavar or param.name).strip("[].").upper()
    if param.is_flag:
        return "|".join([param.opts[0], *param.secondary_opts])
    return f"{param.opts[0]} {param.metavar or param.opts[0].lstrip('-').upper()}"


def _usage(param):
    words = _spelling(param) + ("..." if param.nargs == -1 or param.multiple else "")
    return words if param.required else f"[{words}]"


def _meaning(name, param):
    assert param.help, f"{name} has no help for {param.opts[0]}"
    sentences = [param.help]
    if get_origin(kind := param.type_descriptor.annotation) is Literal:
        sentences.append(f"One of {codes(get_args(kind))}.")
    if param.default and param.default is not True:
        sentences.append(f"Default: `{param.default}`.")
    return " ".join(sentences)
