"""Editing a policy: one layer against those below it, what it would come to, and taking over another's settings."""

from collections.abc import Callable, Mapping

import msgspec
from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.utils.translation import gettext as _
from msgspec import Struct, structs

from sessions.engine.conditions.policy import SETTINGS, Policy, Resolved, resolve
from sessions.engine.conditions.situation import Decision, Situation
from sessions.engine.conditions.thresholds import Bounds, Thresholds, thresholds_for
from sessions.engine.planning import planner
from sessions.errors import NotFound, Refused, Stale
from sessions.models import ModelLimit, PolicyLayer, Request, Session
from sessions.services import database
from sessions.services.accounts import audit, callers, permissions
from sessions.services.archive import snapshots
from sessions.services.policy import catalog, policies
from sessions.services.policy.descriptions import GROUPS
from sessions.services.policy.policy_files import PolicyFile
from sessions.services.policy.providers import Model
from sessions.services.upstreams import summarizers

Settings = Mapping[str, object]
LONGEST_PATTERN = 200
USUAL_WINDOW = 200_000
RECENT_SESSIONS = 200
# Who approves, and what is true of a model, are no part of a strategy: adopting one leaves them as they are.
LASTING = ("mode", "emergency_folds", *GROUPS[-1].settings)
DRAFT_LABEL = "draft"  # among a simulation's policies


class PolicyScope(Struct, frozen=True):
    """Whose layer it is: the user's own, a model pattern's or a session's."""

    user: User
    model: str = ""
    session: Session | None = None

    @property
    def name(self) -> str:
        if self.session:
            return "session"
        return "model" if self.model else "user"

    @property
    def session_id(self) -> int | None:
        return self.session.pk if self.session else None


class PolicyOutlook(Struct, frozen=True):
    resolved: Resolved
    thresholds: Thresholds
    example: Session | None  # whose limit and messages the thresholds were worked out on
    warnings: list[str]
    unused: set[str]  # the settings that do not apply under this policy


class Described(Struct, frozen=True):
    """A stored layer and what it comes to, as the API and the command give it."""

    layer: dict[str, object]
    values: dict[str, object]
    sources: dict[str, str]
    lines: Thresholds
    warnings: list[str]
    example: int | None  # the session that the lines were worked out on


def scope(user: User, model: str = "", session_id: int | None = None) -> PolicyScope:
    if model and session_id is not None:
        raise Refused("A layer is for a model or for a session, not both.")
    if len(model) > LONGEST_PATTERN or not model.isprintable():
        raise Refused("A model pattern is a model's name of at most 200 characters, in which * stands for anything.")
    return PolicyScope(
        user, model.strip(), None if session_id is None else permissions.session_for(user, session_id, "own")
    )


def layers(user: User) -> QuerySet[PolicyLayer]:
    return user.policy_layers.select_related("session").order_by("-model", "session")


def other_layers(user: User) -> QuerySet[PolicyLayer]:
    """Returns the layers for models and sessions, which outrank the user's own."""
    return layers(user).exclude(model="", session=None)


def learned_limits(user: User) -> QuerySet[ModelLimit]:
    return user.model_limits.order_by("model", "upstream")


def learned_in(at: PolicyScope) -> list[ModelLimit]:
    """About the models that the layer is for."""
    learned = learned_limits(at.user)
    if at.session:
        return list(learned.filter(model__in=at.session.requests.values("model")))
    return [each for each in learned if not at.model or policies.matches(each.model, at.model)]


def forget(user: User, learned_id: int) -> None:
    if not (learned := learned_limits(user).filter(pk=learned_id).first()):
        raise NotFound("There is no learned limit {id}.", id=learned_id)
    with database.writing():
        policies.unlearn(user.pk, learned_id)
        audit.record(user, "learned-forgotten", model=learned.model)


def matches_nothing(at: PolicyScope) -> bool:
    """Whether the layer is for a model pattern that none of the user's sessions has used."""
    used = Request.objects.filter(session__owner=at.user).values_list("model", flat=True).distinct()
    return bool(at.model) and not any(policies.matches(model, at.model) for model in used)


def stored(at: PolicyScope) -> dict[str, object]:
    return policies.layer(at.user.pk, at.model, at.session_id)


def save(at: PolicyScope, settings: Settings) -> None:
    policies.save(at.user.pk, settings, at.model, at.session_id)


