"""A real `foldctl serve`, in a process of its own."""

import os
import subprocess
import sys
import time
import urllib.request
from pathlib import Path


def until(condition, seconds=20):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition did not come true in time."
        time.sleep(0.02)
    return value


class Server:
    """By default it shares this process's store. With a `home`, it has a SQLite store of its own."""

    def __init__(self, home=None, prefix=(), **env):
        self.env = os.environ | {"DJANGO_SETTINGS_MODULE": "foldctl.settings"} | env
        if home:
            self.env |= {"FOLDCTL_HOME": str(home), "DATABASE_URL": "", "REDIS_URL": ""} | env
        self.home = Path(self.env["FOLDCTL_HOME"])
        self.env["HOME"] = str(self.home)
        self.prefix = list(prefix)
        self.port = 0

    def start(self):
        self.home.mkdir(parents=True, exist_ok=True)
        command = [*self.prefix, sys.executable, "-m", "foldctl", "serve", "--port", str(self.port)]
        with (self.home / "server.log").open("a") as log:
            self.process = subprocess.Popen(command, env=self.env, stdout=subprocess.PIPE, stderr=log, text=True)
        try:
            greeting = self.process.stdout.readline()
            assert greeting.startswith("foldctl is at "), self.log
            self.url = greeting.split()[3].rstrip(",")
            self.port = int(self.url.rpartition(":")[2])
            urllib.request.urlopen(f"{self.url}/healthz", timeout=60).close()
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def command(self, *arguments, **options):
        return self._run("-m", "foldctl", *arguments, **options)

    def python(self, script):
        """What a script prints, run with this server's code and store."""
        return self._run("-c", f"from foldctl import boot\nboot.open_store()\n{script}").stdout

    def _run(self, *arguments, check=True, **options):
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, **options)
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    @property
    def log(self):
        return (self.home / "server.log").read_text()

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.stop()
