"""`status` and `url` without Django say what the full commands say, and leave the rest to them."""

import json
import sqlite3
from contextlib import closing

import pytest
from django.conf import settings
from django.db import connection
from django.utils.crypto import salted_hmac
from typer.testing import CliRunner

from foldctl import cli, quick
from foldctl import settings as plain_settings
from sessions.services.accounts import installation, tokens
from sessions.services.upstreams import registry
from tests.work import session_of

on_sqlite = pytest.mark.skipif(connection.vendor != "sqlite", reason="Only SQLite is read without Django.")


def full(*words):
    return CliRunner().invoke(cli.application(), words, catch_exceptions=False).stdout.removesuffix("\n")


def test_signatures_are_those_that_django_made(user):
    token = tokens.gateway_token(user)
    signature = salted_hmac("foldctl.token", f"fg{token.nonce}", algorithm="sha256").hexdigest()
    assert tokens.text_of(token) == f"fg_{token.nonce}{signature[:32]}"
    assert installation.key_fingerprint() == salted_hmac("foldctl.installation", "", algorithm="sha256").hexdigest()


@on_sqlite
@pytest.mark.parametrize("words", [["status"], ["url", "anthropic"]])
def test_the_same_line_comes_without_the_slow_imports(process, agent, user, words):
    agent.say("Hello.")
    words = [*words, "--user", user.username]
    running = process("-X", "importtime", "-m", "foldctl", *words)
    output, log = running.communicate(json.dumps({"session_id": session_of(user).key}).encode())
    loaded = {line.rpartition("|")[2].strip() for line in log.decode().splitlines()}
    assert output.decode() == full(*words) + "\n"
    assert "no request" not in output.decode()
    assert "sqlite3" in loaded
    assert not loaded & {"django", "typer", "msgspec", "http.client", "psutil"}


@on_sqlite
def test_url_follows_tokens_upstreams_and_users(user, monkeypatch):
    def answer(name="anthropic"):
        return quick.answer("url", [f"--user={user.username}", name])

    assert answer() is None  # there is no token yet
    first = full("url", "anthropic", "--user", user.username)
    assert answer() == first
    tokens.revoke(user, tokens.gateway_token(user).pk)
    assert answer() is None
    assert full("url", "anthropic", "--user", user.username) == answer() != first

    assert answer("my-own") is None
    registry.add(user, "my-own", "http://127.0.0.1:1")
    assert answer("my-own") == full("url", "my-own", "--user", user.username)
    with monkeypatch.context() as patch:
        patch.setitem(plain_settings.FOLDCTL_UPSTREAMS, "my_own", "http://127.0.0.1:2")
        assert answer("my-own") is None
    registry.remove(user, "my-own")
    assert answer("my-own") is None

    user.is_active = False
    user.save()
    assert answer() is None


@on_sqlite
@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM django_migrations WHERE id = (SELECT MAX(id) FROM django_migrations WHERE app = 'agent_sessions')",
        "INSERT INTO django_migrations (app, name, applied) VALUES ('agent_sessions', '9999_later', '2030-01-01')",
        "UPDATE agent_sessions_installation SET key_fingerprint = 'another'",
        "DROP TABLE django_migrations",
    ],
)
def test_a_store_that_is_not_ready_is_left_to_the_full_command(user, tmp_path, monkeypatch, change):
    words = ["--user", user.username, "--session", "none"]
    monkeypatch.setattr(plain_settings, "SQLITE", {"NAME": tmp_path / "a copy?.sqlite3"})
    assert quick.answer("status", words) is None
    assert not list(tmp_path.iterdir())
    with closing(sqlite3.connect(plain_settings.SQLITE["NAME"], isolation_level=None)) as copy:
        with closing(sqlite3.connect(settings.DATABASES["default"]["NAME"])) as store:
            store.backup(copy)
        assert quick.answer("status", words).startswith("foldctl: no request yet")
        copy.execute(change)
    assert quick.answer("status", words) is None


@pytest.mark.parametrize("words", [["status", "--help"], ["status", "--user"], ["url"], ["url", "--help"]])
def test_help_and_mistakes_are_left_to_the_full_command(words):
    assert quick.answer(words[0], words[1:]) is None


@pytest.mark.parametrize("words", [[], ["import"], ["policy"], ["policy", "set"]])
def test_help_gives_a_flag_no_type(words):
    text = full(*words, "--help")
    assert "Show this message" in text and "bool" not in text
