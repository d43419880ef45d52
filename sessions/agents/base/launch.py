"""An agent's command as the user gave it, and what points it at the gateway: for one run, or for good."""

import json
import re
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct

from sessions.agents.base.vendors import VENDORS
from sessions.engine.history.items import TOOL_SERVER
from sessions.errors import Refused

USUAL_ENDPOINTS = (*VENDORS.values(), VENDORS["deepseek"] + "/v1", VENDORS["deepseek"] + "/anthropic")
TOOLS_PATH = "/mcp/context"
LOOPBACK = ("127.0.0.1", "localhost", "::1")
PROXIES = ("https_proxy", "http_proxy", "all_proxy")
HOOKED = "whichever endpoint each model already has"  # the `source` of an agent that loads a hook
RESERVED_FOR = "~"  # in a gateway URL, between the upstream's name and the only agent that is folded on it
GATEWAY_URL = re.compile(rf"(.*?/g/[^/]+/[^/{RESERVED_FOR}]+)[^/]*(.*)")
ANSWER_SECONDS = 30


class Setup(Struct):
    args: list[str] = []
    env: dict[str, str] = {}
    files: dict[str, str] = {}  # to be written into the folder that the set-up was made for
    shell_words: str = ""  # after the arguments, for a script that must find them out on its own machine


class ToolServer(Struct):
    """foldctl's MCP server with the five context tools, for a login to whose requests the gateway adds none."""

    url: str
    token: str  # opens only those tools

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"}


class Routes(Struct):
    """How a hook inside an agent finds the gateway URL that stands for an endpoint."""

    known: Mapping[str, str]
    resolver: Sequence[str] | None = None  # a command that prints it for any other; without one, those go direct


def vendor_of(endpoint: str) -> tuple[str, str] | None:
    """Returns the upstream that stands for a vendor's own address, and the path below it."""
    places = ((name, endpoint.removeprefix(url)) for name, url in VENDORS.items() if endpoint.startswith(url))
    return next(((name, path) for name, path in places if path[:1] in ("", "/")), None)


def reserved(url: str, agent: str) -> str:
    """Returns the gateway URL marked for this agent alone, since the programs that it starts inherit the URL."""
    return GATEWAY_URL.sub(rf"\1{RESERVED_FOR}{agent}\2", url)


def hook(agent: str, routes: Routes, tools: ToolServer | None = None, lasting: bool = False) -> dict[str, str]:
    """Returns, by file name, the script that redirects an agent's calls from inside, whichever provider each has."""
    server = tools and {"name": TOOL_SERVER, "url": tools.url, "headers": tools.headers}
    given = {"agent": agent, "routes": dict(routes.known), "resolver": routes.resolver, "tools": server}
    settings = json.dumps(given | {"lasting": lasting}, indent=2)
    folder = files("sessions.agents")
    sources = [(folder / "base" / "redirect.mjs").read_text("utf-8"), (folder / agent / "hook.mjs").read_text("utf-8")]
    return {f"{agent}.mjs": "\n".join([f"const settings = {settings};\n", *sources]).rstrip()}


