"""Worktrees count with their repository, and teammates with their lead."""

import subprocess

import pytest

from sessions.models import Session
from sessions.services.archive import projects
from tests.logs.samples import Claude, iso, text, write
from tests.work import session_of

LEAD = "0a1b2c3d-0000-4000-8000-000000000000"


def chat(session, **fields):
    claude = Claude(session, **fields)
    claude.user(f"Work for {session}")
    claude.reply(session, text("Done."))
    return claude


@pytest.fixture
def user(make_user):
    return make_user(is_superuser=True)


@pytest.fixture
def repository(tmp_path):
    """With the worktree `elsewhere` beside it."""
    main = tmp_path.resolve() / "shop"
    main.mkdir()
    author = "-c user.name=dev -c user.email=dev@example.com"
    for command in ("init", f"{author} commit --allow-empty -m start", "worktree add ../elsewhere"):
        subprocess.run(["git", *command.split()], cwd=main, check=True, capture_output=True)
    return main


@pytest.mark.parametrize(
    "folder, project",
    [("elsewhere", "shop"), ("elsewhere/api", "shop/api"), ("shop/.claude/worktrees/gone", "shop"), ("blog", "blog")],
)
def test_a_worktree_is_its_repositorys_project(load, user, repository, folder, project):
    load(chat("one", cwd=str(repository.parent / folder)).records)
    assert session_of(user).project == str(repository.parent / project)


def test_a_live_session_in_a_worktree_is_its_repositorys_too(make_agent, user, repository):
    make_agent(system=f"Working directory: {repository.parent / 'elsewhere'}").say("Go.")
    assert session_of(user).project == str(repository)


def test_only_an_admin_has_the_servers_folders_looked_at(make_user, repository):
    other = make_user()
    assert projects.of(str(repository.parent / "elsewhere"), other.pk) == str(repository.parent / "elsewhere")
    assert projects.of(r"C:\shop\.claude\worktrees\x\api", other.pk) == r"C:\shop\api"


def test_importing_again_moves_a_session_to_its_repository(load, user, repository):
    claude = chat("one", cwd=str(repository.parent / "elsewhere"))
    load(claude.records)
    Session.objects.filter(owner=user).update(project=str(repository.parent / "elsewhere"))
    load(claude.records, name="again.jsonl")
    assert session_of(user).project == str(repository)


@pytest.mark.parametrize("team", ["session-0a1b2c3d", "movers"])
def test_a_teammate_with_a_log_of_its_own_counts_with_its_lead(load, user, tmp_path, team):
    earlier = chat("earlier", teamName="movers", timestamp=iso(-500))
    later = chat("later", teamName="movers", timestamp=iso(500))
    lead = chat(LEAD, timestamp=iso(-100))
    lead.reply("team", {"type": "tool_use", "id": "t", "name": "TeamCreate", "input": {"team_name": "movers"}})
    for each in (earlier, later, lead, chat("0-mate", teamName=team, agentName="porter")):
        write(tmp_path / "logs" / f"{each.session}.jsonl", each.records)
    load(tmp_path / "logs")
    assert dict(Session.objects.filter(owner=user).values_list("key", "calls")) == {"earlier": 1, "later": 1, LEAD: 3}
    assert Session.objects.get(owner=user, key=LEAD).title == f"Work for {LEAD}"


def test_a_teammate_that_was_imported_alone_hands_its_calls_to_its_lead(load, user, tmp_path):
    mate = chat("mate", teamName="session-0a1b2c3d", agentName="porter")
    load(write(tmp_path / "alone/mate.jsonl", mate.records))
    for each in (mate, chat(LEAD)):
        write(tmp_path / "logs" / f"{each.session}.jsonl", each.records)
    load(tmp_path / "logs")
    assert dict(Session.objects.filter(owner=user).values_list("key", "calls")) == {"mate": 0, LEAD: 2}
