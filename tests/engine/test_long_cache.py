"""The one-hour cache is asked for while it pays, and not once the usage shows that it does not."""

import pytest
from msgspec import structs

from sessions.engine.conditions.meter import Usage
from sessions.engine.history.messages import Head
from sessions.engine.history.surface import Surface
from sessions.engine.planning import timing
from sessions.engine.planning.observations import LONG_CACHE_OFF_STEPS, observe
from tests.engine.talk import Talk

HEAD = 10_000
QUICK = 10
PAUSE = 900
NIGHT = 30_000


class Billing:
    """A provider that caches the head for five minutes, or for `long_life` seconds when asked for an hour."""

    def __init__(self, long_life=3600, caches=True):
        self.talk = Talk()
        self.situation = self.talk.situation()
        self.situation.meter.at = 0
        self.now = self.talk.now
        self.long_life = long_life
        self.caches = caches
        self.entries = {}
        self.long_writes = 0
        self.send(QUICK)

    def send(self, after, head=b"same"):
        """Returns whether the head was read from the cache."""
        self.now += after
        surface = Surface(self.talk.ledger, Head(head, HEAD), False, self.talk.history)
        situation = structs.replace(self.situation, surface=surface, now=self.now)
        used, life = self.entries.get(head, (0, 0))
        hit = self.caches and self.now - used <= life
        for_an_hour = not hit and timing.long_cache_pays(situation)
        if not hit:
            life = self.long_life if for_an_hour else 300
        self.entries[head] = self.now, life
        self.long_writes += for_an_hour
        observe(situation, "model", Usage(HEAD + 50, HEAD * hit, HEAD * (not hit), 10, HEAD * for_an_hour), 300)
        situation.meter.steps += 1
        return hit


def test_pauses_within_the_hour_are_bridged_by_one_write():
    billing = Billing()
    assert [billing.send(PAUSE) for _ in range(6)] == [False, *[True] * 5]
    assert billing.long_writes == 1


def test_nights_between_days_of_short_pauses_do_not_stop_it():
    billing = Billing()
    for _ in range(6):
        billing.send(NIGHT)
        assert billing.send(PAUSE)


@pytest.mark.parametrize("steps_to_a_head", [1, 2, 5])
def test_it_is_never_bought_for_a_head_that_keeps_changing(steps_to_a_head):
    billing = Billing()
    for n in range(30):
        billing.send(QUICK if n % 5 else PAUSE, b"%d" % (n // steps_to_a_head))
    assert billing.long_writes == 0


def test_it_is_not_bought_while_the_cache_is_not_read():
    billing = Billing(caches=False)
    for n in range(1, 30):
        billing.send(QUICK if n % 5 else PAUSE)
    assert billing.long_writes == 0


@pytest.mark.parametrize(("pause", "long_life"), [(NIGHT, 3600), (PAUSE, 300)])
def test_it_stops_after_three_writes_that_bridged_no_pause_and_is_tried_again_later(pause, long_life):
    billing = Billing(long_life)
    for _ in range(20):
        billing.send(pause)
    assert billing.long_writes == 3
    for _ in range(LONG_CACHE_OFF_STEPS):
        billing.send(QUICK)
    billing.send(pause)
    assert billing.long_writes == 4
