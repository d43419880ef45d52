"""The Chinese catalogue, kept with Babel so that nobody needs gettext.

`python -m tests.pages.catalogue` adds new strings to the .po file, drops unused ones, and compiles it.
"""

import ast
import io
import re
import sys
from pathlib import Path

from babel.messages import Catalog, mofile, pofile
from babel.messages.extract import DEFAULT_KEYWORDS, extract
from django.conf import settings
from django.utils.translation import templatize

ROOT = Path(__file__).parents[2]
PO = ROOT / "sessions/locale/zh_Hans/LC_MESSAGES/django.po"
MO = PO.with_suffix(".mo")
KEYWORDS = DEFAULT_KEYWORDS | {"gettext_lazy": None, "gettext_noop": None, "ngettext_lazy": (1, 2)}
# Pages show the texts of these errors, which are written in English where they are raised.
ERRORS = {
    "BadPolicy",
    "complain",
    "Throttled",
    "Refused",
    "NotFound",
    "NotAllowed",
    "Stale",
    "InvalidField",
    "TryAgain",
    "Failed",
    "SummaryFailed",
    "CallFailed",
    "NoAnswer",
    "Unreadable",
    "NotALog",
    "Translatable",
}
# A log's damaged lines are stored with a plain sentence, given to this call.
REPORT = "self.report"
# Only the command line launches agents, so no page shows these modules' errors.
LAUNCHERS = {"agent", "launch", "clouds", "device_policy"}
PLACEHOLDER = re.compile(r"%\(\w+\)[sd]|\{\w+[^{}]*\}")


def strings():
    """Every text that a page can show: a string, or a singular and a plural."""
    found = []
    for path in sorted((ROOT / "templates").rglob("*.html")):
        found += _marked(re.sub(r"(?m)^\s+", "", templatize(path.read_text())))
    for path in sorted((ROOT / "sessions").rglob("*.py")):
        source = path.read_text()
        found += _marked(source) if "gettext" in source else []
    found += [node.value for _, node in error_messages() if isinstance(node, ast.Constant) and " " in str(node.value)]
    return list(dict.fromkeys(found))


def _marked(source):
    return [text for _, text, _, _ in extract("python", io.BytesIO(source.encode()), KEYWORDS)]


def error_messages():
    """Each positional argument of an error that a page can show, with its file."""
    for package in ("agents", "services", "views"):
        for path in sorted((ROOT / "sessions" / package).rglob("*.py")):
            source = path.read_text()
            if path.stem in LAUNCHERS or not any(f"{name}(" in source for name in ERRORS):
                continue
            for node in ast.walk(ast.parse(source)):
                if not isinstance(node, ast.Call):
                    continue
                called = ast.unparse(node.func)
                if called.rpartition(".")[2] in ERRORS:
                    yield from ((path, argument) for argument in node.args)
                elif called == REPORT:
                    yield from ((path, argument) for argument in node.args if isinstance(argument, ast.Constant))


def stored():
    with PO.open("rb") as file:
        return pofile.read_po(file)


def compiled(catalogue):
    mofile.write_mo(out := io.BytesIO(), catalogue)
    return out.getvalue()


def untranslated(catalogue):
    """The strings without Chinese, or whose Chinese has lost or invented a placeholder."""
    missing = []
    for text in strings():
        english = text if isinstance(text, str) else text[1]
        chinese = entry.string if (entry := catalogue.get(text)) else ""
        chinese = chinese if isinstance(chinese, str) else chinese[0]
        if not chinese or set(PLACEHOLDER.findall(chinese)) != set(PLACEHOLDER.findall(english)):
            missing.append(text)
    return missing


def update():
    old = stored()
    new = Catalog("zh_Hans", project="foldctl", fuzzy=False)
    new.mime_headers = old.mime_headers
    new.header_comment = old.header_comment
    for text in sorted(strings(), key=lambda text: text if isinstance(text, str) else text[0]):
        known = old.get(text)
        chinese = "" if known is None else known.string if isinstance(known.string, str) else known.string[0]
        new.add(text, chinese if isinstance(text, str) else (chinese,))
    with PO.open("wb") as file:
        pofile.write_po(file, new, width=0, no_location=True)
    MO.write_bytes(compiled(stored()))
    return untranslated(new)


if __name__ == "__main__":
    settings.configure()
    if missing := update():
        sys.exit("\n".join([f"These need Chinese in {PO.relative_to(ROOT)}:", *map(repr, missing)]))
