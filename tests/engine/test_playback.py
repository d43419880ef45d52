from msgspec import structs

from sessions.engine.history.ledger import Applied, Edited, Ledger, Note, Omitted, Rounds, Undone
from sessions.engine.history.messages import Head
from sessions.engine.history.surface import Surface
from sessions.engine.insights.playback import Bill, Playback
from tests.engine.talk import Talk


def seqs(messages):
    return [message.seq for message in messages]


def test_each_request_is_as_if_built_afresh_in_whatever_order_they_are_visited():
    talk = Talk(tools=False)
    talk.work(30)
    talk.fold()
    fold = talk.ledger.entries[0]
    slots = seqs(talk.history)
    pruned = structs.replace(talk.user("[cleared]"), slot=4)
    archive = [*talk.history[:-1], pruned]
    hidden = talk.say("A hidden round.")
    archive.append(hidden)
    assert isinstance(fold, Applied)
    entries = [
        Note(2, "ahead", 5), Note(2, "behind", 5), Edited(4, pruned.seq), Rounds((7,), (hidden.seq,)), Omitted((1, 2)),
        fold, Undone(fold.revision),
    ]  # fmt: skip
    moments = [(1, 1), (1, 3), (2, 3), (2, 5), (3, 7), (4, 9), (5, 9), (6, 59), (7, 59), (7, 11), (2, 11)]

    playback = Playback(archive, entries, slots)
    for count, length in moments:
        sent = playback.sent(Bill(entries=count, length=length))
        ledger = Ledger(archive, entries[:count])
        afresh = Surface(ledger, Head(), False, ledger.history(slots)[:length])
        assert sent.history == afresh.history
        assert sent.pieces == afresh.pieces


def test_a_note_on_a_new_message_does_not_build_the_surface_again():
    talk = Talk()
    talk.work(2)
    playback = Playback(talk.history, [Note(2, "one", 5), Note(4, "two", 5)], seqs(talk.history))
    first = playback.sent(Bill(entries=1, length=3))
    assert playback.sent(Bill(entries=2, length=5)) is first


def test_a_hidden_round_is_in_its_own_request_only():
    talk = Talk()
    hidden = talk.say("A hidden round.")
    playback = Playback(talk.history, [], [0])
    plain = Bill(length=1)
    after_round = Bill(length=1, hidden=[hidden.seq])
    assert seqs(playback.sent(plain)) == [0]
    assert playback.reply(plain, after_round) == [hidden]
    assert seqs(playback.sent(after_round).line) == [0, 1]
    assert seqs(playback.sent(after_round).line) == [0, 1]


def test_a_reply_ends_at_the_users_message_or_where_the_next_request_ends():
    talk = Talk()
    talk.say("One.")
    talk.say("Two.")
    talk.user("Go on.")
    playback = Playback(talk.history, [], seqs(talk.history))
    first = Bill(length=1)
    playback.sent(first)
    assert seqs(playback.reply(first, Bill(length=4))) == [1, 2]
    assert seqs(playback.reply(first, Bill(length=2))) == [1]
    assert seqs(playback.reply(first, first)) == [1, 2]
