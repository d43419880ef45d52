"""The Fold, Summary, TierIndex and Release rows of a revision: writing them, and checking them against its change."""

from collections.abc import Iterator

from sessions import models
from sessions.engine.history import ranges
from sessions.engine.history.ledger import Change, Fold
from sessions.models import Revision, TierIndex
from sessions.services import database

LIST_MESSAGES = """
    INSERT INTO agent_sessions_tiermessage (tier_id, message_id)
    SELECT %s, id FROM agent_sessions_message WHERE session_id = %s AND seq BETWEEN %s AND %s
"""


def write(revision: Revision, change: Change) -> None:
    """Call it in the revision's transaction, once its messages and the earlier revisions' rows are stored."""
    owned = {"session_id": revision.session_id, "revision_id": revision.pk}
    models.Release.objects.bulk_create(models.Release(**owned, item=r.item, tokens=r.tokens) for r in change.releases)
    if not (fold := change.fold):
        return
    tier = TierIndex.objects.create(**owned, **_tier_columns(fold))
    _model_of(fold).objects.create(**owned, tier=tier, cut=fold.cut, tokens=fold.tokens)
    tier.older.add(*_older_tiers(revision, fold))
    for first, last in fold.span:  # thousands of rows, for which a request may be waiting
        database.fetch(LIST_MESSAGES, [tier.pk, revision.session_id, first, last])


def erase(revision: Revision) -> None:
    TierIndex.objects.filter(revision=revision).delete()
    revision.releases.all().delete()


def disagreements(revision: Revision, change: Change) -> Iterator[str]:
    """What its rows say differently from `change`."""
    released = sorted((each.item, each.tokens) for each in change.releases)
    if sorted(revision.releases.values_list("item", "tokens")) != released:
        yield "released items"
    fold = change.fold
    tiers = TierIndex.objects.filter(revision=revision)
    for model, name in ((models.Fold, "fold"), (models.Summary, "summary")):
        expected = [(revision.pk, fold.cut, fold.tokens)] if fold and model is _model_of(fold) else []
        if list(model.objects.filter(revision=revision).values_list("tier__revision", "cut", "tokens")) != expected:
            yield name
    tier = tiers.filter(**_tier_columns(fold)).first() if fold else None
    if not (fold and tier):
        if fold or tiers.exists():
            yield "tier index"
        return
    if set(tier.messages.values_list("pk", flat=True)) != set(_messages(revision, fold)):
        yield "folded messages"
    if set(tier.older.values_list("name", flat=True)) != set(fold.older):
        yield "tier pointers"


def _model_of(fold: Fold) -> type[models.Fold | models.Summary]:
    return models.Summary if fold.summary else models.Fold


def _tier_columns(fold: Fold) -> dict[str, object]:
    return {
        "name": fold.tier,
        "first_seq": fold.span[0][0],
        "last_seq": fold.span[-1][1],
        "message_count": ranges.count(fold.span),
    }


def _messages(revision: Revision, fold: Fold) -> list[int]:
    slots = set(ranges.unpack(fold.span))
    around = models.Message.objects.filter(session=revision.session_id, seq__range=(min(slots), max(slots)))
    return [pk for seq, pk in around.values_list("seq", "pk") if seq in slots]


def _older_tiers(revision: Revision, fold: Fold) -> list[int]:
    """Where a name recurs, it means the newest tier that the revision's own branch has applied."""
    if not fold.older:
        return []
    ledger = set(ranges.unpack(models.Branch.objects.values_list("ledger", flat=True).get(pk=revision.branch_id)))
    named = TierIndex.objects.filter(session=revision.session_id, name__in=fold.older)
    earlier = named.filter(revision__number__lt=revision.number).order_by("revision__number")
    candidates = earlier.values_list("name", "pk", "revision__entry__seq")
    best_last = sorted(candidates, key=lambda candidate: candidate[2] in ledger)
    return list({name: pk for name, pk, _ in best_last}.values())
