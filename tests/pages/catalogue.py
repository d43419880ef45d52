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
    "Throttled",
    "Refused",
    "NotFound",
    "NotAllowed",
    "Stale",
    "TryAgain",
    "SummaryFailed",
    "Unreadable",
    "NotALog",
}
# And those of these constants and calls, in modules that know nothing of translation.
OTHERS = {
    "sessions/services/live/guides.py": {"ASSUMES", "HOOK_ASSUMES"},
    "sessions/logs/policies.py": {"problems.append", "ignored.append"},
    "sessions/logs/source.py": {"self.report"},
}
PLACEHOLDER = re.compile(r"%\(\w+\)[sd]|\{\d\}")


def strings():
    """Every text that a page can show: a string, or a singular and a plural."""
    found = []
    for path in sorted((ROOT / "templates").rglob("*.html")):
        found += _marked(re.sub(r"(?m)^\s+", "", templatize(path.read_text())))
    for path in sorted((ROOT / "sessions").rglob("*.py")):
        source = path.read_text()
        found += _marked(source) if "gettext" in source else []
        found += _unmarked(source, OTHERS.get(path.relative_to(ROOT).as_posix(), set()))
    return list(dict.fromkeys(found))


def _marked(source):
    return [text for _, text, _, _ in extract("python", io.BytesIO(source.encode()), KEYWORDS)]


def _unmarked(source, others):
    names = ERRORS | others
    if not others and not any(f"{name}(" in source for name in names):
        return
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(tuple(names)) and node.args:
            yield from (text for argument in node.args for text in _pattern(argument))
        elif isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "") in others:
            for value in getattr(node.value, "values", [node.value]):
                yield from _pattern(value)


def _pattern(node):
    """A sentence, with {0}, {1} and so on for the values in it."""
    blanks = iter(range(10))
    pieces = node.values if isinstance(node, ast.JoinedStr) else [node]
    text = "".join(str(p.value) if isinstance(p, ast.Constant) else f"{{{next(blanks)}}}" for p in pieces)
    if re.search(r"[a-z]{2,} [a-zA-Z{]", text):
        yield text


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
