"""The manual names only commands, options, make targets and pages that exist."""

import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

from foldctl import cli

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def commands(text, program):
    blocks = "\n".join(re.findall(r"(?ms)^```sh\n(.*?)^```", text))
    spans = re.findall(rf"`({program} [^`]+)`", text)
    return spans + re.findall(rf"(?:^|\$\(|web )({program} [^#|<>)\n]+)", blocks, re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_commands_and_links_exist(page):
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
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"(?m)^#+ (.+)", target.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], anchor
