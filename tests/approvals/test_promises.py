"""The price that is promised for a fold, a release or an undo, against the stand-in's next bill."""

import random
from itertools import accumulate

import pytest

from sessions.services.archive import snapshots
from sessions.services.reports.proposals import layouts
from sessions.services.revisions import reviews
from tests.work import session_of, settle, turn

# Dollars for a million tokens, as read from the cache, as sent anew, and as written for an hour.
PRICES = {"anthropic": (0.5, 6.25, 10), "chat": (0.5, 5, 5), "responses": (0.5, 5, 5)}
MODELS = {"anthropic": "claude-opus-4-5", "chat": "gpt-5.5", "responses": "gpt-5.5"}
NEW_TOKENS = 40  # at most, of the last reply and the next message, which are written whatever the revision


def extra_dollars(provider, protocol):
    """What the last request cost above having all of its prompt read from the cache."""
    request = provider.last
    read, fresh, hour = PRICES[protocol]
    ends = accumulate(map(provider._tokens, request.pieces))
    marks = [end for end, piece in zip(ends, request.pieces, strict=True) if piece.marked]
    for_an_hour = max([0, *marks[: request.raw.count(b'"1h"')]])
    rebuilt = max(0, request.tokens - request.usage.read - NEW_TOKENS)
    return (rebuilt * (fresh - read) + max(0, for_an_hour - request.usage.read) * (hour - fresh)) / 1e6


@pytest.mark.parametrize(("protocol", "seed"), [("anthropic", 0), ("anthropic", 1), ("chat", 2), ("responses", 3)])
def test_each_price_is_within_a_tenth_of_the_next_bill_or_is_a_ceiling(
    api, make_agent, provider, user, policy, protocol, seed
):
    chance = random.Random(seed)
    policy(mode="review", short_session_steps=10**6)
    provider.long_lives = True
    agent = make_agent(protocol, model=MODELS[protocol], stream=False, system="Work with care. " * 500)
    exact = []

    def check(figures):
        agent.say("Next.")
        billed = extra_dollars(provider, protocol)
        if figures.at_most:
            assert billed <= 1.02 * figures.rebuild_cost
        else:
            assert figures.rebuild_cost == pytest.approx(billed, rel=0.1)
        exact.append(not figures.at_most)

    def approve(revision):
        figures = layouts.forecast(revision).figures
        reviews.approve(revision, user)
        check(figures)
        revision.refresh_from_db()
        return revision

    for kind in ("fold", "fold", "release", "fold"):
        turn(agent, provider, "Do this as well. " * 100, steps=chance.randrange(7, 12), lines=chance.randrange(60, 200))
        settle(user)
        session = session_of(user)
        if kind == "fold":
            latest = approve(reviews.dry_run(session.pk, user))
            continue
        shown = [piece.message for piece in snapshots.snapshot(session.pk).surface.pieces if piece.message]
        result = chance.choice([part for message in shown for part in message.parts if part.kind == "result"])
        api("POST", f"/sessions/{session.pk}/tools/context_release", {"ids": [f"T{result.item}"], "reason": "Read."})
        approve(reviews.propose_releases(session.pk, user))
    figures = reviews.undo_figures(latest)
    reviews.undo(latest, user)
    check(figures)
    assert exact[1] and not exact[-1]
