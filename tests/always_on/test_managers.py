"""The files that each system's service manager is given, read back by something other than their writer."""

import os
import plistlib
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from foldctl.always_on import environment, managers
from foldctl.always_on.records import Service

TASK = "{http://schemas.microsoft.com/windows/2004/02/mit/task}"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd's own parser")
def test_systemd_reads_the_units_command_as_it_was_given(tmp_path):
    (program := tmp_path / "Zoë s 100% $HOME" / "python").parent.mkdir()
    program.touch(mode=0o700)
    (unit := tmp_path / "foldctl.service").write_bytes(
        managers.systemd().render([str(program), "-m", 'a "b" \\ %h $c'])
    )
    env = {"SYSTEMD_LOG_LEVEL": "debug", "SYSTEMD_UNIT_PATH": str(tmp_path)}
    command = [shutil.which("systemd-analyze"), "verify", "--man=no", "--recursive-errors=no", unit]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    (line,) = (line for line in done.stdout.splitlines() if "Command Line:" in line)
    assert line.endswith(r'''Zoë s 100% \$HOME/python" -m "a \"b\" \\ %h \$\$c"'''), line
    assert f"{unit}:" not in done.stderr  # which starts each complaint about a line


def test_launchd_restarts_it_only_after_a_failure(tmp_path):
    manager = managers.launchd()
    command = ["/Users/Zoë & <co>/bin/python", "service", "/a b/service.json"]
    agent = plistlib.loads(manager.render(command))
    assert (agent["ProgramArguments"], agent["RunAtLoad"]) == (command, True)
    assert agent["KeepAlive"] == {"SuccessfulExit": False}
    assert manager.path == tmp_path / "Library/LaunchAgents" / f"{agent['Label']}.plist"
    assert manager.start_command == ["launchctl", "kickstart", f"gui/{os.getuid()}/{agent['Label']}"]


def test_the_scheduled_task_has_no_window_and_no_time_limit(monkeypatch):
    monkeypatch.setenv("USERDOMAIN", "R&D")
    monkeypatch.setenv("LOGNAME", "zoë")
    command = [r"C:\Users\Zoë B\Scripts\python.exe", "service", r"C:\R&D x\service.json"]
    task = ElementTree.fromstring(managers.task_scheduler().render(command))
    said = {each.tag.removeprefix(TASK): each.text for each in task.iter()}
    assert said["Command"] == r'"C:\Users\Zoë B\Scripts\pythonw.exe"'
    assert said["Arguments"] == r'service "C:\R&D x\service.json"'
    assert task.findtext(f"{TASK}Triggers/{TASK}LogonTrigger/{TASK}UserId") == r"R&D\zoë"
    assert (said["ExecutionTimeLimit"], said["StopIfGoingOnBatteries"]) == ("PT0S", "false")


def test_a_login_sessions_settings_and_keys_do_not_reach_the_server(tmp_path):
    shell = {"https_proxy": "http://a", "HTTPS_PROXY": "http://b", "SSL_CERT_FILE": "ca.pem", "OPENAI_API_KEY": "k"}
    shell |= {"FOLDCTL_SUMMARY_KEY": "ours", "FOLDCTL_SUMMARY_KEY_LAB": "lab", "FOLDCTL_UPSTREAM_LAB": "http://lab"}
    service = Service(1, environment.settings_in(shell, tmp_path), environment.key_hashes(shell))
    assert service.env == {
        "HTTPS_PROXY": "http://a",
        "SSL_CERT_FILE": str(tmp_path / "ca.pem"),
        "FOLDCTL_UPSTREAM_LAB": "http://lab",
    }
    login = {"LANG": "C", "all_proxy": "http://c", "FOLDCTL_UPSTREAM_OPENAI": "http://d", "DATABASE_URL": "postgres://"}
    login |= {"FOLDCTL_SUMMARY_KEY": "for another provider", "FOLDCTL_SUMMARY_KEY_LAB": "lab"}
    assert environment.for_server(service, login) == service.env | {"LANG": "C", "FOLDCTL_SUMMARY_KEY_LAB": "lab"}
