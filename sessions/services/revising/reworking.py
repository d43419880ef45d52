"""Acting on proposals from their page: a new cut, a pin, or a verdict on several."""

from django.contrib.auth.models import User

from sessions.errors import Refused, Stale
from sessions.models import Revision
from sessions.services.browsing import proposals
from sessions.services.revising import reviewing


def move_cut(revision: Revision, user: User, position: int) -> Revision:
    """Propose the fold again, cut at this one of its layout's `cuts`."""
    _check_open(revision)
    if position >= len(cuts := proposals.lay_out(revision).cuts):
        raise Refused("A fold cannot be cut there.")
    return reviewing.dry_run(revision.session_id, user, revision.branch.number, cuts[position])


def pin(revision: Revision, user: User, item: int, pinned: bool) -> Revision | None:
    """Change a pin, and propose the revision anew. A summary is written again by a job, so there is none yet."""
    _check_open(revision)
    fold, branch = proposals.lay_out(revision).change.fold, revision.branch.number
    reviewing.pin(revision.session_id, user, item, pinned)
    if fold is None:
        return reviewing.propose_releases(revision.session_id, user, branch)
    if fold.summary:
        reviewing.compact_now(revision.session_id, user, branch)
        return None
    return reviewing.dry_run(revision.session_id, user, branch, fold.cut)


def decide(revisions: list[Revision], user: User, approve: bool) -> list[Refused]:
    """Approve or reject each. One that has gone stale does not hold up the others."""
    refusals = []
    for revision in revisions:
        try:
            (reviewing.approve if approve else reviewing.reject)(revision, user)
        except Refused as refusal:
            refusals.append(refusal)
    return refusals


def _check_open(revision: Revision) -> None:
    if revision.state != Revision.State.PROPOSED:
        raise Stale("Revision {revision} is no longer waiting for a decision.", revision=revision.number)
