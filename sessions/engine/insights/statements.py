"""A session's charges over some period, added up, with those that a person could do something about."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Literal

from more_itertools import map_reduce, partition
from msgspec import Struct

from sessions.engine.insights.causes import Account, server_of
from sessions.engine.insights.sheets import Sheet, SheetLine, Source, Totals

Kind = Literal["unused_server", "long_output", "rereads", "pauses", "breaks", "client_change", "unexplained"]
Topic = tuple[Kind, str]  # with the server, the command or tool, or what the client changed
Amount = tuple[tuple[str, str, str], float, int]  # an account, its dollars and its tokens

MOST_NAMED = 20  # commands, and as many files
DOMINANT_SHARE = 0.04  # of the session's cost
LEAST_OUTPUT = 10_000  # tokens, over all runs
LEAST_RUN = 500  # tokens, on average
REREAD_SHARE = 0.01
LEAST_REREADS = 2
LEAST_MISSES = 3  # a provider drops a cache now and then
LARGE_PROMPT = 50_000  # tokens; rebuilding a smaller one after a break is not worth avoiding
# Their output is a file's text, which the agent asked to see.
PRINTERS = {"cat", "sed", "nl", "head", "tail", "bat", "type", "Get-Content"}


class Lead(Struct, array_like=True, gc=False):
    """One session's part in what may become a finding."""

    topic: Topic
    dollars: float = 0
    count: int = 0  # requests, runs, reads or misses
    size: float = 0  # their tokens
    billed: float = 0  # those, over all the requests that carried them


class Statement(Struct, array_like=True, gc=False):
    totals: Totals
    models: dict[str, Totals]
    sources: set[Source]
    quarters: list[tuple[int, float, int, int]]  # start, dollars, tokens and calls, in order
    parts: list[Amount]
    leads: list[Lead]
    called: list[str]  # MCP servers
    hour_cost: float


def statement(sheets: Sequence[Sheet]) -> Statement:
    totals = Totals()
    models = defaultdict[str, Totals](Totals)
    for sheet in sheets:
        totals.add(sheet.totals)
        models[sheet.model].add(sheet.totals)
    lines = merged(line for sheet in sheets for line in sheet.lines)
    called = _called_servers(lines)
    return Statement(
        totals=totals,
        models=dict(models),
        sources={sheet.source for sheet in sheets},
        quarters=[(each.start, *each.totals.spent) for each in sheets],
        parts=abridged(summed((_shown(line.account), line.dollars, round(line.tokens)) for line in lines)),
        leads=[lead for lead in _leads(lines) if lead.dollars > 0 and _stands_out(lead, totals.dollars, called)],
        called=sorted(called),
        hour_cost=sum(sheet.hour_cost for sheet in sheets),
    )


def summed(amounts: Iterable[Amount]) -> list[Amount]:
    dollars = defaultdict[tuple[str, str, str], float](float)
    tokens = defaultdict[tuple[str, str, str], int](int)
    for account, cost, size in amounts:
        dollars[account] += cost
        tokens[account] += size
    return [(account, cost, tokens[account]) for account, cost in dollars.items() if tokens[account] or cost > 1e-9]


def abridged(amounts: list[Amount]) -> list[Amount]:
    """There is no end to commands and files, so all but the dearest lose their names."""
    rest, named = partition(lambda amount: _nameless(amount[0]) != amount[0], amounts)
    kept = list(rest)
    for alike in map_reduce(named, lambda amount: amount[0][0]).values():
        alike.sort(key=itemgetter(1, 2), reverse=True)
        kept += alike[:MOST_NAMED]
        kept += [(_nameless(account), dollars, tokens) for account, dollars, tokens in alike[MOST_NAMED:]]
    return summed(kept)


def _nameless(account: tuple[str, str, str]) -> tuple[str, str, str]:
    cause, name, _ = account
    return cause, "" if cause == "rereads" else name, ""


def _shown(account: Account) -> Account:
    """Only the CSV divides a server into its tools, or the client's changes into their kinds."""
    return account if account.cause == "results" else account._replace(detail="")


def merged(lines: Iterable[SheetLine]) -> list[SheetLine]:
    """One line for each account, without its steps."""
    sums: dict[Account, SheetLine] = {}
    for line in lines:
        total = sums.get(line.account) or sums.setdefault(line.account, SheetLine(line.account))
        total.dollars += line.dollars
        total.tokens += line.tokens
        total.count += line.count
        total.size += line.size
    return list(sums.values())


def topic_of(account: Account) -> Topic | None:
    match account:
        case ("mcp", server, _):
            return "unused_server", server
        case ("results", _, command) if command and not PRINTERS.issuperset(command.split("; ")):
            return "long_output", command
        case ("results", tool, "") if server_of(tool):
            return "long_output", tool
        case ("rereads", _, _):
            return "rereads", ""
        case ("rebuilds", "pause", _):
            return "pauses", ""
        case ("rebuilds", "break", _):
            return "breaks", ""
        case ("rebuilds", "client", what):
            return "client_change", what
        case ("rebuilds", "unknown", _):
            return "unexplained", ""
    return None


def _leads(lines: Iterable[SheetLine]) -> Iterator[Lead]:
    leads: dict[Topic, Lead] = {}
    for line in lines:
        if topic := topic_of(line.account):
            lead = leads.setdefault(topic, Lead(topic))
            lead.dollars += line.dollars
            lead.count += line.count
            lead.size += line.size
            lead.billed += line.size if line.account.cause == "rebuilds" else line.tokens
    return iter(leads.values())


def _stands_out(lead: Lead, bill: float, called: set[str]) -> bool:
    match lead.topic:
        case ("unused_server", server):
            return server not in called
        case ("long_output", _):
            return lead.dollars >= DOMINANT_SHARE * bill and lead.size >= max(LEAST_OUTPUT, LEAST_RUN * lead.count)
        case ("rereads", _):
            return lead.dollars >= REREAD_SHARE * bill and lead.count >= LEAST_REREADS
        case ("unexplained", _):
            return lead.dollars >= DOMINANT_SHARE * bill and lead.count >= LEAST_MISSES
        case ("breaks", _):
            return lead.size >= LARGE_PROMPT * lead.count
    return True


def _called_servers(lines: Sequence[SheetLine]) -> set[str]:
    """A call may name its tool without the server. It then counts for every server that has such a tool."""
    accounts = [line.account for line in lines]
    tools = {name for cause, name, _ in accounts if cause in ("output", "replies", "results") and name}
    declaring = {server for cause, server, tool in accounts if cause == "mcp" and tool in tools}
    return declaring | set(filter(None, map(server_of, tools)))
