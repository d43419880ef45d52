"""The server's memory and open files."""

import gzip
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import zstandard

from tests.server import Server, until
from tests.standin import Agent, Refused, Reply, Stall

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")]
MB = 2**20
AGENTS = 80  # each holds two sockets
FEW_FILES = ("sh", "-c", 'ulimit -S -n 128; exec "$@"', "sh")
PACKERS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstandard.compress}


@pytest.fixture(scope="module")
def own(standins, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("home"), FEW_FILES, FOLDCTL_MAX_BODY_MB="48", **standins[0].env) as server:
        server.base = server.command("url", "anthropic").stdout.strip()
        yield server


@pytest.mark.parametrize(
    "encoding, size, status", [*((name, 50, 413) for name in PACKERS), ("zstd", 40, 400), ("br", 40, 415)]
)
def test_refused_bodies_do_not_stay_in_memory(own, provider, encoding, size, status):
    agent = Agent(own.base)
    agent.say("Warm up.")
    process = psutil.Process(own.process.pid)
    before = process.memory_info().rss
    body = PACKERS.get(encoding, bytes)(b" " * size * MB)
    for _ in range(5):
        with pytest.raises(Refused) as refusal:
            agent.post("/v1/messages", body, {"content-encoding": encoding})
        assert refusal.value.status == status
    until(lambda: process.memory_info().rss < before + 100 * MB)


def test_more_calls_at_once_than_the_inherited_limit_on_open_files_allows(own, provider):
    provider.script(*[Stall(Reply("Here."), seconds=3)] * AGENTS)
    with ThreadPoolExecutor(AGENTS) as threads:
        said = threads.map(lambda n: Agent(own.base, session=f"agent-{n}").say("Hello."), range(AGENTS))
        assert set(said) == {"Here."}
    assert "archive-failed" not in own.log