class Invocation(Struct):
    """An agent's command as the user gave it."""

    program: str
    args: list[str]
    env: dict[str, str]
    cwd: Path
    folder: Path  # where the agent keeps the user's own settings
    originals: dict[Path, str] = {}  # the files that `foldctl enable` has edited, as they are without its edits

    def read(self, path: Path, parse: Callable[[str], Any]) -> dict[str, Any]:
        """Returns a file's settings. One that cannot be read may name another endpoint, so it raises Refused."""
        try:
            text = self.originals[path] if path in self.originals else path.read_text("utf-8")
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (OSError, UnicodeError) as error:
            raise unknown_endpoint(f"{path} cannot be read: {error}") from None
        return parse_settings(text.removeprefix("\ufeff"), parse, str(path))

    def options(self, *names: str) -> list[tuple[slice, str]]:
        """Returns the place among the arguments, and the value, of each use of an option."""
        found = []
        for n, arg in enumerate(words := self._before_dashes()):
            name, equals, value = arg.partition("=")
            if arg in names and n + 1 < len(words):
                found.append((slice(n, n + 2), words[n + 1]))
            elif name in names and equals:
                found.append((slice(n, n + 1), value))
            elif arg[:2] in names and arg[2:]:
                found.append((slice(n, n + 1), arg[2:]))
        return found

    def flag(self, *names: str) -> str | None:
        return next((name for arg in self._before_dashes() if (name := arg.partition("=")[0]) in names), None)

    def ask(self, *args: str) -> "subprocess.CompletedProcess[bytes]":
        """Run the agent's own program, for what only it can say."""
        try:
            return subprocess.run(
                [self.program, *args],
                env=self.env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=ANSWER_SECONDS,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Refused(f"`{' '.join([self.program, *args])}` gave no answer: {error}") from None

    def _before_dashes(self) -> list[str]:
        return self.args[: self.args.index("--")] if "--" in self.args else self.args


class Gateway(Struct):
    url_for: Callable[[str], str]
    routes: Routes
    folder: str = ""  # private to the user
    tools: ToolServer | None = None


class LaunchPlan(Struct):
    """What `foldctl run` does for one call of an agent."""

    source: str  # for a person: where the agent's calls go, and what says so
    setup: Callable[[Gateway], Setup]
    args: list[str]  # the user's
    place: int = 0  # where the set-up's arguments go among them
    network: dict[str, str] = {}  # proxies and certificates from the agent's own settings, for a server that we start
    secret: bool = False  # the set-up's files repeat the user's settings, which may hold a key

    def command(self, setup: Setup) -> list[str]:
        return [*self.args[: self.place], *setup.args, *self.args[self.place :]]


def unknown_endpoint(reason: str) -> Refused:
    return Refused(f"Cannot tell which endpoint the agent uses, since {reason}")


def parse_settings(text: str, parse: Callable[[str], Any], where: str) -> dict[str, Any]:
    try:
        settings = parse(text) if text.strip() else {}
    except (ValueError, RecursionError) as error:
        raise unknown_endpoint(f"{where} is not valid: {error}") from None
    if not isinstance(settings, dict):
        raise unknown_endpoint(f"{where} holds no settings.")
    return settings


def table(settings: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    """Returns the table at these nested keys, or an empty one."""
    for key in keys:
        settings = inner if isinstance(inner := settings.get(key), dict) else {}
    return dict(settings)


def host_of(url: str) -> str:
    """Returns an address's host, which is safe to print. Its path or user part can hold a secret."""
    try:
        return urlsplit(url).netloc.rpartition("@")[2] or "an address without a host"
    except ValueError:
        return "an address that is not valid"


def past_proxy(env: Mapping[str, str], url: str) -> dict[str, str]:
    """Returns the variables that exempt a local gateway from a company's proxy, which cannot reach it."""
    host = urlsplit(url).hostname
    if host not in LOOPBACK or not any(name.lower() in PROXIES for name in env):
        return {}
    exempt = env.get("no_proxy") or env.get("NO_PROXY") or ""
    if exempt == "*" or host in exempt.split(","):
        return {}
    return dict.fromkeys(("NO_PROXY", "no_proxy"), f"{exempt},{host}" if exempt else host)


def refuse_without_model(call: Invocation, agent: str, commands: tuple[str, ...]) -> None:
    if call.args and call.args[0] in commands:
        raise Refused(f"`{agent} {call.args[0]}` calls no model. Run it without foldctl.")


class Setting(Struct):
    path: Path
    keys: tuple[str, ...]
    value: Any
    listed: bool = False  # the value joins the list at these keys


class File(Struct):
    """A file that is foldctl's alone."""

    path: Path
    text: str


class Install(Struct):
    """What `foldctl enable` writes into an agent's own files."""

    source: str  # for a person: where the agent's calls go, and what says so
    changes: Callable[[Gateway], Iterable[Setting | File]]
    costs: list[str] = []  # what the user gives up
    network: dict[str, str] = {}  # proxies and certificates from the agent's own settings
    shell: dict[str, str] = {}  # the shell's variables that the settings stand for from now on


def hook_file(agent: str, path: Path, gateway: Gateway) -> File:
    (text,) = hook(agent, gateway.routes, gateway.tools, lasting=True).values()
    return File(path, f"// Written by `foldctl enable`, and removed by `foldctl disable`.\n{text}\n")