def edit(at: PolicyScope, change: Callable[[dict[str, object]], Settings]) -> Settings:
    """Save and return what `change` makes of the layer, with no other save in between."""
    with database.writing():
        callers.settings_changed(at.user.pk)  # which puts one user's saves in a row
        save(at, layer := change(stored(at)))
    return layer


def with_layer(at: PolicyScope, settings: Settings) -> Resolved:
    """The policy that would hold if the layer had these settings."""
    others = at.user.policy_layers.exclude(model=at.model, session=at.session)
    draft = PolicyLayer(model=at.model, session=at.session, settings=settings)
    return policies.combine([*others, draft], at.session.model if at.session else at.model, at.session_id)


def outlook(at: PolicyScope, settings: Settings) -> PolicyOutlook:
    resolved = with_layer(at, settings)
    example = at.session or _latest(at)
    floor = 0
    if example and example.branches.exists():
        now = snapshots.snapshot(example.pk).situation
        thresholds = thresholds_for(resolved, now.bounds)
        any_size = structs.replace(resolved.policy, min_fold_messages=0, min_fold_tokens=0)
        floor = _floor(structs.replace(now, policy=any_size, thresholds=thresholds))
    else:
        example = None
        thresholds = thresholds_for(resolved, Bounds(catalog.window(Model(at.model)) or USUAL_WINDOW))
    can_summarize = summarizers.current(callers.caller(at.user.pk)) is not None
    warnings = _warnings(resolved, thresholds, floor, can_summarize)
    return PolicyOutlook(resolved, thresholds, example, warnings, _unused(resolved.policy, can_summarize))


def described(at: PolicyScope) -> Described:
    layer = dict(sorted(stored(at).items()))
    seen = outlook(at, layer)
    values = msgspec.to_builtins(seen.resolved.policy)
    example = seen.example.pk if seen.example else None
    return Described(layer, values, seen.resolved.sources, seen.thresholds, seen.warnings, example)


def adopted(at: PolicyScope, settings: Settings) -> dict[str, object]:
    """The layer once these settings have replaced its own."""
    return {name: value for name, value in stored(at).items() if name in LASTING} | dict(settings)


def adopt(at: PolicyScope, settings: Settings) -> None:
    """Make exactly this the strategy here: what a lower layer sets otherwise is set back."""
    layer = adopted(at, {name: value for name, value in settings.items() if name not in LASTING})
    wanted = structs.asdict(resolve([("", settings)]).policy)
    for names in (["preset"], [name for name in wanted if name not in LASTING]):
        got = with_layer(at, layer).policy
        layer |= {name: wanted[name] for name in names if getattr(got, name) != wanted[name]}
    save(at, layer)


def layers_in(at: PolicyScope, file: PolicyFile) -> list[tuple[PolicyScope, dict[str, object]]]:
    """Each layer that a policy file would replace, with its new settings."""
    if file.models and at.name != "user":
        raise Refused("This file has settings for particular models. Read it into your own policy instead.")
    wanted = [(at, file.settings), *((scope(at.user, model), each) for model, each in file.models.items())]
    return [(where, adopted(where, settings)) for where, settings in wanted if settings]


def take_in(at: PolicyScope, file: PolicyFile) -> None:
    with database.writing():
        for where, settings in layers_in(at, file):
            save(where, settings)


def _latest(at: PolicyScope) -> Session | None:
    """For the user's own layer, one on a model whose window is known, since that is the usual case."""
    recent = permissions.sessions_for(at.user, "own").filter(calls__gt=0).order_by("-active_at")[:RECENT_SESSIONS]
    if at.model:
        return next((session for session in recent if policies.matches(session.model, at.model)), None)
    return next((session for session in recent if catalog.window(Model(session.model))), None)


def _floor(situation: Situation) -> int:
    """What the deepest ordinary fold would leave, its index aside."""
    deepest = planner.choose(situation, "cold")
    removed = 0 if isinstance(deepest, Decision) else deepest.tokens
    indexes = situation.surface.ledger.fold_tokens
    return round((situation.surface.tokens - removed - indexes) * situation.meter.scale)


