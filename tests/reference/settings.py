"""Every policy setting, in the words of the Policy page, and the plugins' options that map to them."""

from msgspec import inspect

from sessions.engine.conditions.policy import PRESETS, SETTINGS, Policy
from sessions.services.policy import descriptions, plugin_keys
from tests.reference import table

OPENING = """\
# Policy settings

[Change how much is folded](../guide/policy.md) shows how to set these. [Folding rules](folding.md#the-limit) defines
the limit and the trigger."""
PLUGINS = """\
## Options of the plugins

A policy file from history-fold or fold-context selects the preset of that name, with these settings. In history-fold's,
`enabled: false` is mode `off`, `dryRun: true` is mode `review`, and `indexTree` with `indexFull` is `tier_files`. In
fold-context's, each of `compaction.modelPolicies` becomes the settings for that model."""


def _value(value):
    return "none" if value is None else f"`{list(value) if isinstance(value, tuple) else str(value).lower()}`"


def _range(kind):
    match kind:
        case inspect.UnionType():
            return _range(kind.types[0])
        case inspect.LiteralType():
            return ", ".join(map(_value, kind.values))
        case inspect.VarTupleType():
            return f"a list of up to {kind.max_length}"
        case inspect.StrType() if kind.pattern:
            return "a model's name"
        case inspect.BoolType():
            return "`true`, `false`"
    if kind.lt is not None:
        return f"between {kind.gt} and {kind.lt}"
    return f"from {kind.ge:g}" + (f" to {kind.le:,.0f}" if kind.le < 10**12 else "")


def _settings(group):
    rows = [
        (f"`{name}`", _value(getattr(Policy(), name)), _range(inspect.type_info(SETTINGS[name])), text)
        for name, text in group.settings.items()
    ]
    return f"## {group.title}\n\n{group.about}\n\n{table(('Setting', 'Default', 'Values', 'Meaning'), rows)}"


def _differences(preset):
    return ", ".join(f"`{name}` {_value(value).strip('`')}" for name, value in PRESETS[preset].items()) or "nothing"


def blocks():
    presets = [(f"`{name}`", text, _differences(name)) for name, text in descriptions.PRESETS.items()]
    yield OPENING
    yield "## Presets"
    yield table(("Preset", "What it does", "What it changes"), presets)
    yield "## Modes"
    yield table(("Mode", "Meaning"), [(f"`{name}`", text) for name, text in descriptions.MODES.items()])
    yield from map(_settings, descriptions.GROUPS)
    yield PLUGINS
    for plugin, keys in (("history-fold", plugin_keys.HISTORY_FOLD), ("fold-context", plugin_keys.FOLD_CONTEXT)):
        yield table((plugin, "foldctl"), [(f"`{theirs}`", f"`{ours}`") for theirs, ours in keys.items()])
    yield table(("Not carried over", "Why"), [(f"`{key}`", why) for key, why in plugin_keys.NOT_CARRIED_OVER.items()])
