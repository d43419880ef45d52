"""The words of each finding, for the page, the command and the API alike. Code stands between backticks."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from sessions.agents.clients import TITLES
from sessions.engine.insights.causes import Account, server_of
from sessions.engine.insights.prompts import SHOWN_CHARS
from sessions.engine.insights.sheets import ClientChange, Occurrence

MOST_NAMES = 3
HOUR_SETTINGS = {"claude": "ENABLE_PROMPT_CACHING_1H=1", "pi": "PI_CACHE_RETENTION=long"}
LIMITED = re.compile(r"\b(?:head|tail|sed|wc|quiet|silent|max-count|stat)\b| -[qm]\b| -[mn]? ?\d")


class Words(NamedTuple):
    title: str
    facts: str
    advice: str


class HourCache(NamedTuple):
    """What a cache that lives for an hour would have done, where the provider sells one."""

    agent: str
    gain: float  # the rebuilds that it would have spared, less its dearer writes


def unused_server(server: str, requests: int, tokens: int, used_elsewhere: bool) -> Words:
    figures = {"tokens": _about(tokens / requests), "count": f"{requests:,}"}
    if used_elsewhere:
        remedy = _("Only other projects called it. Move it from the agent's own settings to those projects'.")
    else:
        remedy = _("Remove it from the agent's MCP servers, or switch it on only when you need it.")
    return Words(
        _("The MCP server `%(name)s` is sent and never called") % {"name": _plain(server)},
        _("Its definitions, about %(tokens)s tokens, went with each of %(count)s requests.") % figures,
        remedy,
    )


def long_output(command: str, runs: int, tokens: int, examples: Sequence[str]) -> Words:
    """There is no advice if one of the examples already limits its output, or is cut too short to tell."""
    remedy = _("Have it print less, and say so in AGENTS.md or CLAUDE.md.")
    if server_of(command):
        remedy = _("Ask the tool for fewer results or fields, or leave that work to a sub-agent.")
    elif any(LIMITED.search(example) or len(example) > SHOWN_CHARS for example in examples):
        remedy = ""
    facts = ngettext(
        "%(count)s run printed about %(tokens)s tokens, and later requests carried them again.",
        "%(count)s runs printed about %(tokens)s tokens, and later requests carried them again.",
        runs,
    )
    title = _("The output of `%(name)s` fills the prompt") % {"name": _plain(command)}
    return Words(title, _fill(facts, runs, tokens), remedy)


def rereads(reads: int, tokens: int) -> Words:
    """There is no advice: an agent that is told not to read files again would not fetch those that were folded."""
    facts = _("%(count)s reads returned only text that the prompt still held, about %(tokens)s tokens in all.")
    return Words(_("Unchanged files are read again and again"), _fill(facts, reads, tokens), "")


def pauses(count: int, tokens: int, hours: Sequence[HourCache]) -> Words:
    facts = ngettext(
        "After %(count)s pause of under an hour, about %(tokens)s tokens were paid for in full again.",
        "After %(count)s pauses of under an hour, about %(tokens)s tokens were paid for in full again.",
        count,
    )
    return Words(_("Short pauses just outlast the cache"), _fill(facts, count, tokens), _against_pauses(hours))


def _against_pauses(hours: Sequence[HourCache]) -> str:
    """A line for each agent."""
    lines = [_hour_verdict(hour) for hour in sorted(hours, key=lambda hour: -hour.gain)]
    if not hours or any(hour.gain <= 0 for hour in hours):
        lines.append(_("Compact before you step away, and run slow commands in the background."))
    return "\n".join(lines)


def _hour_verdict(hour: HourCache) -> str:
    if hour.gain <= 0:
        verdict = _("%(agent)s: a one-hour cache would have cost %(dollars)s more than it saved.")
    elif hour.agent in HOUR_SETTINGS:
        verdict = _("%(agent)s: set `%(setting)s`. A one-hour cache would have saved %(dollars)s, net.")
    else:
        verdict = _("%(agent)s: a one-hour cache would have saved %(dollars)s, net.")
    agent = agent_title(hour.agent)
    return verdict % {"agent": agent, "dollars": f"${abs(hour.gain):,.2f}", "setting": HOUR_SETTINGS.get(hour.agent)}


def agent_title(agent: str) -> str:
    return TITLES.get(agent, agent) or _("Unknown agent")


def unexplained(count: int, tokens: int) -> Words:
    remedy = _(
        "A log cannot tell whether the agent changed its prompt or the provider dropped it. Start the agent with"
        " `foldctl run`, and this page will say which, and what changed."
    )
    return Words(_("The cache misses without a pause to explain it"), _misses(count, tokens), remedy)


def breaks(count: int, tokens: int) -> Words:
    facts = ngettext(
        "After %(count)s break of over an hour, about %(tokens)s tokens were paid for in full again.",
        "After %(count)s breaks of over an hour, about %(tokens)s tokens were paid for in full again.",
        count,
    )
    remedy = _("Compact before a long break, while the cache is still warm, or start the next task in a new session.")
    return Words(_("Large prompts are resumed on a cold cache"), _fill(facts, count, tokens), remedy)


def client_change(what: str, count: int, tokens: int) -> Words:
    title, remedy = {
        "model": (
            _("Switching models throws the cache away"),
            _("Each model has its own cache. Switch between tasks, or give the other model's work to a sub-agent."),
        ),
        "tools": (
            _("The tool list changes in mid-session"),
            _("Connect MCP servers before you start, and keep the tools and their order the same."),
        ),
        "system": (
            _("The system prompt changes in mid-session"),
            _("Keep what changes, such as the time or a mode, out of the system prompt. Send it in a message."),
        ),
        "history": (
            _("The agent rewrites messages that the cache holds"),
            _("Check its pruning settings and plugins. After an edit or a rewind, what follows is paid in full."),
        ),
    }[what]
    return Words(title, _misses(count, tokens), remedy)


def _misses(count: int, tokens: int) -> str:
    facts = ngettext(
        "The cache missed once, and about %(tokens)s tokens were paid for in full again.",
        "The cache missed %(count)s times, and about %(tokens)s tokens were paid for in full again.",
        count,
    )
    return _fill(facts, count, tokens)


def note(account: Account, step: Occurrence, project: str) -> str:
    """What happened at one step."""
    if step.change:
        return _changed(step.change)
    if account.cause == "rebuilds":
        return _after(step.pause)
    if account.cause == "rereads":
        return _code(account.name.removeprefix(f"{project}/" if project else ""))
    if account.cause == "mcp":
        return _("A request that carried them")
    return _code(step.command or account.name)


def _after(seconds: float) -> str:
    if seconds < 90:
        return _("After %(n)s s") % {"n": round(seconds)}
    if seconds < 5400:
        return _("After %(n)s min") % {"n": f"{seconds / 60:.1f}".removesuffix(".0")}
    return _("After %(n)s h") % {"n": round(seconds / 3600)}


def _changed(change: ClientChange) -> str:
    names = {"added": _listed(change.added), "removed": _listed(change.removed), "altered": _listed(change.altered)}
    if change.what == "history":
        return _("Changed or dropped this message")
    if change.what != "tools" and change.added and change.removed:
        return _("%(removed)s became %(added)s") % names
    sentences = {
        "added": _("Added %(added)s"),
        "removed": _("Removed %(removed)s"),
        "altered": _("Changed %(altered)s"),
    }
    said = [sentence % names for name, sentence in sentences.items() if names[name]]
    if not said:
        return _("Changed the tools' order") if change.what == "tools" else _("Added or removed an empty line")
    return " · ".join(said)


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(map(_code, names[:MOST_NAMES]))
    if len(names) > MOST_NAMES:
        return _("%(names)s and %(count)s more") % {"names": shown, "count": len(names) - MOST_NAMES}
    return shown


def _code(text: str) -> str:
    return f"`{_plain(text)}`"


def _plain(text: str) -> str:
    return " ".join(text.replace("`", "'").split())


def _fill(sentence: str, count: int, tokens: int) -> str:
    return sentence % {"count": f"{count:,}", "tokens": _about(tokens)}


def _about(tokens: float) -> str:
    return f"{float(f'{tokens:.3g}'):,.0f}"
