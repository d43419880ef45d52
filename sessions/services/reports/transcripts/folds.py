"""A session's tier indexes and releases, newest first, read from their rows."""

from django.db.models import QuerySet

from sessions.models import Release, TierIndex


def tiers(session_id: int) -> QuerySet[TierIndex]:
    found = TierIndex.objects.filter(session=session_id).select_related("revision", "fold", "summary")
    return found.defer("revision__packed").order_by("-revision__number")


def releases(session_id: int) -> QuerySet[Release]:
    found = Release.objects.filter(session=session_id).select_related("revision")
    return found.defer("revision__packed").order_by("-revision__number", "item")
