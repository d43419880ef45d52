"""`foldctl sessions`, `search`, `show` and `export`, completion, and the help."""

import json
import os
import pkgutil
import re
import sys
from importlib import import_module

import pytest
from typer.main import get_group
from typer.testing import CliRunner

from foldctl import cli
from sessions.errors import Refused
from sessions.models import Session
from sessions.services.accounts import permissions
from tests.logs.samples import Claude, result, text, use

HOSTILE = "\x1b]0;owned\x07\x1b[2J\x9b31m\r[bold red]x[/nothing]\u202e$(touch x)`id`"
ACTS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


@pytest.fixture
def foldctl(user):
    def run(*arguments):
        words = [*map(str, arguments), "--user", user.username]
        done = CliRunner().invoke(cli.application(), words, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout_bytes.decode()

    return run


def talk(name, words="Fix the parser.", output="fine", folder="/srv/app", steps=1):
    log = Claude(name, cwd=str(folder))
    log.user(words)
    for n in range(steps):
        log.reply(f"{name}-{n}", use(f"toolu_{name}{n}") | {"input": {"file_path": f"file{n}.py"}})
        log.user([result(f"toolu_{name}{n}", output)])
    log.reply(f"{name}-end", text("Done.\nUser · not a heading"))
    return log


def objects(output):
    return [json.loads(line) for line in output.splitlines()]


def test_sessions_lists_ones_own_and_shared_ones_with_ids_that_show_takes(foldctl, stored, user, make_user):
    mine = stored(talk("mine", "Port the lexer."))
    other = make_user()
    hidden = stored(talk("hidden"), other)
    shared = stored(talk("shared", "Write the docs.", folder="/srv/docs"), other)
    permissions.share(shared, other, user.username, "view")

    assert [line.split()[0] for line in foldctl("sessions").splitlines()] == ["ID", str(shared.pk), str(mine.pk)]
    [found] = objects(foldctl("sessions", "lexer", "--json"))
    assert (found["id"], found["key"], found["calls"]) == (mine.pk, "mine", 2)
    assert found["url"].endswith(f"/sessions/{mine.pk}/")
    assert [each["id"] for each in objects(foldctl("sessions", "--project", "/srv/docs/", "--json"))] == [shared.pk]
    assert foldctl("sessions", "--source", "live", "--json") == ""
    assert "Write the docs." in foldctl("show", shared.pk)
    with pytest.raises(Refused, match="There is no session"):
        foldctl("show", hidden.pk)
    with pytest.raises(Refused, match="shared with you, but not for this"):
        foldctl("delete", shared.pk, "--yes")


def test_a_subscribers_session_is_counted_in_tokens(foldctl, stored):
    session = stored(talk("plan"))
    Session.objects.filter(pk=session.pk).update(subscription="claude", sent=2_000_000, baseline_sent=2_500_000)
    assert re.search("2M tok +500k tok", foldctl("sessions"))
    assert "2M tokens · est. saved 500k" in foldctl("show", "plan")


def test_search_goes_past_one_page_and_names_what_show_prints_whole(foldctl, stored):
    output = "padding\n" * 5_000 + "the Needle 针 is here"
    session = stored(talk("long", output=output, steps=25))
    stored(talk("other", "Another needle."))

    hits = objects(foldctl("search", "needle", "针", "--json"))
    assert [hit["seq"] for hit in hits] == list(range(50, 0, -2))
    assert len(objects(foldctl("search", "needle", "--json", "-n", 3))) == 3
    assert [hit["role"] for hit in objects(foldctl("search", "needle", "--session", "other", "--json"))] == ["user"]
    assert f"Session {session.pk}: " in foldctl("search", "needle", "--role", "tool")
    assert foldctl("search", "ne.dle") == ""
    call, answer = json.loads(foldctl("show", "long", "--item", hits[0]["id"], "--json"))["entries"]
    assert "file24.py" in call["text"]
    assert answer["text"] == output
    with pytest.raises(Refused, match="no item T999"):
        foldctl("show", "long", "--item", "T999")


def test_show_prints_the_dialogue_whole_and_a_line_for_each_call(foldctl, stored):
    words = "Fix it. " * 1_000 + "Thanks."
    stored(talk("one", f"<system-reminder>Routine.</system-reminder>\n{words}", "line\n" * 200 + "the end"))

    shown = foldctl("show", "one")
    assert f"│ {words}\n" in shown
    assert "Read: file0.py" in shown
    assert "the end" not in shown
    assert "Routine." not in shown
    assert len(re.findall("(?m)^User · ", shown)) == 1
    assert all(each in foldctl("show", "one", "--full") for each in ("│ the end", "Routine."))
    last = json.loads(foldctl("show", "one", "--last", 1, "--json"))
    assert [(entry["speaker"], entry["seq"]) for entry in last["entries"]] == [("agent", 3)]


def test_show_starts_before_the_agents_own_compaction(foldctl, stored):
    log = talk("compacted", "The first words.")
    log.compact("This session is being continued from a previous conversation.")
    log.user("The last words.")
    log.reply("after", text("Noted."))
    stored(log)
    assert re.search("(?s)left out by the client.*│ The first words.*│ The last words", foldctl("show", "compacted"))


def test_with_no_id_the_session_is_this_projects_latest(foldctl, stored, tmp_path, monkeypatch):
    project = tmp_path / "home" / "project"
    for folder in ("src/deep", "vendored/.git", "../new"):
        (project / folder).mkdir(parents=True)
    (tmp_path / "link").symlink_to(project)
    monkeypatch.setenv("HOME", str(project.parent))
    for name, folder in [("old", project), ("latest", project), ("at-home", project.parent), ("away", "/srv/app")]:
        stored(talk(name, folder=folder))

    for folder in (project, project / "src/deep", tmp_path / "link"):
        monkeypatch.chdir(folder)
        assert json.loads(foldctl("show", "--json"))["key"] == "latest"
    assert foldctl("export") == foldctl("export", "latest")
    assert [each["key"] for each in objects(foldctl("sessions", "--project", ".", "--json"))] == ["latest", "old"]
    assert CliRunner().invoke(cli.application(), ["delete", "--yes"]).exit_code == 2
    for folder in ("vendored", "../new"):
        monkeypatch.chdir(project / folder)
        with pytest.raises(Refused, match="No session was started in"):
            foldctl("show")


def test_transcript_text_stays_text(foldctl, stored):
    session = stored(talk("hostile", f"Look: {HOSTILE}", f"Look: {HOSTILE}", folder="/srv/\x1b[2J"))
    Session.objects.filter(pk=session.pk).update(title=HOSTILE, model=HOSTILE, agent=HOSTILE)
    views = [["sessions"], ["search", "look"], ["show", "hostile"], ["show", "hostile", "--full"]]

    for arguments in [*views, *([*view, "--json"] for view in views), ["export", "hostile", "--markdown"]]:
        output = foldctl(*arguments)
        assert "[bold red]x[/nothing]" in output, arguments
        assert not ACTS.search(output), arguments
    assert objects(foldctl("sessions", "--json"))[0]["title"] == HOSTILE


@pytest.mark.skipif(sys.platform == "win32", reason="It needs a pseudo-terminal.")
def test_a_terminal_gets_a_screenful_that_fits(process, stored, user):
    stored(talk("wide", output="宽" * 100 + " needle " + "宽" * 100, steps=25))
    ours, theirs = os.openpty()
    command = ["search", "needle", "--mode", "literal", "--user", user.username]
    with process("-m", "foldctl", *command, stdout=theirs, COLUMNS="60") as running:
        output = b""
        while output.count(b"\n") < 21:
            output += os.read(ours, 65_536)
        assert b"--all lists them" in running.stderr.read()
    os.close(ours)
    os.close(theirs)
    hits = re.sub(r"\x1b\[\d+m", "", output.decode()).splitlines()[1:]
    assert len(hits) == 20
    assert all("needle" in hit and len(hit) + hit.count("宽") <= 60 for hit in hits)


@pytest.mark.parametrize("command", ["show", "export"])
@pytest.mark.slow
def test_a_reader_that_has_left_causes_no_complaint(process, stored, user, command):
    stored(talk("piped"))
    with process("-m", "foldctl", command, "piped", "--user", user.username) as running:
        running.stdout.close()
        assert running.stderr.read() == b""


def test_completion_offers_sessions_and_nothing_that_a_shell_would_run(stored, user):
    session = stored(talk("abc-1"))
    Session.objects.filter(pk=session.pk).update(title=HOSTILE)
    odd = stored(talk("ab$(id)"))

    def offered(shell, line):
        words = f"foldctl show --user {user.username} {line}"
        env = {"_FOLDCTL_COMPLETE": f"complete_{shell}", "_TYPER_COMPLETE_ARGS": words}
        env |= {"COMP_WORDS": words, "COMP_CWORD": "4"}
        return CliRunner().invoke(cli.application(), env=env, prog_name="foldctl", catch_exceptions=False).stdout

    assert offered("bash", "").split() == [str(odd.pk), str(session.pk)]
    assert offered("bash", "ab").split() == ["abc-1"]
    assert offered("zsh", "ab") == """_arguments '*: :(("abc-1":"0 owned 2J 31m bold red x nothing touch x id"))'\n"""


def test_every_command_is_under_a_task_in_the_help():
    modules = [import_module(f"foldctl.cli.{module.name}") for module in pkgutil.iter_modules(cli.__path__)]
    assert {name for module in modules for name in get_group(module.app).commands} == cli.COMMANDS.keys()
    assert re.search("(?s)Get started.* run .*Look at sessions.* show ", CliRunner().invoke(cli.application()).output)


def test_search_takes_words_in_any_order_unless_it_prints_json(foldctl, stored):
    stored(talk("one", "Never touch billing."))
    assert "Never touch billing." in foldctl("search", "billing", "never")
    assert foldctl("search", "billing", "never", "--json") == ""
    assert json.loads(foldctl("search", "billing", "never", "--json", "--mode", "best"))["id"] == "U1"


def test_a_blank_model_pattern_does_not_change_the_users_own_layer(foldctl):
    with pytest.raises(Refused, match="blank"):
        foldctl("policy", "set", "mode=off", "--model", " ")
    assert foldctl("policy", "get", "mode") == "auto\n"
