"""`foldctl status` and `foldctl url` against a bare Python start, with the server up and down.

python -m benchmarks.commands
"""

import compileall
import resource
import subprocess
import sysconfig
import tempfile
import venv
from pathlib import Path

from tests.released import ROOT
from tests.server import Server
from tests.standin import Agent, Provider

ROUNDS = 15
SESSIONS = (15, 150)
SCRIPT = "from foldctl.__main__ import main; main()"  # what the installed command runs
COMMANDS = {"bare": ["-c", "pass"], "status": ["-c", SCRIPT, "status"], "url": ["-c", SCRIPT, "url", "anthropic"]}


def plain_python(folder: Path) -> Path:
    """One that finds our packages and runs none of their start-up hooks, which would flatter the ratio."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
    (packages / "foldctl.pth").write_text(f"{ROOT}\n{sysconfig.get_path('purelib')}\n")
    return folder / "bin" / "python"


def seconds(command: list[str], server: Server) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, env=server.env, input=b'{"session_id": "0"}', capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def print_row(python: Path, server: Server, label: str) -> None:
    rounds = [[seconds([str(python), *words], server) for words in COMMANDS.values()] for _ in range(ROUNDS)]
    bare, *others = map(min, zip(*rounds, strict=True))
    cells = (f"{each * 1000:.0f} ms, {each / bare:.1f} ×" for each in others)
    print(f"| {label} | {bare * 1000:.0f} ms | {' | '.join(cells)} |")


def main() -> None:
    for package in ("foldctl", "sessions"):
        compileall.compile_dir(ROOT / package, quiet=1)  # as an install does
    print("| CPU time; the target is 10 × | Bare Python | `status` | `url` |\n|---|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as scratch, Provider() as provider:
        python = plain_python(Path(scratch, "python"))
        for count in SESSIONS:
            with Server(Path(scratch, str(count)), **provider.env) as server:
                url = server.command("url", "anthropic").stdout.strip()
                for session in range(count):
                    Agent(url, session=str(session)).say("Hello.")
                print_row(python, server, f"{count} sessions, server up")
            print_row(python, server, f"{count} sessions, server down")


if __name__ == "__main__":
    main()
