"""What the demo's agent does in a turn: it looks around, reads, edits, runs tests and reports."""

import base64
import random
from collections.abc import Iterator

from msgspec import Struct, field

from sessions.agents.base import blocks
from sessions.protocols.jsonbytes import Json
from sessions.services.demo.projects import Project, chart_png, document, source_file


class Scene(Struct):
    """One reply and, if it calls a tool, that tool's result."""

    says: str = ""
    tool: str = ""
    arguments: Json = field(default_factory=dict)
    result: list[Json] = field(default_factory=list)
    failed: bool = False
    thinks: str = ""


class Workbench:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.chance = random.Random(project.name)
        self.files = {
            f"app/{noun}s/{part}.py": source_file(project, noun, self.chance)
            for noun in project.nouns
            for part in ("service", "models", "handlers")
        }
        self.documents = {path: document(project, path, self.chance) for path in project.references}
        if project.favourite:
            self.documents[project.favourite] = source_file(project, "analyzer", self.chance)

    def turn(self, number: int) -> Iterator[Scene]:
        chance = self.chance
        field_name = self.chance.choice(self.project.fields)
        paths = chance.sample(list(self.files), max(2, self.project.steps // 4))
        if number == 0:
            yield from map(self._read, self.project.references)
        if "github" in self.project.servers and number % 3 == 0:
            yield self._pull_requests(number)
        yield self._grep(f"normalise_{field_name}")
        for place, path in enumerate(paths):
            if self.project.favourite and place % 2 == 0:
                yield self._read(self.project.favourite)
            yield self._read(path)
            yield self._edit(path, field_name)
            yield self._test(path, failing := chance.random() < 0.4)
            if failing:
                yield self._edit(path, field_name, "The failure is real: that caller passes the raw value too.")
        yield self._suite(number)
        if number == 2:
            picture = blocks.attachment("image/png", base64.b64encode(chart_png(chance)).decode())
            yield Scene("Let me look at the timings.", "read", {"path": "reports/latency.png"}, [picture])
        changed = "\n".join(f"- `{path}`: checks `{field_name}` before using it" for path in paths)
        yield Scene(
            f"Done. The cause was that **`{field_name}` was used before it had been normalised**.\n\n{changed}\n\n"
            f"To check it yourself:\n\n```sh\npytest -q -k {field_name}\n```"
        )

    def go_back(self) -> Iterator[Scene]:
        """What an agent does that misses what a fold took."""
        if not self.project.references:
            return
        path = self.chance.choice(self.project.references)
        arguments = {
            "path": path,
            "old_string": "- Check each field before use.",
            "new_string": "- Normalise it first.",
        }
        refusal = blocks.text(f"String to replace not found in {path}.")
        yield Scene("I'll note this among the rules.", "edit", arguments, [refusal], failed=True)
        yield from map(self._read, self.project.references)

    def _pull_requests(self, turn: int) -> Scene:
        found = "\n".join(f"#{410 + turn + n} Rework {noun}s (open)" for n, noun in enumerate(self.project.nouns))
        says = "First, whether anyone is working on this already."
        return Scene(says, "mcp__github__list_pull_requests", {"status": "open"}, [blocks.text(found)])

    def _suite(self, turn: int) -> Scene:
        names = [line[4:].split("(")[0] for lines in self.files.values() for line in lines if line.startswith("def ")]
        lines = [f"test_{name} PASSED [{n * 100 // len(names):>3}%]" for n, name in enumerate(names[: 330 + turn])]
        output = "\n".join([*lines, f"{len(lines)} passed in {self.chance.uniform(20, 40):.2f}s"])
        return Scene("Now the whole suite.", "bash", {"command": "make test"}, [blocks.text(output)])

    def _grep(self, name: str) -> Scene:
        found = [
            f"{p}:{n}:{line}" for p, lines in self.files.items() for n, line in enumerate(lines, 1) if name in line
        ]
        says = f"I'll start with the callers of `{name}`."
        thinks = " ".join(
            f"The {noun}s may call `{name}` late or not at all, so I should see each caller before I change one."
            for noun in self.project.nouns
        )
        result = blocks.text("\n".join(found) or "No matches.")
        return Scene(says, "bash", {"command": f"rg -n {name} app"}, [result], thinks=thinks)

    def _read(self, path: str) -> Scene:
        lines = self.documents.get(path) or self.files[path]
        text = "\n".join(f"{n:>5}\t{line}" for n, line in enumerate(lines, 1))
        return Scene("", "read", {"path": path}, [blocks.text(text)])

    def _edit(self, path: str, field_name: str, says: str = "") -> Scene:
        lines = self.files[path]
        at = self.chance.choice([n for n, line in enumerate(lines) if line.startswith("def ")])
        old = lines[at]
        name = lines[at].split("(")[1].split(":")[0]
        lines.insert(at + 1, f"    {name} = with_checked_{field_name}({name})")
        arguments = {"path": path, "old_string": old, "new_string": f"{old}\n{lines[at + 1]}"}
        says = says or f"`{old[4:].split('(')[0]}` trusts `{field_name}` as it arrives. I'll check it there."
        return Scene(says, "edit", arguments, [blocks.text(f"Edited {path}.")])

    def _test(self, path: str, failing: bool) -> Scene:
        tests = (
            path.replace("app/", "tests/")
            .replace("s/s", "s/test_s")
            .replace("s/m", "s/test_m")
            .replace("s/h", "s/test_h")
        )
        names = [line[4:].split("(")[0] for line in self.files[path] if line.startswith("def ")]
        lines = [f"{tests}::test_{name}[{case}] PASSED" for name in names for case in ("empty", "typical", "boundary")]
        if failing:
            lines += f"{tests}::test_{names[0]}[legacy] FAILED", "E   AssertionError: assert 120000 == 1200"
        lines.append(f"{'1 failed, ' * failing}{len(names) * 3} passed in {self.chance.uniform(0.4, 6):.2f}s")
        return Scene("", "bash", {"command": f"pytest -v {tests}"}, [blocks.text("\n".join(lines))], failing)
