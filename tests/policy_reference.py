"""The tables of docs/policy.md, made from the code. `python -m tests.policy_reference` writes them there."""

import re
from pathlib import Path

from msgspec import inspect

from sessions.engine.conditions.policy import PRESETS, SETTINGS, Policy
from sessions.services.policy import descriptions, plugin_keys

PAGE = Path(__file__).parents[1] / "docs" / "policy.md"


def _table(titles, rows):
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (titles, ["---"] * len(titles), *rows))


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
    return f"### {group.title}\n\n{group.about}\n\n{_table(('Setting', 'Default', 'Values', 'Meaning'), rows)}"


def _differences(preset):
    return ", ".join(f"`{name}` {_value(value).strip('`')}" for name, value in PRESETS[preset].items()) or "nothing"


def tables():
    def renamed(plugin, keys):
        return _table((plugin, "foldctl"), [(f"`{theirs}`", f"`{ours}`") for theirs, ours in keys.items()])

    presets = [(f"`{name}`", text, _differences(name)) for name, text in descriptions.PRESETS.items()]
    dropped = [(f"`{key}`", why) for key, why in plugin_keys.NOT_CARRIED_OVER.items()]
    return {
        "presets": _table(("Preset", "What it does", "What it changes"), presets),
        "modes": _table(("Mode", "Meaning"), [(f"`{name}`", text) for name, text in descriptions.MODES.items()]),
        "settings": "\n\n".join(map(_settings, descriptions.GROUPS)),
        "history-fold": renamed("history-fold", plugin_keys.HISTORY_FOLD),
        "fold-context": renamed("fold-context", plugin_keys.FOLD_CONTEXT),
        "dropped": _table(("Not carried over", "Why"), dropped),
    }


def current():
    text = PAGE.read_text()
    for name, table in tables().items():
        text, found = re.subn(rf"(<!-- {name} -->).*?(<!-- end -->)", rf"\1\n\n{table}\n\n\2", text, flags=re.DOTALL)
        assert found == 1, name
    return text


if __name__ == "__main__":
    from django.conf import settings

    settings.configure(USE_I18N=False)
    PAGE.write_text(current())
