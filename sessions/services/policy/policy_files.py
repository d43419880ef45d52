"""Policy files: foldctl's own, history-fold's config.json, and fold-context's options wherever a YAML file has them."""

import difflib
import glob
import reprlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct, field, inspect

from sessions.engine.conditions.policy import PRESETS, SETTINGS, InvalidSetting, check
from sessions.errors import Translatable
from sessions.services.policy import plugin_keys as keys
from sessions.services.policy.policy_text import BadPolicy, Dotted, Expression, load

__all__ = ["BadPolicy", "PolicyFile", "allowed", "kind_of", "read_policy"]

Settings = dict[str, Any]
OWN = {name: name for name in SETTINGS}
HISTORY_FOLD_KEYS = {*keys.HISTORY_FOLD, *keys.HISTORY_FOLD_SWITCHES, *keys.NOT_CARRIED_OVER}
SWITCH_WORDS = {"yes": True, "on": True, "no": False, "off": False}


class PolicyFile(Struct):
    kind: str  # foldctl, history-fold or fold-context
    settings: Settings = field(default_factory=dict)
    models: dict[str, Settings] = field(default_factory=dict)  # by pattern of the model's name
    ignored: list[Translatable] = field(default_factory=list)  # a sentence for each option that has no counterpart


def read_policy(data: bytes) -> PolicyFile:
    """Raises BadPolicy, with every problem that the file has."""
    document = load(data)
    reading = PolicyReader()
    if not document:
        raise BadPolicy("The file sets nothing.")
    if isinstance(document, list) or (isinstance(document, dict) and {"id", "config", "insert"} & set(document)):
        reading.fold_context(_plugin_options(document))
    elif not isinstance(document, dict):
        raise BadPolicy(
            "A policy is a list of `name: value` lines or a JSON object, not {value}.", value=_shown(document)
        )
    elif any(isinstance(document.get(group), dict) for group in keys.FOLD_CONTEXT_GROUPS):
        reading.fold_context(document)
    elif len(document.keys() & HISTORY_FOLD_KEYS) > len(document.keys() & OWN.keys()):
        reading.history_fold(document)
    else:
        reading.own(document)
    if reading.problems:
        raise BadPolicy.listing(reading.problems)
    return reading.file


class PolicyReader:
    def __init__(self) -> None:
        self.file = PolicyFile("foldctl")
        self.problems: list[Translatable] = []

    def complain(self, message: str, /, **params: object) -> None:
        self.problems.append(Translatable(message, **params))

    def own(self, document: Settings) -> None:
        for pattern, settings in self._group("models", document.pop("models", None)).items():
            place = f"models.{pattern}"
            self.file.models[pattern] = self._translate(self._group(place, settings), OWN, f"{place}.")
        self.file.settings = self._translate(document, OWN)

    def history_fold(self, document: Settings) -> None:
        on = {
            key: self._value(key, document.pop(key, usual), "profile")
            for key, usual in keys.HISTORY_FOLD_SWITCHES.items()
        }
        self.file.kind = "history-fold"
        mode = "review" if on["dryRun"] else "auto"
        self.file.settings = {
            "preset": "history-fold",
            "mode": mode if on["enabled"] else "off",
            "tier_files": on["indexTree"] and on["indexFull"],
        } | self._translate(document, keys.HISTORY_FOLD, others=keys.HISTORY_FOLD_SWITCHES)
        if self.file.settings.get("archive_files") is False:
            self.file.ignored.append(
                Translatable("`archive: false` stops only the copy on disk: the archive itself is always kept.")
            )

    def fold_context(self, options: Settings) -> None:
        flat: Settings = {}
        for group, members in options.items():
            if group in keys.FOLD_CONTEXT_GROUPS:
                flat |= {f"{group}.{key}": value for key, value in self._group(group, members).items()}
            else:
                flat[group] = members
        policies = flat.pop("compaction.modelPolicies", None) or []
        self.file.kind = "fold-context"
        self.file.settings = {"preset": "fold-context"} | self._translate(
            flat, keys.FOLD_CONTEXT, others=["compaction.modelPolicies"]
        )
        for n, policy in enumerate(policies if isinstance(policies, list) else [policies]):
            self._model_policy(f"compaction.modelPolicies[{n}]", policy)

    def _model_policy(self, place: str, policy: object) -> None:
        options = {key: value for key, value in self._group(place, policy).items() if key != "provider"}
        if not isinstance(model := options.pop("model", None), str) or not model:
            self.complain("`{place}` names no model. Add a line such as `model: deepseek-v4-pro`.", place=place)
            return
        settings = self._translate(options, keys.FOLD_CONTEXT, f"{place}.", within="compaction.")
        if "retain_ratio" in settings:  # a model's own retention outranks the general one, in either form
            settings.setdefault("retain_tokens", None)
        if self.file.models.setdefault(glob.escape(model), settings) != settings:
            self.complain(
                "`{place}` is a second policy for {model}, and foldctl has one a model. Keep one.",
                place=place,
                model=model,
            )

    def _group(self, place: str, value: object) -> Settings:
        if isinstance(value, dict):
            return value
        if value is not None:
            self.complain(
                "`{place}` is {value}. Give it `name: value` lines of its own, indented.",
                place=place,
                value=_shown(value),
            )
        return {}

    def _translate(
        self,
        options: Settings,
        names: Mapping[str, str],
        place: str = "",
        within: str = "",
        others: Collection[str] = (),
    ) -> Settings:
        names = {key.removeprefix(within): name for key, name in names.items() if key.startswith(within)}
        for key, value in options.items():
            if reason := keys.NOT_CARRIED_OVER.get(within + key):
                self.file.ignored.append(
                    Translatable("`{place}{key}` is not carried over: {reason}.", place=place, key=key, reason=reason)
                )
            elif key not in names and not key.startswith(("_", "$", "//")):  # how people comment in JSON
                close = difflib.get_close_matches(key[:100], [*names, *others], 1)
                fix = f"Did you mean `{close[0]}`?" if close else "Remove it."
                self.complain(
                    "`{place}{key}` ({value}) is not a {kind} setting. {fix}",
                    place=place,
                    key=key[:100],
                    value=_shown(value),
                    kind=self.file.kind,
                    fix=fix,
                )
        return {name: self._value(place + key, options[key], name) for key, name in names.items() if key in options}

    def _value(self, place: str, value: object, name: str) -> Any:
        if isinstance(value, Expression):
            self.complain(
                "`{place}` is the expression {value}, which only DSH can run. Write its value.",
                place=place,
                value=_shown(value),
            )
            return None
        if isinstance(value, Dotted) and isinstance(kind_of(name), inspect.IntType):
            self.complain(
                "`{place}` is {value:.3f}. Write a whole number with no point, such as 50000.", place=place, value=value
            )
            return None
        if isinstance(value, float):
            value = int(value) if value.is_integer() else float(value)
        if isinstance(value, str) and SETTINGS[name] in (bool, bool | None):
            value = SWITCH_WORDS.get(value.lower(), value)
        try:
            return msgspec.to_builtins(check(name, value))
        except InvalidSetting:
            fix = f"one of {', '.join(PRESETS)}" if name == "preset" else allowed(kind_of(name))
            bare = isinstance(value, str) and not isinstance(kind_of(name), inspect.StrType | inspect.LiteralType)
            self.complain(
                "`{place}` is {value}. Write {fix}{hint}.",
                place=place,
                value=_shown(value),
                fix=fix,
                hint=", without quotes or units" * bare,
            )
            return None


