"""Repeating purges on a backup's data, when all that is known of their secrets is keyed hashes."""

from collections.abc import Collection

from django.contrib.auth.models import User
from django.db.models import Max
from more_itertools import sliced

from sessions.models import AuditEntry, Content, Job, Secret
from sessions.protocols import blanks
from sessions.services import jobs
from sessions.services.archive import contents, rewrites
from sessions.services.archive.redaction import Scrubber
from sessions.services.retention import purges
from sessions.services.transfer import staging
from sessions.services.transfer.restrictions import PurgeRule


def repeat(rules: Collection[PurgeRule]) -> None:
    """For a store that nothing else uses. It leaves no rule or audit entry: the restore brings the original ones."""
    Job.objects.filter(state=Job.State.RUNNING).update(state=Job.State.QUEUED)  # or a purge would wait for them
    last = {model: model.objects.aggregate(last=Max("pk"))["last"] or 0 for model in (Secret, AuditEntry)}
    for user in User.objects.filter(username__in={rule.user for rule in rules}):
        staging.discard_all(user.pk)
        scrubber = Scrubber(rule.row(user.pk) for rule in rules if rule.user == user.username)
        for secret in sorted(_secrets_held(user, scrubber), key=len, reverse=True):
            purges.purge(user, secret)
    for model, pk in last.items():
        model.objects.filter(pk__gt=pk).delete()


def _secrets_held(user: User, scrubber: Scrubber) -> set[str]:
    """A hash finds only a whole copy. With that in hand, a purge finds the parts that were cut from it too."""
    found = set[str]()

    def look(text: str) -> str:
        scrubber.text(text, on_secret=found.add)
        return text

    for some in sliced(list(Content.objects.filter(owner=user).values_list("pk", flat=True)), contents.BATCH):
        for _, raw in contents.load(some).values():
            blanks.edited(raw, look)
    for session in user.agent_sessions.all():
        rewrites.derived(session, look, save=False)
        rewrites.files(session, look)
    jobs.forget_quoting(user.pk, lambda report: scrubber.text(report) != report)
    return found
