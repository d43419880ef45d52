"""Starting an agent on this machine: finding its program, and writing the files that point it at the gateway."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import structs

from foldctl import home
from sessions.agents.base.launch import Call, Gateway, Plan, Setup
from sessions.agents.clients import TITLES
from sessions.engine.history.messages import digest
from sessions.errors import Refused


def call_of(agent: str, args: list[str]) -> Call:
    if agent not in TITLES:
        raise Refused(f"Choose one of {', '.join(TITLES)}. For any other client, use `foldctl url`.")
    if not (program := shutil.which(agent)):
        raise Refused(f"{TITLES[agent]} is not installed: there is no `{agent}` on PATH.")
    return Call(program, args, dict(os.environ), Path.cwd())


@contextmanager
def set_up(plan: Plan, gateway: Gateway) -> Iterator[Setup]:
    """The files stay if they can: an agent names them in its hint for resuming, and in background sessions."""
    lasting = home.folder() / "agents" / digest(*plan.setup(gateway).files.values()).hex()[:12]
    with TemporaryDirectory(prefix="foldctl-") if plan.secret else nullcontext(str(lasting)) as folder:
        setup = plan.setup(structs.replace(gateway, folder=folder))
        with home.lock("agents"):
            for name, text in setup.files.items():
                (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
                if not path.exists() or path.read_text("utf-8") != text:
                    path.write_text(text, "utf-8")
        yield setup
