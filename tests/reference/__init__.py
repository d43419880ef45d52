"""The pages of docs/reference/ that are made from the code. `make reference` writes them."""

from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).parents[2]
NAMES = ("commands", "settings", "environment", "api", "events")
NOTICE = "<!-- Made from the code by `make reference`. Do not edit it here. -->"


def path_of(name):
    return ROOT / "docs" / "reference" / f"{name}.md"


def text_of(name):
    return "\n\n".join([NOTICE, *import_module(f"{__name__}.{name}").blocks()]) + "\n"


def table(titles, rows):
    def line(cells):
        return "| " + " | ".join(" ".join(str(cell).split()).replace("|", r"\|") for cell in cells) + " |"

    return "\n".join(map(line, (titles, ["---"] * len(titles), *rows)))


def codes(names):
    return ", ".join(f"`{name}`" for name in names)
