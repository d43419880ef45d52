"""`foldctl doctor --live` against the stand-in, as it should be and with each assumption broken."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from foldctl import live_check
from tests.standin import Call, Reply, Status

UPSTREAMS = ["anthropic", "openai", "deepseek"]
CHECKS = ("Additions", "Fold", "Hidden round", "Thinking", "Cache")


def obedient(request):
    last = request.pieces[-1]
    if last.kind == "result":
        code = re.search(r"sealed with (\w{8})", last.text)
        return Reply(code[1] if code and last.text.startswith("{") else "OK", "I have it.")
    if "read_log" in last.text:
        return Reply(thinking="Read it.", calls=[Call("read_log")])
    if "context_search" in last.text and "context_search" in request.tools:
        return Reply(thinking="Look it up.", calls=[Call("context_search", {"query": "sealed with"})])
    return Reply("OK", "Nothing to do.")


@pytest.fixture
def check(server, provider, user):
    provider.default = obedient

    def run(upstream="anthropic"):
        target = live_check.Target(upstream, "https://api.anthropic.com", *live_check.USUAL[upstream], "dummy-key")
        return {each.subject: each.verdict for each in live_check.examine(user, server.url, target)}

    return run


@pytest.mark.parametrize("upstream", UPSTREAMS)
def test_all_holds_with_a_provider_that_behaves(check, provider, policy, upstream):
    policy(mode="off", tools="never")
    provider.binds = False
    provider.flavour = "deepseek" if upstream == "deepseek" else "openai"
    assert check(upstream) == dict.fromkeys(CHECKS, "ok") | {"Session": "note"}
    assert sum(request.tokens for request in provider.requests) == pytest.approx(live_check.EXPECTED.prompt, rel=0.25)


BROKEN = {
    "Additions": {"objects_to": lambda request: len(request.tools) > 1},
    "Fold": {"objects_to": lambda request: "[fold-index]" in request.text},
    "Hidden round": {"objects_to": lambda request: bool(request.results_of("context_search"))},
    "Thinking": {"binds": True},  # on a model that foldctl takes not to
    "Cache": {"cache_ttl": 0},
}


@pytest.mark.parametrize("subject", BROKEN)
def test_a_broken_assumption_is_named(check, provider, subject):
    vars(provider).update({"binds": False} | BROKEN[subject])
    verdicts = check()
    assert verdicts[subject] == "fail"
    assert all(verdicts[earlier] != "fail" for earlier in CHECKS[: CHECKS.index(subject)] if subject != "Thinking")


@pytest.mark.slow
def test_the_command_states_the_cost_first_and_never_prints_the_key(server, provider, user):
    def doctor(*options, key="sk-secret", **given):
        arguments = ["doctor", "--live", "anthropic", "--user", user.username, *options]
        command = [sys.executable, "-m", "foldctl", *arguments]
        return subprocess.run(
            command, env=server.env | {"ANTHROPIC_API_KEY": key}, capture_output=True, text=True, **given
        )

    declined = doctor(input="n\n")
    assert (declined.returncode, provider.requests) == (1, [])
    assert "about ten requests to claude-haiku-4-5" in declined.stdout
    provider.script(Status(401, body=b'{"error": "sk-secret is not a key"}'))
    refused = doctor("--yes")
    assert refused.returncode == 1 and "401" in refused.stdout and "sk-secret" not in refused.stdout + refused.stderr


@pytest.mark.slow
def test_make_test_live_runs_it_for_each_key_and_skips_the_rest(provider):
    provider.default = obedient
    provider.binds = False
    env = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
    env |= {"TEST_LIVE_URL": provider.url, "ANTHROPIC_API_KEY": "dummy-key"}
    command = [sys.executable, "-m", "pytest", "-q", "tests/live"]

    def summary():
        done = subprocess.run(command, env=env, cwd=Path(__file__).parents[2], capture_output=True, text=True)
        return done.stdout.splitlines()[-1]

    assert summary().startswith("1 passed, 2 skipped")
    provider.objects_to = BROKEN["Fold"]["objects_to"]
    assert summary().startswith("1 failed, 2 skipped")
