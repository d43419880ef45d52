"""A home folder of its own, with a stand-in for systemctl that runs the unit's own command."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from foldctl import server
from tests.server import until

ROOT = Path(__file__).parents[2]
UNIT = ".config/systemd/user/foldctl.service"
# As under systemd, the service gets the login session's environment and not the caller's.
SYSTEMCTL = f"""#!{sys.executable} -IS
import json, pathlib, re, shlex, subprocess, sys
home = pathlib.Path(__file__).parents[1]
with (home / "bin/calls").open("a") as calls:
    print(*sys.argv[1:], file=calls)
if (home / "bin/no-bus").exists():
    sys.exit("Failed to connect to bus.")
if sys.argv[2] == "start":
    command = shlex.split(re.search("ExecStart=(.*)", (home / "{UNIT}").read_text("utf-8"))[1])
    command = [word.replace("%%", "%").replace("$$", "$") for word in command]
    env = json.loads((home / "bin/login.json").read_text())
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    subprocess.Popen(command, env=env, cwd=home, start_new_session=True, **quiet)
"""


class Machine:
    def __init__(self, home, path="", **login):
        self.home = home
        self.data = home / ".local/share/foldctl"
        self.env = {"HOME": str(home), "PATH": f"{home}/bin:{path}".rstrip(":"), "PYTHONPATH": str(ROOT)}
        self.write("bin/login.json", json.dumps(self.env | login))
        self.write("bin/systemctl", SYSTEMCTL).chmod(0o700)

    def write(self, name, text):
        (path := self.home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    def read(self, name):
        return (self.home / name).read_bytes().decode()

    def foldctl(self, *arguments, answer="", status=0, **env):
        command = [sys.executable, "-m", "foldctl", *arguments]
        done = subprocess.run(command, env=self.env | env, cwd=self.home, input=answer, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def in_terminal(self, *arguments, typed, **env):
        """What a command prints for a person who types these lines."""
        keyboard, terminal = os.openpty()
        with os.fdopen(keyboard, "wb", buffering=0) as keys, os.fdopen(terminal) as stdin:
            keys.write(typed.encode())
            command = [sys.executable, "-m", "foldctl", *arguments]
            done = subprocess.run(
                command, env=self.env | env, cwd=self.home, stdin=stdin, capture_output=True, text=True
            )
        return done.stdout + done.stderr

    def start_service(self):
        subprocess.run([self.home / "bin/systemctl", "--user", "start", "foldctl.service"], check=True)

    def log_in(self):
        self.start_service()
        self.wait_for_server()

    @property
    def address(self):
        return (self.data / "address").read_text().strip()

    @property
    def server(self):
        return psutil.Process(int((self.data / "server.pid").read_text()))

    def answers(self):
        return server.status_of(f"{self.address}/healthz", timeout=60) == 200

    def wait_for_server(self):
        until(self.answers, 90)

    def power_off(self):
        """Ends the service of this home folder, and the server of this data folder."""
        record = str(self.home / ".local/state/foldctl/service.json")
        for process in psutil.process_iter(["cmdline"]):
            if (process.info["cmdline"] or [])[-2:] == ["service", record]:
                with suppress(psutil.NoSuchProcess):
                    for each in (process, *process.children()):
                        each.kill()
        with suppress(FileNotFoundError, psutil.NoSuchProcess):
            ours = self.server
            assert ours.environ()["FOLDCTL_HOME"] == str(self.data)
            ours.kill()
        with suppress(FileNotFoundError):
            until(lambda: server.status_of(f"{self.address}/healthz") is None)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self.data.exists():
            (self.data / "stopped").touch()
        self.power_off()
