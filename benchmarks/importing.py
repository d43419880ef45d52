"""Import against its floor: unpacking and parsing the same files, and counting their messages' text with tiktoken.

python -m benchmarks.importing [FOLDER]     without a folder, on generated Claude Code logs
"""

import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import tiktoken

ROUNDS = 3
# Tokens are counted in a second thread, so with a core to spare the wall time comes down towards the main thread's.
CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time, "main thread": time.thread_time}


def generate(folder: Path, sessions: int, steps: int = 300) -> Path:
    """Results are slices of Python's own library, with the sizes that real ones have."""
    source = "".join(path.read_text(errors="replace") for path in sorted(Path(os.__file__).parent.glob("*.py")))
    folder.mkdir()
    for session in range(sessions):
        chance = random.Random(session)
        records = []

        def excerpt(size: int, chance: random.Random = chance) -> str:
            return source[(start := chance.randrange(len(source) - size)) : start + size]

        for step in range(steps):
            name = f"{session:010}{step:010}"
            prompt = 20_000 + 500 * step
            use = {"type": "tool_use", "id": f"toolu_{name}", "name": "Bash", "input": {"command": excerpt(400)}}
            usage = {"input_tokens": 3, "cache_read_input_tokens": prompt, "output_tokens": 150}
            reply = {"role": "assistant", "id": f"msg_{name}", "model": "claude-opus-4-5", "usage": usage}
            output = excerpt(min(int(chance.lognormvariate(6.3, 1.8)), 70_000))
            result = {"type": "tool_result", "tool_use_id": use["id"], "content": output}
            records += [{"message": {"role": "user", "content": excerpt(300)}}] * (step % 20 == 0)
            records += [
                {"message": reply | {"content": [block]}} for block in ({"type": "text", "text": excerpt(150)}, use)
            ]
            records.append({"message": {"role": "user", "content": [result]}, "toolUseResult": {"stdout": output}})
        with (folder / f"{session}.jsonl").open("w") as file:
            for n, record in enumerate(records):
                place = {"uuid": f"{session}-{n}", "parentUuid": f"{session}-{n - 1}" if n else None}
                facts = {"sessionId": f"session-{session}", "timestamp": 1_780_000_000 + 86_400 * session + 8 * n}
                file.write(json.dumps({"type": record["message"]["role"]} | place | facts | record) + "\n")
    return folder


def measure(task: str, folder: Path) -> dict[str, float]:
    """In a new process with a new home. Django, the vocabulary and the prices load before the clock starts."""
    with tempfile.TemporaryDirectory() as home:
        environment = {key: value for key, value in os.environ.items() if key not in ("DATABASE_URL", "REDIS_URL")}
        command = [sys.executable, "-m", "benchmarks.importing", task, str(folder)]
        return json.loads(subprocess.check_output(command, env=environment | {"FOLDCTL_HOME": home, "HOME": home}))


def run(task: str, folder: Path) -> None:
    from foldctl import boot

    boot.open_store()

    from sessions import vocab
    from sessions.agents.base.compression import unpacked
    from sessions.agents.log_files import opened, read_logs
    from sessions.services.accounts import callers
    from sessions.services.policy import catalog
    from sessions.services.transfer import imports

    catalog.warm_up()
    owner = callers.local_user().pk
    report = imports.Report()
    texts = []
    files = imports.find([folder], report)
    for file in files if task == "floor" else ():
        with opened(file.path) as source:
            for log in read_logs(source, source.records()):
                entries = {entry for branch in log.branches for entry in branch.entries}
                texts += [block.text for entry in entries for block in entry.parsed.blocks]
    # tiktoken as it comes, with the published pattern.
    ranks = vocab.encoding()._mergeable_ranks if task == "floor" else {b"a": 0}
    stock = tiktoken.Encoding("stock", pat_str=vocab.PATTERN, mergeable_ranks=ranks, special_tokens={})
    start = {name: clock() for name, clock in CLOCKS.items()}
    if task == "import":
        imports.import_files(owner, files, report, lambda done, total: None)
        assert not report.failed, report.failed
    else:
        for file in files:
            with file.path.open("rb") as raw, unpacked(raw, file.size) as (stream, _):
                whole = stream.read()
            for piece in [whole] if whole.startswith(b"{\n") else whole.splitlines():
                with suppress(ValueError):
                    json.loads(piece)
        sum(len(stock.encode_ordinary(text)) for text in texts)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(json.dumps({name: clock() - start[name] for name, clock in CLOCKS.items()} | {"mb": peak}))


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1]) if sys.argv[1:] else generate(Path(scratch, "logs"), 20)
        rounds = [(measure("floor", folder), measure("import", folder)) for _ in range(ROUNDS)]
        for clock in CLOCKS:
            floor, ours = (min(each[clock] for each in side) for side in zip(*rounds, strict=True))
            print(f"{clock}: floor {floor:.2f} s, import {ours:.2f} s, ratio {ours / floor:.2f}")
        for sessions in () if sys.argv[1:] else (10, 100):
            peak = measure("import", generate(Path(scratch, str(sessions)), sessions))["mb"]
            print(f"peak memory for {sessions} logs: {peak:.0f} MB")


if __name__ == "__main__":
    run(sys.argv[1], Path(sys.argv[2])) if len(sys.argv) == 3 else main()
