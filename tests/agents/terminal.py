"""A program in a real terminal, on a tmux server of its own."""

import os
import shlex
import signal
import subprocess
import time

from tests.server import until

PATIENCE = 90  # seconds
KEY_PAUSE = 0.5  # an agent takes keys that come faster for a paste


class Terminal:
    def __init__(self, command, folder, env):
        self.tmux = ["tmux", "-S", str(folder.parent / "tmux")]
        self.env = env | {"TERM": "xterm-256color"}
        # `cat` keeps the last screen readable after the program has ended.
        self._run("new-session", "-d", "-x", "150", "-y", "50", "-c", str(folder), f"{shlex.join(command)}; cat")

    def _run(self, *arguments):
        return subprocess.check_output([*self.tmux, *arguments], env=self.env, text=True)

    @property
    def screen(self):
        return self._run("capture-pane", "-p")

    def wait_for(self, text, seconds=PATIENCE):
        until(lambda: time.sleep(0.2) or text in self.screen, seconds)

    def press(self, *keys):
        for key in keys:
            time.sleep(KEY_PAUSE)
            self._run("send-keys", key)

    def enter(self, text):
        time.sleep(KEY_PAUSE)
        self._run("send-keys", "-l", text)
        self.wait_for(text)
        self.press("Enter")

    def close(self):
        """At once: `foldctl run` would use the time after a hang-up to restart a server that the test has stopped."""
        os.killpg(int(self._run("display-message", "-p", "#{pane_pid}")), signal.SIGKILL)
