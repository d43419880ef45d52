"""Marks, colours and links are added to a text without changing it."""

import re

from sessions.models import Session
from sessions.views import markup


def test_a_match_is_marked_across_elements_and_never_inside_a_tag_or_an_entity():
    shown = markup.markdown("A **bold** & `code`\nmove")
    assert re.findall("(?s)<mark>(.*?)</mark>", markup.highlight(shown, "OLD & code\nmo")) == [
        "old", " &amp; ", "code", "\nmo",
    ]  # fmt: skip
    assert markup.highlight(shown, "strong") == markup.highlight(shown, "amp") == shown
    assert markup.highlight("<ß>ß", "ss>") == "&lt;<mark>ß&gt;</mark>ß"


def test_output_has_a_terminals_colours_and_last_words():
    text = "\x1b]0;title\x07\x1b[1;31m<no>\r\nstill\x1b[0m \x1b[38;2;8;145;178mcyan\x1b[39m\n10%\r100%\x1b[3"
    red = '<span class="ansi-bold ansi-red">{}</span>'
    cyan = '<span class="ansi-cyan">cyan</span>'
    assert markup.output(text) == f"{red.format('&lt;no&gt;')}\n{red.format('still')} {cyan}\n100%"


def test_a_match_that_was_written_over_is_still_shown():
    assert markup.output("10%\r99%", "10%") == "<mark>10%</mark>\r99%"


def test_an_agents_dunder_names_survive_markdown():
    assert markup.markdown("**See** pkg/__init__.py") == "<p><strong>See</strong> pkg/__init__.py</p>\n"


def test_an_index_links_its_own_ids_and_tiers_and_none_that_it_quotes():
    text = "T1⟧ [fold-index] seqs=4..9 tier=f4-9\n§U2§ ⟦T3 <b> f1-2⟧ … calls T5-T6; changed T7.py §T8R§ ⟦T9"
    shown = markup.linked(text, Session(pk=1))
    assert re.findall(r'href="/sessions/1/(.*?)/"', shown) == [
        "archive/4", "archive/9", "tiers/f4-9", "items/U2", "items/T5", "items/T6", "items/T8R",
    ]  # fmt: skip
    assert re.sub("</?a.*?>", "", shown) == text.replace("<b>", "&lt;b&gt;")
