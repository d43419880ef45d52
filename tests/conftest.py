"""Tests share one real server and its database, and each has a user of its own.

Nothing is rolled back, since the server must see what a test writes: do not use the `django_db` mark.
"""

import os
import subprocess
import sys
import uuid

import pytest
from django.conf import settings

from foldctl.celery import app as celery
from tests.server import Server, until
from tests.standin import Agent, Provider


@pytest.fixture(scope="session", autouse=True)
def database(django_db_blocker):
    from foldctl import boot

    with django_db_blocker.unblock():
        boot.open_store()
        yield


@pytest.fixture(scope="session")
def standins():
    with Provider() as provider, Provider() as summarizer:
        yield provider, summarizer


@pytest.fixture
def provider(standins):
    standins[0].reset()
    return standins[0]


@pytest.fixture
def summarizer(standins):
    """The summary model's provider."""
    standins[1].reset(default="The work so far, in brief.")
    return standins[1]


@pytest.fixture(scope="session")
def server(standins):
    provider, summarizer = standins
    env = provider.env | {
        "FOLDCTL_UPSTREAM_SUMMARY": summarizer.url,
        "FOLDCTL_SUMMARY_UPSTREAM": "summary",
        "FOLDCTL_SUMMARY_PROTOCOL": "anthropic",
        "FOLDCTL_SUMMARY_MODEL": "claude-haiku-4-5",
        "FOLDCTL_SUMMARY_KEY": "summary-key",
        "FOLDCTL_SUMMARY_TIMEOUT": "2",
    }
    with Server(**env) as running:
        command = [sys.executable, "-m", "foldctl", "worker"]
        worker = subprocess.Popen(command, env=running.env) if os.environ.get("REDIS_URL") else None
        if worker:
            until(lambda: celery.control.ping(timeout=0.5), 60)
        yield running
        if worker:
            worker.terminate()
            worker.wait()


@pytest.fixture
def make_user():
    from django.contrib.auth.models import User

    return lambda **fields: User.objects.create(**{"username": f"user-{uuid.uuid4().hex[:10]}"} | fields)


@pytest.fixture
def user(make_user):
    return make_user()


@pytest.fixture
def policy(user):
    """Sets the user's own layer."""
    from sessions.services.policy import policies

    return lambda **values: policies.save(user.pk, policies.layer(user.pk) | values)


@pytest.fixture
def gateway(server, provider, user):
    """The user's base URL for an upstream."""
    from sessions.services.upstreams import registry

    assert server.home == settings.FOLDCTL_HOME
    return lambda upstream="anthropic": server.url + registry.gateway_path(user, upstream)


@pytest.fixture
def make_agent(gateway):
    def make(protocol="anthropic", **options):
        options.setdefault("session", uuid.uuid4().hex)
        return Agent(gateway("anthropic" if protocol == "anthropic" else "openai"), protocol, **options)

    return make


@pytest.fixture
def agent(make_agent):
    return make_agent()


@pytest.fixture(scope="session")
def backed_up(database, tmp_path_factory):
    """A list of users' ids. A restore takes seconds, so one at the end of the run checks all their sessions."""
    from tests.round_trips import check_backup

    user_ids = []
    yield user_ids
    check_backup(user_ids, tmp_path_factory.mktemp("backup"))


@pytest.fixture
def round_trips(user, backed_up, tmp_path_factory):
    """The sessions that the test leaves must come back equal from an export and from a backup."""
    from tests.round_trips import check_export
    from tests.work import settle

    yield
    settle(user)
    backed_up.append(user.pk)
    check_export(user, tmp_path_factory.mktemp("export"))


@pytest.fixture(autouse=True)
def round_trips_if_seeded(request):
    if {"seed", "user"} <= set(request.fixturenames):
        request.getfixturevalue("round_trips")