def _unused(policy: Policy, can_summarize: bool) -> set[str]:
    """The settings of whatever this policy has switched off."""
    if policy.mode == "off":
        return SETTINGS.keys() - {"mode", "preset", "profile", *GROUPS[-1].settings}
    switches = [
        (policy.mode == "review", ["emergency_folds"]),
        (policy.timing == "economic", ["keep_recent_tokens", "revision_cost_tokens", "short_session_steps"]),
        (policy.index == "working", ["index_tokens", "index_detail"]),
        (policy.index == "sampled", ["index_max_chars"]),
        (policy.archive_files, ["tier_files"]),
        (policy.tools != "never", ["max_tool_rounds", "search_mode", "catalog_limit"]),
        (not policy.release_at_once, ["release_payback_requests"]),
        (policy.reminders, [name for name in SETTINGS if name.startswith("reminder_")]),
        (policy.summaries, ["summary_auto", "summary_proactive"]),
        (policy.summaries or can_summarize, list(GROUPS[-2].settings)),
    ]
    return {name for is_on, names in switches if not is_on for name in names}


def _warnings(resolved: Resolved, thresholds: Thresholds, floor: int, can_summarize: bool) -> list[str]:
    policy = resolved.policy
    found = set(thresholds.warnings)
    aimed = policy.timing == "threshold" or not resolved.sources.keys().isdisjoint(("target_ratio", "target_tokens"))
    figures = {"target": f"{thresholds.target:,}", "trigger": f"{thresholds.trigger:,}", "floor": f"{floor:,}"}
    checks = {
        _(
            "The target of %(target)s tokens cannot be reached: about %(floor)s must stay, in the system prompt, "
            "the task and the recent messages. Folds will stop there. Raise the target or lower keep_recent."
        ): aimed and floor > thresholds.target,
        _(
            "The target of %(target)s tokens is not below the trigger of %(trigger)s, so a fold would remove "
            "almost nothing. Lower the target."
        ): "target-not-below-trigger" in found,
        _(
            "The trigger of %(trigger)s tokens is not below the limit, so the limit or the agent's own compaction "
            "would come first. Lower the trigger."
        ): thresholds.limit is not None and thresholds.trigger >= thresholds.limit,
        _(
            "No window is known for this model, so the ratios do not apply. Set its window under Fine-tuning."
        ): thresholds.limit is None and thresholds.trigger_source == "default",
        _(
            "Summaries are on, but there is no summary model, so foldctl will fold instead. See Connect to set one."
        ): policy.summaries and not can_summarize,
    }  # fmt: skip
    return [text % figures for text, holds in checks.items() if holds]


class PolicyDraft(Struct, frozen=True):
    model: str
    session: int | None
    before: dict[str, object]  # the layer when its editor was opened
    settings: dict[str, object]

    def scope(self, user: User) -> PolicyScope:
        return scope(user, self.model, self.session)

    @property
    def edited(self) -> list[str]:
        return policies.differing(self.before, self.settings)

    def over(self, layer: dict[str, object]) -> dict[str, object]:
        """A layer with this draft's edits, and with whatever else has been set in it meanwhile."""
        edited = self.edited
        kept = {name: value for name, value in layer.items() if name not in edited}
        return kept | {name: value for name, value in self.settings.items() if name in edited}

    def clashes(self, layer: dict[str, object]) -> list[str]:
        """The settings that were edited here, and meanwhile given another value in the layer."""
        changed = set(policies.differing(self.before, layer)).intersection(policies.differing(self.settings, layer))
        return [name for name in self.edited if name in changed]


def save_draft(user: User, draft: PolicyDraft) -> list[str]:
    """Returns the settings that stay as they were set elsewhere while the draft was open. Raises Stale on a clash."""

    def merged(layer: dict[str, object]) -> dict[str, object]:
        if clashes := draft.clashes(layer):
            raise Stale("Changed elsewhere meanwhile: {names}.", names=", ".join(clashes))
        return draft.over(layer)

    return policies.differing(draft.settings, edit(draft.scope(user), merged))


def draft_covers(draft: PolicyDraft, session: Session) -> bool:
    return not draft.model or policies.matches(session.model, draft.model)


def draft_in_session(draft: PolicyDraft, session: Session) -> dict[str, object]:
    """All that the layers would set for a session once the draft was saved."""
    found = resolve_draft(draft, session, session.model)
    return {name: getattr(found.policy, name) for name, by in found.sources.items() if by != "preset"}


def resolve_draft(draft: PolicyDraft, session: Session, model: str) -> Resolved:
    """For one of a session's models, once the draft was saved."""
    layers = PolicyLayer.objects.filter(owner_id=session.owner_id)
    stored = policies.layer(session.user_id, draft.model, draft.session)
    edited = PolicyLayer(model=draft.model, session_id=draft.session, settings=draft.over(stored))
    others = layers.exclude(model=draft.model, session=draft.session)
    return policies.combine([*others, edited], model, session.pk)
