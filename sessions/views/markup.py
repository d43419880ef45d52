"""Transcripts as HTML. They are untrusted, so none of their own HTML passes and nothing that they name is fetched."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache
from html import unescape
from typing import Any

import pygments
from django.utils.html import conditional_escape, escape, format_html
from django.utils.safestring import SafeString
from markdown_it import MarkdownIt
from markdown_it.token import Token
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name

from sessions.engine.history.quotes import CLOSE, OPEN, plain
from sessions.engine.search.passages import Excerpt
from sessions.engine.search.words import Text, folded
from sessions.models import Session
from sessions.views.shortcuts import address
from sessions.views.terminals import terminal

LANGUAGES = {
    "bash", "sh", "shell", "c", "cpp", "csharp", "css", "diff", "go", "html", "java", "javascript", "js", "json",
    "kotlin", "php", "python", "py", "ruby", "rust", "sql", "swift", "toml", "ts", "tsx", "typescript", "xml", "yaml",
}  # fmt: skip
LONGEST_COLOURED = 3_000  # some lexers take more than linear time
FORMATTER = HtmlFormatter(nowrap=True, classprefix="t-")
MARK = "<mark>"
TAG = re.compile(r"(<[^>]*>)")  # in our own HTML, whose text and attributes are escaped
# Each group is named for the page that it leads to. A page of a long index may start inside a quotation.
REFERENCE = re.compile(
    rf"{OPEN}[^{CLOSE}]*|\A[^{OPEN}{CLOSE}]*{CLOSE}"
    r"|(?P<item>§[UATIF]\d{1,9}R?§|\b[UATIF]\d{1,9}\b(?![./]\w))"
    r"|(?P<tier>\bf\d{1,9}-\d{1,9}b*\b)"
    r"|(?:\bseqs?=|(?<=\d)\.\.)(?P<message>\d{1,9})\b",
    re.ASCII,
)


def markdown(text: str) -> SafeString:
    return SafeString(_parser().render(text))


def highlight(html: str, query: str) -> SafeString:
    """With the matches marked, also those that run through several elements."""
    html = conditional_escape(html)
    if not query:
        return html
    pieces = TAG.split(html)  # texts, with a tag between each two
    texts = [unescape(piece) for piece in pieces[::2]]
    spans = deque(Text("".join(texts)).exact(folded(query)))
    offset = 0
    for n, text in enumerate(texts):
        pieces[2 * n] = "".join(_marked(text, offset, spans))
        offset += len(text)
    return SafeString("".join(pieces))


def _marked(text: str, offset: int, spans: deque[tuple[int, int]]) -> Iterator[str]:
    """Uses up the spans that end in this text."""
    done = 0
    while spans and spans[0][0] < offset + len(text):
        start = max(done, spans[0][0] - offset)
        end = spans[0][1] - offset
        yield escape(text[done:start])
        done = min(end, len(text))
        match = text[start:done]
        yield format_html("<mark>{}</mark>", match) if match.strip("\n") else match
        if end > len(text):
            break
        spans.popleft()
    yield escape(text[done:])


def marked(excerpt: Excerpt) -> SafeString:
    """A search's passage, with its matches marked and an ellipsis where it is cut."""
    pieces = (
        format_html("<mark>{}</mark>", text) if match else escape(plain(text)) for text, match in excerpt.pieces()
    )
    return SafeString("…" * (excerpt.start > 0) + "".join(pieces).strip() + "…" * (excerpt.end < len(excerpt.whole)))


def output(text: str, query: str = "") -> SafeString:
    """As a terminal showed it, unless that would hide the match: a progress bar may have written over it."""
    shown = highlight(terminal(text), query)
    if query and MARK not in shown and MARK in (exact := highlight(text, query)):
        return exact
    return shown


def linked(text: str, session: Session, branch: int | None = None) -> SafeString:
    """An index, with a link for each id, tier and seq. Quotations are left alone: anyone may have written them."""
    pieces = []
    done = 0
    for found in REFERENCE.finditer(text):
        if kind := found.lastgroup:
            target = found[kind].strip("§")
            url = address(kind, session.pk, target, branch=branch)
            pieces += [escape(text[done : found.start(kind)]), format_html('<a href="{}">{}</a>', url, found[kind])]
            done = found.end(kind)
    return SafeString("".join([*pieces, escape(text[done:])]))


@cache
def _parser() -> MarkdownIt:
    options = {"html": False, "breaks": True, "highlight": _coloured}
    parser = MarkdownIt("commonmark", options).enable(["table", "strikethrough"]).disable("image")
    parser.validateLink = lambda url: url.lower().startswith(("http://", "https://"))  # type: ignore[method-assign]
    fixed = {"heading_open": '<p class="heading">', "heading_close": "</p>", "th_open": "<th>", "td_open": "<td>"}
    for rule, html in fixed.items():  # its headings are not the page's, and a cell's alignment would be a style
        parser.add_render_rule(rule, lambda *_, html=html: html)
    for rule in ("strong_open", "strong_close"):
        parser.add_render_rule(rule, _strong)
    parser.add_render_rule("link_open", _link)
    return parser


def _strong(renderer: Any, tokens: Sequence[Token], at: int, *rest: Any) -> str:
    """Models write bold with asterisks, and mean `__init__.py` as it stands."""
    return "__" if tokens[at].markup == "__" else str(renderer.renderToken(tokens, at, *rest))


def _link(renderer: Any, tokens: Sequence[Token], at: int, *_: Any) -> str:
    url = escape(tokens[at].attrs["href"])
    return f'<a href="{url}" title="{url}" rel="noreferrer nofollow" target="_blank">'


def _coloured(code: str, language: str, attributes: str) -> str:
    if language not in LANGUAGES or len(code) > LONGEST_COLOURED:
        return ""
    return pygments.highlight(code, _lexer(language), FORMATTER)


@cache
def _lexer(language: str) -> Lexer:
    return get_lexer_by_name(language)
