"""Every environment variable that the settings, the network client and compose.yaml read."""

import re

from sessions.services.upstreams import network
from tests.reference import ROOT, codes, table

OPENING = """\
# Environment variables

None is needed on one machine. The server reads them when it starts. The
[login service](../guide/always-on.md#change-the-servers-settings) keeps the values that `foldctl enable` saw."""
# The default in words, unless the settings give it as a literal, and the meaning.
MEANINGS = {
    "FOLDCTL_HOME": ("Your platform's user data folder", "The data folder."),
    "FOLDCTL_URL": ("Where `serve` last listened", "The public address. If set, `serve` prints no sign-in link."),
    "FOLDCTL_ALLOWED_HOSTS": ("", "Comma-separated host names, besides loopback and that of `FOLDCTL_URL`."),
    "FOLDCTL_SECRET_KEY": (
        "The file `secret-key` in the data folder",
        "At least 50 random characters, the same for every process.",
    ),
    "DATABASE_URL": (
        "SQLite",
        "`postgres://user:password@host:5432/name`. On first use it must hold no other program's tables.",
    ),
    "REDIS_URL": ("A queue in memory", "`redis://:password@host:6379/0`"),
    "FOLDCTL_UPSTREAM_<NAME>": (
        "The vendor's address",
        "A provider's base URL. `ANTHROPIC`, `OPENAI` and `DEEPSEEK` are built in. Any other name adds an upstream.",
    ),
    "FOLDCTL_MAX_BODY_MB": ("", "The largest request body, packed or unpacked."),
    "FOLDCTL_CACHE_TTL": ("From the request and the provider's rules", "Seconds for which a provider caches a prompt."),
    "FOLDCTL_SUMMARY_MODEL": ("", "The model that writes summaries. `foldctl upstream summary` overrides it."),
    "FOLDCTL_SUMMARY_UPSTREAM": ("`anthropic`", "The name of that model's upstream."),
    "FOLDCTL_SUMMARY_PROTOCOL": (
        "`anthropic` at Anthropic's own addresses, else `chat`",
        "`anthropic`, `chat` or `responses`.",
    ),
    "FOLDCTL_SUMMARY_KEY": ("", "The key for summaries. It is sent only to `FOLDCTL_SUMMARY_UPSTREAM`."),
    "FOLDCTL_SUMMARY_KEY_<NAME>": ("", "The key for summaries from the upstream of that name, with `_` for `-`."),
    "FOLDCTL_SUMMARY_TIMEOUT": ("", "Seconds to wait for one summary."),
    "FOLDCTL_MEMORY_URL": ("", "A [webhook](formats.md#the-memory-webhook) that is sent each fold and summary."),
    "FOLDCTL_MEMORY_KEY": ("", "That webhook's bearer token."),
    "FOLDCTL_LOG_LEVEL": ("", "`info` adds a line for each job and each audit entry."),
    "FOLDCTL_LOG_FORMAT": ("", "`raw` gives Python's tracebacks, which can hold transcript text and tokens."),
    "FORWARDED_ALLOW_IPS": ("Loopback; in compose, Docker's networks", "Proxies whose `X-Forwarded-For` is trusted."),
    "POSTGRES_PASSWORD": ("", "For compose only, and required there."),
    "REDIS_PASSWORD": ("", "For compose only, and required there."),
    "WEB_PROCESSES": ("", "For compose only: the number of web processes."),
    "WORKER_PROCESSES": ("", "For compose only: the number of worker processes."),
}
NETWORK = f"""\
## Proxies and certificates

These apply to the server's calls to providers and to the memory webhook.

| Variables | Meaning |
| --- | --- |
| {codes(network.PROXY_VARIABLES)} | The proxy, as `scheme://user:password@host:port`, with the password \
percent-encoded. The schemes are {codes(network.PROXY_SCHEMES)}; the default is `http`. Lower-case names win. If the \
proxy fails, the client gets a 502, and foldctl does not go around it. |
| `NO_PROXY` | Names and addresses, not ranges, to reach directly. Loopback always is. |
| {codes(network.CA_VARIABLES)} | PEM files to trust, besides the system's store. On Linux, `SSL_CERT_FILE` replaces \
OpenSSL's default file. A bad file is skipped and reported. Python 3.13's strict checks stay off, because they refuse \
many companies' authorities. |"""
READ = re.compile(r'\b(?:env|environ\.get|_number|_choice)\("([A-Z_]+)"(?:, "?([\w.]*))?')
PREFIX = re.compile(r'startswith\("(FOLDCTL_[A-Z_]+_)"\)')
COMPOSE = re.compile(r"(?<!\$)\$\{([A-Z_]+)(?::-(\d+)\})?")


def _defaults():
    """Returns each variable that the code reads, with the literal default that it gives, if any."""
    code = "".join((ROOT / "foldctl" / name).read_text() for name in ("home.py", "settings.py"))
    composed = COMPOSE.findall((ROOT / "compose.yaml").read_text())
    return dict([*composed, *READ.findall(code), *((f"{prefix}<NAME>", "") for prefix in PREFIX.findall(code))])


def blocks():
    defaults = _defaults()
    unmatched = MEANINGS.keys() ^ defaults.keys()
    assert not unmatched, f"Add or remove these in {__name__}: {unmatched}"
    rows = [
        (f"`{name}`", in_words or (defaults[name] and f"`{defaults[name]}`"), meaning)
        for name, (in_words, meaning) in MEANINGS.items()
    ]
    yield OPENING
    yield table(("Variable", "Default", "Meaning"), rows)
    yield NETWORK
