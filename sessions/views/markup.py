"""Transcripts as HTML. They are untrusted, so none of their own HTML passes and nothing that they name is fetched."""

import difflib
from collections.abc import Sequence
from functools import cache
from typing import Any

from django.utils.html import escape
from django.utils.safestring import SafeString
from markdown_it import MarkdownIt
from markdown_it.token import Token
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name

from sessions.engine.history.messages import clean
from sessions.engine.index.actions import Edit

LANGUAGES = {
    "bash", "sh", "shell", "c", "cpp", "csharp", "css", "diff", "go", "html", "java", "javascript", "js", "json",
    "kotlin", "php", "python", "py", "ruby", "rust", "sql", "swift", "toml", "ts", "tsx", "typescript", "xml", "yaml",
}  # fmt: skip
LONGEST_COLOURED = 3_000  # some lexers take more than linear time
FORMATTER = HtmlFormatter(nowrap=True, classprefix="t-")


def markdown(text: str) -> SafeString:
    return SafeString(_parser().render(text))


def diff(edits: Sequence[Edit], chars: int) -> list[tuple[str, str]]:
    """Lines with their class, until they hold about `chars` characters."""
    lines: list[tuple[str, str]] = []
    for edit in edits:
        old, new = (clean(text[:chars]).splitlines() for text in (edit.old, edit.new))
        lines.append(("path", clean(edit.path[:200])))
        for change, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
            lines += [("same" if change == "equal" else "gone", line) for line in old[start:end]]
            lines += [("new", line) for line in new[new_start:new_end] if change != "equal"]
        if (chars := chars - len(edit.path) - len(edit.old) - len(edit.new)) <= 0:
            break
    return lines


@cache
def _parser() -> MarkdownIt:
    options = {"html": False, "breaks": True, "highlight": _coloured}
    parser = MarkdownIt("commonmark", options).enable(["table", "strikethrough"]).disable("image")
    parser.validateLink = lambda url: url.lower().startswith(("http://", "https://"))  # type: ignore[method-assign]
    fixed = {"heading_open": '<p class="heading">', "heading_close": "</p>", "th_open": "<th>", "td_open": "<td>"}
    for rule, html in fixed.items():  # its headings are not the page's, and a cell's alignment would be a style
        parser.add_render_rule(rule, lambda *_, html=html: html)
    parser.add_render_rule("link_open", _link)
    return parser


def _link(renderer: Any, tokens: Sequence[Token], at: int, *_: Any) -> str:
    url = escape(tokens[at].attrs["href"])
    return f'<a href="{url}" title="{url}" rel="noreferrer nofollow" target="_blank">'


def _coloured(code: str, language: str, attributes: str) -> str:
    if language not in LANGUAGES or len(code) > LONGEST_COLOURED:
        return ""
    return highlight(code, _lexer(language), FORMATTER)


@cache
def _lexer(language: str) -> Lexer:
    return get_lexer_by_name(language)