def _plugin_options(document: object) -> Settings:
    mounted = [plugin.get("config") or {} for plugin in _mounts(document, set())]
    if not all(isinstance(options, dict) for options in mounted):
        raise BadPolicy("fold-context's `config` must hold its options, as `name: value` lines.")
    engines = [options for options in mounted if not options.get("uiOnly")]
    if not engines:
        raise BadPolicy(
            "The file has no enabled `dsh-fold-context` plugin, other than one with `uiOnly`. Choose the preset or "
            "patch file that has its `compaction` group or, for history-fold, that plugin's config.json."
        )
    if len(engines) > 1:
        readings = [PolicyReader() for _ in engines]
        for reading, options in zip(readings, engines, strict=True):
            reading.fold_context(options)
        if any((reading.file, reading.problems) != (readings[0].file, readings[0].problems) for reading in readings):
            raise BadPolicy(
                "fold-context is set up {count} times here, with different options. Keep one preset.",
                count=len(engines),
            )
    return engines[0]


def _mounts(node: object, seen: set[int]) -> Iterator[Settings]:
    """`seen` keeps YAML's aliases from multiplying the work."""
    if not isinstance(node, dict | list) or id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, dict):
        if node.get("disabled") is True:
            return
        if node.get("id") == "fold-context" or (
            isinstance(name := node.get("name"), str) and "dsh-fold-context" in name
        ):
            yield node
            return
    for member in node.values() if isinstance(node, dict) else node:
        yield from _mounts(member, seen)


def kind_of(name: str) -> inspect.Type:
    """A setting's type, when it has a value."""
    kind = inspect.type_info(SETTINGS[name])
    return kind.types[0] if isinstance(kind, inspect.UnionType) else kind


def allowed(kind: inspect.Type) -> str:
    """What a setting of this type may be, in words."""
    match kind:
        case inspect.UnionType():
            return allowed(kind.types[0])
        case inspect.LiteralType():
            return f"one of {', '.join(map(str, kind.values))}"
        case inspect.IntType():
            return f"a whole number from {kind.ge:,}" + (f" to {kind.le:,}" if kind.le and kind.le < 10**12 else " up")
        case inspect.FloatType() if kind.lt is not None:
            return f"a number above {kind.gt} and below {kind.lt}, such as 0.75 for 75%"
        case inspect.FloatType():
            return f"a number from {kind.ge:,.0f} to {kind.le:,.0f}"
        case inspect.StrType():
            return "a model's name, such as gpt-5.5"
        case inspect.VarTupleType():
            return f"a list of up to {kind.max_length} in square brackets, each {allowed(kind.item_type)}"
    return "true or false"


def _shown(value: object) -> str:
    if isinstance(value, dict | list):
        return "a list" if isinstance(value, list) else "a group of settings"
    if value is None:
        return "empty"
    return str(value).lower() if isinstance(value, bool) else reprlib.repr(value)
