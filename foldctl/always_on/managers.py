"""Each system's service manager: the file that has it run a command at login, and the commands that tell it so."""

import getpass
import os
import plistlib
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from xml.sax.saxutils import escape

from msgspec import Struct
from platformdirs import user_config_path

from foldctl import home
from foldctl.always_on import records
from sessions.errors import Refused

DESCRIPTION = "foldctl, the gateway for your agents"
ANSWER_SECONDS = 30
UNIT = """\
# Written by `foldctl enable`, and removed by `foldctl disable`.
[Unit]
Description={description}
StartLimitIntervalSec=0

[Service]
ExecStart={command}
Restart=on-failure
RestartSec=2
KillMode=mixed

[Install]
WantedBy=default.target
"""
LABEL = "local.foldctl"
# By default a task ends after three days or on battery, and runs at a low priority.
TASK = """\
<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <RegistrationInfo><Description>{description}</Description></RegistrationInfo>
  <Triggers><LogonTrigger><UserId>{user}</UserId></LogonTrigger></Triggers>
  <Principals>
    <Principal id="Author"><UserId>{user}</UserId><LogonType>InteractiveToken</LogonType></Principal>
  </Principals>
  <Settings>
    <MultipleInstancesPolicy>IgnoreNew</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
    <Priority>5</Priority>
    <RestartOnFailure><Interval>PT1M</Interval><Count>255</Count></RestartOnFailure>
  </Settings>
  <Actions Context="Author"><Exec><Command>{program}</Command><Arguments>{arguments}</Arguments></Exec></Actions>
</Task>
"""


class Manager(Struct, kw_only=True):
    title: str
    path: Path
    render: Callable[[Sequence[str]], bytes]
    probe_command: list[str]
    register_command: list[str]
    start_command: list[str]
    unregister_command: list[str]

    def answers(self) -> bool:
        """Whether this service manager is running. In a container, for example, none is."""
        return _succeeds(self.probe_command)

    def has(self, command: Sequence[str]) -> bool:
        return self.path.exists() and self.path.read_bytes() == self.render(command)

    def install(self, command: Sequence[str]) -> None:
        self.uninstall()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        home.replace(self.path, self.render(command))
        self.path.chmod(0o644)
        if self.answers():
            _run(self.register_command)

    def start(self) -> bool:
        return _succeeds(self.start_command)

    def uninstall(self) -> None:
        if self.path.exists():
            _succeeds(self.unregister_command)
            self.path.unlink(missing_ok=True)


def for_system() -> Manager:
    return {"darwin": launchd, "win32": task_scheduler}.get(sys.platform, systemd)()


def systemd() -> Manager:
    systemctl = ["systemctl", "--user"]
    path = user_config_path("systemd") / "user" / "foldctl.service"
    return Manager(
        title="systemd user unit",
        path=path,
        render=_unit,
        probe_command=[*systemctl, "show-environment"],
        register_command=[*systemctl, "enable", str(path)],  # by its path, since this shell may have moved the folder
        start_command=[*systemctl, "start", path.name],
        unregister_command=[*systemctl, "disable", path.name],
    )


def launchd() -> Manager:
    domain = f"gui/{os.getuid()}"
    path = Path.home() / "Library" / "LaunchAgents" / f"{LABEL}.plist"
    return Manager(
        title="launchd agent",
        path=path,
        render=_property_list,
        probe_command=["launchctl", "print", domain],
        register_command=["launchctl", "bootstrap", domain, str(path)],
        start_command=["launchctl", "kickstart", f"{domain}/{LABEL}"],
        unregister_command=["launchctl", "bootout", f"{domain}/{LABEL}"],
    )


def task_scheduler() -> Manager:
    name = ["/TN", f"foldctl for {getpass.getuser()}"]  # all of a machine's users share these names
    path = records.folder() / "task.xml"
    return Manager(
        title="scheduled task",
        path=path,
        render=_task,
        probe_command=["schtasks", "/Query"],
        register_command=["schtasks", "/Create", *name, "/XML", str(path), "/F"],
        start_command=["schtasks", "/Run", *name],
        unregister_command=["schtasks", "/Delete", *name, "/F"],
    )


def _unit(command: Sequence[str]) -> bytes:
    program, *arguments = command
    words = [program, *(each.replace("$", "$$") for each in arguments)]  # only arguments may name variables
    return UNIT.format(description=DESCRIPTION, command=" ".join(map(_unit_word, words))).encode()


def _unit_word(word: str) -> str:
    if re.fullmatch(r"[\w/.-]+", word):
        return word
    escaped = re.sub(r'["\\]', r"\\\g<0>", word).replace("\n", r"\n").replace("%", "%%")
    return f'"{escaped}"'


def _property_list(command: Sequence[str]) -> bytes:
    return plistlib.dumps(
        {
            "Label": LABEL,
            "ProgramArguments": list(command),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ProcessType": "Interactive",  # or macOS throttles it while an agent waits
        }
    )


def _task(command: Sequence[str]) -> bytes:
    program, *arguments = command
    windowless = re.sub(r"(?i)python\.exe$", "pythonw.exe", program)
    user = "\\".join(filter(None, (os.environ.get("USERDOMAIN"), getpass.getuser())))
    text = TASK.format(
        description=DESCRIPTION,
        user=escape(user),
        program=escape(subprocess.list2cmdline([windowless])),
        arguments=escape(subprocess.list2cmdline(arguments)),
    )
    return text.encode("utf-16")


def _succeeds(command: list[str]) -> bool:
    with suppress(Refused):
        _run(command)
        return True
    return False


def _run(command: list[str]) -> None:
    try:
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=ANSWER_SECONDS, check=True)
    except subprocess.CalledProcessError as error:
        said = (error.stderr or error.stdout).decode(errors="replace").strip()
        raise Refused(f"`{' '.join(command)}` failed: {said}") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Refused(f"`{' '.join(command)}` failed: {error}") from None
