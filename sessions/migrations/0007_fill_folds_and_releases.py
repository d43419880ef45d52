"""Apart from 0006, since PostgreSQL cannot index a table in the transaction that has just filled it."""

from contextlib import suppress
from typing import Any

import msgspec
import zstandard
from django.db import migrations

APP = "agent_sessions"


def fill(apps: Any, editor: object) -> None:
    revisions = apps.get_model(APP, "Revision").objects.select_related("entry", "branch")
    for pk in list(revisions.order_by("session", "number").values_list("pk", flat=True)):
        revision = revisions.get(pk=pk)
        change = change_of(revision)
        owned = {"session_id": revision.session_id, "revision": revision}
        release = apps.get_model(APP, "Release")
        release.objects.bulk_create(
            release(item=each["item"], tokens=each["tokens"], **owned) for each in change.get("releases", ())
        )
        if fold := change.get("fold"):
            tier = add_tier(apps, revision, fold)
            replacement = apps.get_model(APP, "Summary" if fold.get("summary") else "Fold")
            replacement.objects.create(tier=tier, cut=fold["cut"], tokens=fold["tokens"], **owned)


def change_of(revision: Any) -> Any:
    """As plain data. A damaged one must not stop the upgrade; `verify` reports it."""
    with suppress(zstandard.ZstdError, msgspec.DecodeError):
        if revision.entry:
            return msgspec.msgpack.decode(zstandard.decompress(revision.entry.packed))["change"]
        if revision.packed:
            return msgspec.msgpack.decode(zstandard.decompress(revision.packed))
    return {}


def add_tier(apps: Any, revision: Any, fold: Any) -> Any:
    tiers = apps.get_model(APP, "TierIndex").objects
    older = older_tiers(tiers, revision, fold.get("older", ()))
    slots = expand(fold["span"])
    first_seq = fold["span"][0][0]
    last_seq = fold["span"][-1][1]
    tier = tiers.create(
        session_id=revision.session_id,
        revision=revision,
        name=fold.get("name") or f"f{first_seq}-{last_seq}",
        first_seq=first_seq,
        last_seq=last_seq,
        message_count=len(slots),
    )
    tier.older.set(older)
    messages = apps.get_model(APP, "Message").objects.filter(session=revision.session_id)
    around = messages.filter(seq__range=(min(slots), max(slots))).values_list("seq", "pk")
    link = apps.get_model(APP, "TierMessage")
    link.objects.bulk_create((link(tier=tier, message_id=pk) for seq, pk in around if seq in slots), batch_size=500)
    return tier


def older_tiers(tiers: Any, revision: Any, names: list[str]) -> list[int]:
    """Where a name recurs, it means the newest tier that the revision's own branch has applied."""
    ledger = expand(revision.branch.ledger)
    earlier = tiers.filter(session=revision.session_id, name__in=names).order_by("revision__number")
    candidates = earlier.values_list("name", "pk", "revision__entry__seq")
    best_last = sorted(candidates, key=lambda candidate: candidate[2] in ledger)
    return list({name: pk for name, pk, _ in best_last}.values())


def expand(runs: list[list[int]]) -> set[int]:
    return {number for first, last in runs for number in range(first, last + 1)}


class Migration(migrations.Migration):
    dependencies = [(APP, "0006_folds_and_releases")]

    operations = [migrations.RunPython(fill)]
