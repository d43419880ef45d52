"""An agent's command as the user gave it, and the plan for running it through the gateway."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct, structs

from foldctl import home
from sessions.engine.messages import digest
from sessions.errors import Refused
from sessions.protocols.setups import LOOPBACK, TITLES, Routes, Setup


class Call(Struct):
    program: str
    args: list[str]
    env: dict[str, str]
    cwd: Path

    @classmethod
    def of(cls, agent: str, args: list[str]) -> "Call":
        if agent not in TITLES:
            raise Refused(f"Choose one of {', '.join(TITLES)}. For any other client, use `foldctl url`.")
        if not (program := shutil.which(agent)):
            raise Refused(f"{TITLES[agent]} is not installed: there is no `{agent}` on PATH.")
        return cls(program, args, dict(os.environ), Path.cwd())

    def options(self, *names: str) -> list[tuple[slice, str]]:
        """Where each use of an option that takes a value stands, and that value."""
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

    def _before_dashes(self) -> list[str]:
        return self.args[: self.args.index("--")] if "--" in self.args else self.args


class Gateway(Struct):
    url_for: Callable[[str], str]
    routes: Routes
    folder: str = ""  # private to the user


class Plan(Struct):
    source: str  # for a person: where the agent's calls go, and what says so
    setup: Callable[[Gateway], Setup]
    args: list[str]  # the user's
    place: int = 0  # where the set-up's arguments go among them
    network: dict[str, str] = {}  # proxies and certificates from the agent's own settings, for a server that we start
    secret: bool = False  # the set-up's files repeat the user's settings, which may hold a key

    @contextmanager
    def set_up(self, gateway: Gateway) -> Iterator[Setup]:
        """The files stay if they can: an agent names them in its hint for resuming, and in background sessions."""
        lasting = home.folder() / "agents" / digest(*self.setup(gateway).files.values()).hex()[:12]
        with TemporaryDirectory(prefix="foldctl-") if self.secret else nullcontext(str(lasting)) as folder:
            setup = self.setup(structs.replace(gateway, folder=folder))
            with home.lock("agents"):
                for name, text in setup.files.items():
                    (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
                    if not path.exists() or path.read_text("utf-8") != text:
                        path.write_text(text, "utf-8")
            yield setup

    def command(self, setup: Setup) -> list[str]:
        return [*self.args[: self.place], *setup.args, *self.args[self.place :]]


def read_settings(path: Path, parse: Callable[[str], Any]) -> dict[str, Any]:
    """A file that cannot be read may name another endpoint, so it stops the run."""
    try:
        return parse_settings(path.read_text("utf-8-sig"), parse, str(path))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, UnicodeError) as error:
        raise Refused(f"Cannot tell which endpoint the agent uses, since {path} cannot be read: {error}") from None


def parse_settings(text: str, parse: Callable[[str], Any], where: str) -> dict[str, Any]:
    try:
        settings = parse(text) if text.strip() else {}
    except (ValueError, RecursionError) as error:
        raise Refused(f"Cannot tell which endpoint the agent uses, since {where} is not valid: {error}") from None
    if not isinstance(settings, dict):
        raise Refused(f"Cannot tell which endpoint the agent uses, since {where} holds no settings.")
    return settings


def table(settings: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    for key in keys:
        settings = inner if isinstance(inner := settings.get(key), dict) else {}
    return dict(settings)


def host_of(url: str) -> str:
    """What may be printed of an address: its path or user part can hold a secret."""
    return urlsplit(url).netloc.rpartition("@")[2] or "an address without a host"


def past_proxy(env: Mapping[str, str], url: str) -> dict[str, str]:
    """A company's proxy cannot reach a gateway on this machine."""
    host = urlsplit(url).hostname
    if host not in LOOPBACK or not any(name.lower().endswith("_proxy") for name in env):
        return {}
    exempt = env.get("no_proxy") or env.get("NO_PROXY")
    return {} if exempt == "*" else dict.fromkeys(("NO_PROXY", "no_proxy"), f"{exempt},{host}" if exempt else host)
