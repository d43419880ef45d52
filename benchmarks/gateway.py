"""What the gateway adds to a request, beside a direct connection. Run it on an idle machine: `make bench`."""

import asyncio
import itertools
import random
import re
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import aiohttp

from benchmarks.wire import PATHS, TICK, Conversation
from tests.server import Server

SIZES = (10_000, 100_000, 1_000_000, 5_000_000)
REQUESTS = 30
CROWD = 32
CROWD_TOKENS = 100_000
CROWD_PAUSE = 1.0
PLANNING = (
    "SELECT (julianday(finished_at) - julianday(created_at)) * 864e5 FROM agent_sessions_job WHERE state = 'done'"
)


class Bench:
    def __init__(self, http, direct, server):
        self.http = http
        self.direct = direct
        self.server = server
        self.gateway = server.command("url", "anthropic").stdout.strip()

    async def post(self, url, talk, request=None, **more):
        """Milliseconds until the reply's last byte, and the longest wait between two of its chunks."""
        body, headers = request or talk.request()
        times = [time.perf_counter()]
        async with self.http.post(url + PATHS[talk.protocol], data=body, headers=headers | more) as response:
            assert response.status == 200, await response.text()
            times += [time.perf_counter() async for _ in response.content.iter_any()]
        gaps = [later - earlier for earlier, later in itertools.pairwise(times[1:])]
        return (times[-1] - times[0]) * 1000, max(gaps, default=0) * 1000

    async def step(self, url, talk):
        elapsed, _ = await self.post(url, talk)
        talk.grow()
        return elapsed

    async def restart(self):
        self.server.stop()
        await asyncio.to_thread(self.server.start)  # meanwhile the client sees its connections close

    async def sizes(self):
        print("| Protocol | History | Direct, ms | Gateway, ms | Ratio | Joining, ms | After a restart, ms |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        for protocol, size in itertools.product(PATHS, SIZES):
            talk = Conversation(protocol, size)
            direct = []
            through = []
            joining = await self.step(self.gateway, talk)
            for _ in range(REQUESTS):
                await asyncio.sleep(0.02)
                direct.append((await self.post(self.direct, talk))[0])
                await asyncio.sleep(0.02)
                through.append(await self.step(self.gateway, talk))
            await self.restart()
            again, alone, ours = await self.step(self.gateway, talk), *map(statistics.median, (direct, through))
            print(
                f"| {protocol} | {size:,} | {alone:.1f} | {ours:.1f} | {ours / alone:.1f} | {joining:.0f} |",
                f"{again:.0f} |",
            )

    async def crowd(self):
        async def work(url, talk, chance):
            times = []
            for _ in range(REQUESTS):
                await asyncio.sleep(chance.uniform(0, 2 * CROWD_PAUSE))
                times.append(await self.step(url, talk))
            return times

        await self.restart()
        p95 = []
        for url in (self.direct, self.gateway):
            talks = [
                Conversation(protocol, CROWD_TOKENS) for protocol in itertools.islice(itertools.cycle(PATHS), CROWD)
            ]
            for talk in talks:
                await self.step(url, talk)
            runs = await asyncio.gather(*(work(url, talk, random.Random(n)) for n, talk in enumerate(talks)))
            p95.append(statistics.quantiles(itertools.chain(*runs), n=20)[-1])
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.server.process.pid}/status").read_text())[1])
        print(f"\n{CROWD} sessions: p95 {p95[0]:.1f} ms direct, {p95[1]:.1f} ms through the gateway", end="")
        print(f" ({p95[1] / p95[0]:.1f} x); peak memory {peak >> 10} MB")

    async def stall(self):
        large, log = (Conversation("anthropic", SIZES[-1]) for _ in range(2))
        token = {"authorization": f"Bearer {self.server.command('token', 'create', 'bench').stdout.strip()}"}
        await self.get(self.server.command("login").stdout.strip())

        async def api(method, path, **options):
            async with self.http.request(method, f"{self.server.url}/api{path}", headers=token, **options) as response:
                assert response.ok, await response.text()
                return await response.json()

        async def job(path, **options):
            started = await api("POST", path, **options)
            assert (await api("GET", f"/jobs/{started['id']}?wait=60"))["state"] == "done"

        async def pages():
            for page in ("", "archive/?page=99", "verify/", "export.jsonl"):
                await self.get(f"{self.server.url}/sessions/{session}/{page}")

        upload = aiohttp.FormData()
        upload.add_field("files", b"\n".join(log.messages), filename="log.jsonl")
        print(f"\nA stream of events {TICK * 1000:.0f} ms apart, beside work on {SIZES[-1]:,} tokens:\n")
        print("| Meanwhile | Takes, s | Longest pause, ms | Slowest short request, ms |\n|---|--:|--:|--:|")
        await self.beside("Nothing", asyncio.sleep(2))
        await self.beside("Another session joins and is folded", self.post(self.gateway, large, large.request()))
        session = (await api("GET", f"/sessions?text={large.id}"))["items"][0]["id"]
        await self.beside("A fold job", job(f"/sessions/{session}/compact"))
        await self.beside("Its profile, archive, verification and export pages", pages())
        await self.beside("A simulation", job("/simulations", json={"session": session, "policies": {"now": None}}))
        await self.beside("An import", job("/import", data=upload))

    async def get(self, url):
        async with self.http.get(url) as response:
            assert response.status == 200, url
            async for _ in response.content.iter_any():
                pass

    async def beside(self, name, work):
        streamed = Conversation("anthropic", SIZES[0])
        short = Conversation("anthropic", SIZES[0])
        gaps = []
        times = []
        await self.step(self.gateway, short)

        async def stream():
            while not done.is_set():
                gaps.append((await self.post(self.gateway, streamed, **{"x-ticks": "300"}))[1])
                streamed.grow()

        async def ask():
            while not done.is_set():
                times.append(await self.step(self.gateway, short))
                await asyncio.sleep(0.2)

        done = asyncio.Event()
        others = asyncio.gather(stream(), ask())
        await asyncio.sleep(0.1)
        start = time.perf_counter()
        await work
        seconds = time.perf_counter() - start
        done.set()
        await others
        print(f"| {name} | {seconds:.1f} | {max(gaps):.0f} | {max(times):.0f} |")

    def planning(self):
        with closing(sqlite3.connect(self.server.home / "foldctl.sqlite3")) as database:
            times = [row[0] for row in database.execute(PLANNING)]
        print(f"Planning, from enqueueing to a stored revision: median {statistics.median(times):.0f} ms", end="")
        print(f", longest {max(times):.0f} ms, over {len(times)} jobs")


async def main(parts):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    direct = f"http://127.0.0.1:{port}"
    provider = subprocess.Popen([sys.executable, "-m", "benchmarks.wire", str(port)], stdout=subprocess.PIPE)
    try:
        provider.stdout.readline()
        upstreams = {f"FOLDCTL_UPSTREAM_{name}": direct for name in ("ANTHROPIC", "OPENAI", "DEEPSEEK")}
        with tempfile.TemporaryDirectory() as home, Server(home, **upstreams) as server:
            async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as http:
                bench = Bench(http, direct, server)
                for part in parts:
                    await getattr(bench, part)()
                bench.planning()
    finally:
        provider.kill()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:] or ["sizes", "crowd", "stall"]))
