"""The Fold, Summary, TierIndex and Release rows say what the model was sent, and `verify` holds them to the ledger."""

import re

import pytest
from django.db import transaction

from sessions.models import Fold, Release, Revision, Summary, TierIndex, TierMessage
from sessions.services import jobs
from sessions.services.archive import snapshots
from sessions.services.retention import deletion
from sessions.services.revisions import reviews
from sessions.services.transfer.verification import verify
from tests.standin import Call, Reply
from tests.work import session_of, settle, turn


@pytest.fixture
def session(agent, provider, summarizer, policy, user):
    """Revision 1 folds, 2 releases a result, and 3 summarizes."""
    policy(keep_recent=2, release_at_once=True)
    turn(agent, provider, steps=3)
    session = session_of(user)
    reviews.approve(reviews.dry_run(session.pk, user), user)
    turn(agent, provider, steps=2)
    session.released = snapshots.snapshot(session.pk).surface.line[-2].parts[0].item
    provider.script(Reply(calls=[Call("context_release", {"ids": [f"T{session.released}"], "reason": "Read."})]))
    agent.say("Go on.")
    agent.say("And on.")
    assert f"§T{session.released}R§" in provider.last.text
    session.folded_text = provider.last.text
    assert jobs.wait(reviews.compact_now(session.pk, user), 20)
    agent.say("And on.")
    settle(user)
    return session


def described(session):
    tiers = session.tiers.order_by("revision__number")
    return (
        [(t.name, [older.name for older in t.older.all()], {m.content_id for m in t.messages.all()}) for t in tiers],
        list(session.folds.values_list("revision__number", "tokens")),
        list(session.summaries.values_list("revision__number", "tokens")),
        list(session.releases.values_list("revision__number", "item")),
    )


def test_the_rows_follow_a_session_through_a_fork_an_undo_and_deletion(session, agent, provider, user):
    [fold] = session.folds.all()
    [summary] = session.summaries.all()
    first, last, count, name = re.search(r"seqs=(\d+)\.\.(\d+) messages=(\d+) tier=(\S+)", session.folded_text).groups()
    assert (fold.tier.name, fold.tier.message_count) == (name, int(count))
    assert sorted(fold.tier.messages.values_list("seq", flat=True)) == list(range(int(first), int(last) + 1))
    assert f"tier={summary.tier.name}" in provider.last.text
    assert (list(summary.tier.older.all()), list(fold.tier.newer.all())) == ([fold.tier], [summary.tier])
    assert described(session)[3] == [(2, session.released)]

    agent.fork(session="fork").say("Elsewhere.")
    fork = user.agent_sessions.exclude(pk=session.pk).get()
    assert described(fork) == described(session)
    assert not TierMessage.objects.filter(tier__session=fork).exclude(message__session=fork).exists()

    reviews.undo(summary.revision, user)
    still_folded = session.messages.filter(tiers__revision__state="applied")
    assert set(still_folded) == set(fold.tier.messages.all())
    assert verify(session).problems == verify(fork).problems == []

    tiers = list(session.tiers.values_list("pk", flat=True))
    deletion.delete(session, user)
    assert not any(model.objects.filter(session=session.pk).exists() for model in (Fold, Summary, TierIndex, Release))
    assert not TierMessage.objects.filter(tier__in=tiers).exists()
    assert verify(fork).problems == []


def test_verify_notices_rows_that_disagree_with_the_ledger(session):
    fold = session.folds.get()
    summary = session.summaries.get()
    disagrees = "Revision {} disagrees with its rows on: {}.".format
    spoils = {
        disagrees(1, "fold"): lambda: session.folds.update(cut=0),
        disagrees(1, "folded messages"): lambda: fold.tier.messages.remove(fold.tier.messages.first()),
        disagrees(2, "released items"): lambda: session.releases.update(item=1),
        disagrees(3, "summary"): lambda: session.summaries.all().delete(),
        disagrees(3, "tier index"): lambda: session.tiers.filter(summary=summary).update(name="f0-0"),
        disagrees(3, "tier pointers"): summary.tier.older.clear,
        "Revision 2 is in a ledger, but is not stored.": lambda: session.revisions.filter(number=2).delete(),
        "Revision 3 is marked undone, but no ledger has it so.": lambda: session.revisions.filter(number=3).update(
            state=Revision.State.UNDONE
        ),
    }
    for problem, spoil in spoils.items():
        with transaction.atomic():
            spoil()
            assert verify(session).problems == [problem]
            transaction.set_rollback(True)
    assert verify(session).problems == []


def test_an_automatic_revision_that_is_replaced_unseen_leaves_no_rows(agent, provider, policy, user):
    turn(agent, provider, steps=9)
    policy(trigger_tokens=12_000)
    agent.say("Next.")
    settle(user)
    session = session_of(user)
    assert session.folds.get().revision.automatic
    reviews.approve(reviews.dry_run(session.pk, user), user)
    assert list(session.tiers.values_list("revision__number", "revision__state")) == [(2, "approved")]
    assert (session.folds.count(), verify(session).problems) == (1, [])
