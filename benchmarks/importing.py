"""Importing: the first time and again with nothing new, against the first release's import and against a floor.

python -m benchmarks.importing [FOLDER]     without a folder, on 15 and on 150 generated Claude Code logs

The floor only unpacks and parses the same files, and counts their messages' text with tiktoken.
"""

import io
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from pathlib import Path

import tiktoken

ROOT = Path(__file__).parent.parent
ROUNDS = 3
USUAL = 15  # logs
STEPS = 415  # which makes them 42 MB
# A second thread counts tokens and a second process prices the sessions, so a spare core lowers the wall time.
CLOCKS = {
    "wall": time.perf_counter,
    "main thread": time.thread_time,
    "all CPU": lambda: time.process_time() + os.times().children_user + os.times().children_system,
}


def generate(folder: Path, sessions: int, steps: int = 300, first: int = 0) -> Path:
    """Results are slices of Python's own library, with the sizes that real ones have."""
    source = "".join(path.read_text(errors="replace") for path in sorted(Path(os.__file__).parent.glob("*.py")))
    folder.mkdir()
    for session in range(first, first + sessions):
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


def measure(task: str, folder: Path, home: str, code: Path = ROOT) -> dict[str, float]:
    """In a new process. Start-up is over before the clock starts."""
    environment = {key: value for key, value in os.environ.items() if key not in ("DATABASE_URL", "REDIS_URL")}
    environment |= {"FOLDCTL_HOME": home, "HOME": home, "PYTHONPATH": str(code), "PYTHONSAFEPATH": "1"}
    return json.loads(subprocess.check_output([sys.executable, __file__, task, str(folder)], env=environment))


def importer(folder: Path) -> Callable[[], None]:
    """The command itself, in whichever version is on the path. A first, tiny import loads all that it needs."""
    from typer.main import get_command

    from foldctl import boot, cli

    command = get_command(cli.application())

    def work(logs: Path = folder) -> None:
        with redirect_stdout(io.TextIOWrapper(io.BytesIO())):
            assert not command.main(["import", "--json", str(logs)], standalone_mode=False)

    with tempfile.TemporaryDirectory() as scratch:
        work(generate(Path(scratch, "logs"), 1, steps=1, first=10**4))
    boot.open_store = lambda: None
    return work


def floor(folder: Path) -> Callable[[], None]:
    from sessions import vocab
    from sessions.agents.base.compression import unpacked
    from sessions.agents.log_files import opened, read_logs
    from sessions.services.transfer import imports

    texts = []
    files = imports.find([folder], imports.ImportReport())
    for file in files:
        with opened(file.path) as source:
            for log in read_logs(source, source.records()):
                entries = {entry for branch in log.branches for entry in branch.entries}
                texts += [block.text for entry in entries for block in entry.parsed.blocks]
    # tiktoken as it comes, with the published pattern.
    ranks = vocab.encoding()._mergeable_ranks
    stock = tiktoken.Encoding("stock", pat_str=vocab.PATTERN, mergeable_ranks=ranks, special_tokens={})

    def work() -> None:
        for file in files:
            with file.path.open("rb") as packed, unpacked(packed, file.size) as (stream, _):
                whole = stream.read()
            for piece in [whole] if whole.startswith(b"{\n") else whole.splitlines():
                with suppress(ValueError):
                    json.loads(piece)
        sum(len(stock.encode_ordinary(text)) for text in texts)

    return work


def run(task: str, folder: Path) -> None:
    from foldctl import boot

    boot.open_store()

    work = floor(folder) if task == "floor" else importer(folder)
    start = {name: clock() for name, clock in CLOCKS.items()}
    work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(json.dumps({name: clock() - start[name] for name, clock in CLOCKS.items()} | {"mb": peak}))


def one_round(folder: Path) -> dict[str, dict[str, float]]:
    from tests import released

    with tempfile.TemporaryDirectory() as old, tempfile.TemporaryDirectory() as new:
        return {
            "released": measure("import", folder, old, released.source()),
            "first": measure("import", folder, new),
            "again": measure("import", folder, new),
            "floor": measure("floor", folder, new),
        }


def compare(folder: Path, rounds: int) -> None:
    """The best of the rounds."""
    sizes = [path.stat().st_size for path in folder.rglob("*") if path.is_file()]
    results = [one_round(folder) for _ in range(rounds)]
    for clock in CLOCKS:
        best = {name: min(each[name][clock] for each in results) for name in results[0]}
        first, again = (f"{best[name]:.3f} s, {best[name] / best['released']:.3f} ×" for name in ("first", "again"))
        cells = f"{len(sizes)}, {sum(sizes) / 1e6:.0f} MB", clock, f"{best['released']:.2f} s", first, again
        print("|", " | ".join(cells), f"| {best['floor']:.2f} s | {results[0]['first']['mb']:.0f} MB |", flush=True)


def main() -> None:
    print("| Logs | Time | 0.1.0 | First import | Again, nothing new | Floor | Peak memory |")
    print("|---|---|---|---|---|---|---|")
    if sys.argv[1:]:
        compare(Path(sys.argv[1]).resolve(), ROUNDS)
        return
    for logs, rounds in ((USUAL, ROUNDS), (10 * USUAL, 1)):
        with tempfile.TemporaryDirectory() as scratch:
            compare(generate(Path(scratch, "logs"), logs, STEPS), rounds)


if __name__ == "__main__":
    run(sys.argv[1], Path(sys.argv[2])) if len(sys.argv) == 3 else main()
