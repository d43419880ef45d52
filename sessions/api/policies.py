"""Policies: their layers, what they come to, learned limits, and simulations."""

from datetime import datetime
from typing import Any

import msgspec
from django.db.models import QuerySet
from ninja import Body, Field, Query, Router, Schema, Status

from sessions.api.base import Called, Number, Text, paged
from sessions.api.jobs import JobSummary
from sessions.engine.conditions.policy import SETTINGS, Policy
from sessions.errors import Refused
from sessions.models import Job, ModelLimit, PolicyLayer
from sessions.protocols.jsonbytes import Json
from sessions.services.accounts import permissions
from sessions.services.policy import descriptions
from sessions.services.policy.policy_files import BadPolicy, read_policy
from sessions.services.reports.costs import simulations
from sessions.services.reports.editor import policy_editor

router = Router(tags=["policies"])
Settings = dict[Text, Any]
A_FILE = {"requestBody": {"required": True, "content": {"text/plain": {"schema": {"type": "string"}}}}}


class Lines(Schema):
    """The thresholds in force, in tokens, each with where it came from."""

    window: int | None
    limit: int | None
    limit_source: str
    trigger: int
    trigger_source: str
    target: int
    target_source: str
    emergency: int
    emergency_source: str


class Where(Schema):
    """With neither, your own layer."""

    model: Text = Field("", description="A model's name, in which * stands for anything.")
    session: Number | None = None


class PolicyOut(Schema):
    layer: dict[str, Any] = Field(description="What this layer sets.")
    values: dict[str, Any] = Field(description="Every setting, as it holds here.")
    sources: dict[str, str] = Field(description="preset, user, model or session. An absent setting has its default.")
    lines: Lines
    warnings: list[str]


class Imported(PolicyOut):
    kind: str
    models: list[str] = Field(description="The model patterns whose layers were replaced too.")
    ignored: list[str]


class Layer(Schema):
    model: str
    session: int | None = Field(alias="session_id")
    settings: dict[str, Any]


class SettingOut(Schema):
    name: str
    default: Any
    allowed: dict[str, Any] = Field(description="A JSON Schema.")
    explanation: str


class LearnedLimit(Schema):
    id: int
    upstream: str
    model: str
    limit: int | None = Field(description="The longest prompt.")
    window: int | None = Field(description="The most that a prompt and its output allowance may add up to.")
    binds: bool = Field(description="The model refuses thinking that was made on another prefix.")
    refuses_options: bool = Field(description="foldctl adds no `stream_options` and no cache mark.")
    refuses_tools_from: int | None = Field(description="A request with this many tools gets no context tools.")
    learned_at: datetime = Field(description="All of this is forgotten a day later.")


class Simulation(Schema):
    session: Number | None = Field(None, description="By default, all of your own.")
    policies: dict[Text, Settings | None] = Field(
        description="Settings by label. Null stands for the policy that each session has now.",
        examples=[{"now": None, "thrifty": {"preset": "thrifty"}}],
    )


@router.get("/policy", response=PolicyOut)
def get_policy(request: Called, where: Query[Where]) -> Json:
    """The policy in force for you, a model or a session, and where each value comes from."""
    return _described(_scope(request, where))


@router.put("/policy", response=PolicyOut)
def replace_layer(request: Called, where: Query[Where], settings: Body[Settings]) -> Json:
    """With no settings, the layer is removed. It takes effect with the next request."""
    policy_editor.save(at := _scope(request, where), settings)
    return _described(at)


@router.patch("/policy", response=PolicyOut)
def change_layer(request: Called, where: Query[Where], settings: Body[Settings]) -> Json:
    """Set some settings and leave the others, as in `{"mode": "review"}`."""
    at = _scope(request, where)
    policy_editor.edit(at, lambda layer: layer | settings)
    return _described(at)


@router.post("/policy/import", response=Imported, openapi_extra=A_FILE)
def import_policy(request: Called, where: Query[Where]) -> Json:
    """Replace a layer from history-fold's config.json, fold-context's YAML, or a file of foldctl's settings."""
    at = _scope(request, where)
    try:
        file = read_policy(request.body)
    except BadPolicy as error:
        raise Refused(" ".join(map(str, error.problems))) from None
    policy_editor.take_in(at, file)
    return _described(at) | {"kind": file.kind, "models": list(file.models), "ignored": list(map(str, file.ignored))}


@router.get("/policy/layers", response=list[Layer])
@paged
def list_layers(request: Called) -> QuerySet[PolicyLayer]:
    """The settings that you have saved for yourself, for models and for sessions."""
    return policy_editor.layers(request.auth)


@router.get("/policy/settings", response=list[SettingOut])
def list_settings(request: Called) -> list[Json]:
    """Every setting, with its default and meaning."""
    return [
        {"name": name, "default": getattr(Policy(), name), "allowed": msgspec.json.schema(SETTINGS[name])}
        | {"explanation": str(text)}
        for name, text in descriptions.SETTINGS.items()
    ]


@router.get("/policy/learned", response=list[LearnedLimit])
@paged
def list_learned(request: Called) -> QuerySet[ModelLimit]:
    """What providers' errors have shown about models."""
    return policy_editor.learned_limits(request.auth)


@router.delete("/policy/learned/{int:id}", response={204: None})
def forget_learned(request: Called, id: int) -> Status[None]:
    """Forget what was learned about one model."""
    policy_editor.forget(request.auth, id)
    return Status(204, None)


@router.post("/simulations", response={202: JobSummary})
def simulate(request: Called, ask: Simulation) -> Status[Job]:
    """Replay sessions under several policies. The job's result has each one's bill, prompts and lacking steps."""
    session = None if ask.session is None else permissions.session_for(request.auth, ask.session)
    return Status(202, simulations.start(request.auth, session, ask.policies))


def _scope(request: Called, where: Where) -> policy_editor.PolicyScope:
    return policy_editor.scope(request.auth, where.model, where.session)


def _described(at: policy_editor.PolicyScope) -> Json:
    return msgspec.structs.asdict(policy_editor.described(at))
