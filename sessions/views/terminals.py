"""A command's output as a terminal showed it. Colours become the page's own, which can be read in light and dark."""

import colorsys
import re
from functools import lru_cache

from django.utils.html import escape, format_html
from django.utils.safestring import SafeString
from rich.ansi import AnsiDecoder
from rich.color import Color
from rich.style import Style
from rich.text import Text

from sessions.engine.history.quotes import ESCAPE, plain

UNFINISHED = re.compile(r"\x1b(?:\[[\d;]*)?\Z")  # where a long text was cut
HUES = ("red", "yellow", "green", "cyan", "blue", "magenta")  # evenly around the colour wheel
LEAST_SATURATION = 0.2
GREYS = (0.3, 0.7)  # in brightness; black and white stand for a terminal's plain text


def terminal(text: str) -> SafeString:
    text = UNFINISHED.sub("", text) if "\x1b" in text else text
    if "\x1b[" not in text:
        return escape(plain(text))
    styles_only = ESCAPE.sub(lambda code: code[0] if code[0].endswith("m") else "", text)
    decoder = AnsiDecoder()  # a style lasts from line to line
    return SafeString("\n".join(_html(decoder.decode_line(line.rstrip("\r"))) for line in styles_only.split("\n")))


def _html(line: Text) -> str:
    text = line.plain
    pieces = []
    end = 0
    for span in line.spans:  # the decoder's never overlap
        if classes := _classes(span.style):
            styled = format_html('<span class="{}">{}</span>', classes, text[span.start : span.end])
            pieces += [escape(text[end : span.start]), styled]
            end = span.end
    return "".join([*pieces, escape(text[end:])])


@lru_cache(maxsize=256)
def _classes(style: Style) -> str:
    names = [name for name in ("bold", "dim", "italic", "underline", "strike") if getattr(style, name)]
    if colour := style.bgcolor and _hue(style.bgcolor):
        names += [colour, "filled"]
    elif colour := style.color and _hue(style.color):
        names.append(colour)
    return " ".join(f"ansi-{name}" for name in names)


def _hue(colour: Color) -> str:
    hue, saturation, brightness = colorsys.rgb_to_hsv(*colour.get_truecolor().normalized)
    if saturation >= LEAST_SATURATION:
        return HUES[round(hue * len(HUES)) % len(HUES)]
    return "dim" if GREYS[0] < brightness < GREYS[1] else ""
