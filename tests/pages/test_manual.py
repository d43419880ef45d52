"""The manual names only commands, options, make targets and pages that exist."""

import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

from foldctl import cli

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
GUIDE_WORDS = 12_000


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def commands(text, program):
    blocks = "\n".join(re.findall(r"(?ms)^```sh\n(.*?)^```", text))
    spans = re.findall(rf"`({program} [^`]+)`", text)
    return spans + re.findall(rf"(?:^|\$\(|web )({program} [^#|<>)\n]+)", blocks, re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_its_commands_exist(page):
    text = page.read_text()
    for line in commands(text, "foldctl"):
        command = get_command(cli.application())
        words = shlex.split(re.sub(r"[][|\\]", " ", line))[1:]
        while words and hasattr(command, "commands") and not words[0].startswith("--"):
            assert words[0] in command.commands, line
            command = command.resolve_command(command.context_class(command), [words.pop(0)])[1]
        options = {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
        assert command.name == "run" or {word for word in words if word.startswith("--")} <= options, line
    for line in commands(text, "make"):
        assert f"\n{line.split()[1]}:" in (ROOT / "Makefile").read_text(), line
    for module in re.findall(r"python -m ([\w.]+\.\w+)", text):
        assert (ROOT / module.replace(".", "/")).with_suffix(".py").exists(), module


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_its_links_lead_to_pages_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"(?m)^#+ (.+)", target.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], anchor


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    assert [name_of(page) for page in others if f"]({name_of(page)}" not in readme.read_text()] == []


def test_the_code_names_only_pages_that_exist():
    files = [ROOT / name for name in ("compose.yaml", "Dockerfile", "Makefile", "pyproject.toml")]
    for folder, pattern in (("foldctl", "*.py"), ("sessions", "*.py"), ("benchmarks", "*.py"), ("templates", "*.html")):
        files += (ROOT / folder).rglob(pattern)
    named = {name for file in files for name in re.findall(r"\bdocs/[\w/-]+\.(?:md|svg|png)", file.read_text())}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_guide_stays_short():
    assert sum(len(page.read_text().split()) for page in (ROOT / "docs" / "guide").glob("*.md")) <= GUIDE_WORDS
