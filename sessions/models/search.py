"""What lets a search skip messages. It is made from the archive, and search is right without it."""

from django.db import models

from sessions.models.archive import Content, Session


class SearchFilter(models.Model):
    """What the search texts of `count` messages hold, from seq `first` on. Its three sets are under zstd."""

    session = models.ForeignKey(Session, models.CASCADE, related_name="search_filters", db_index=False)
    epoch = models.BigIntegerField()  # the session's when it was made; under any other, it is not used
    first = models.IntegerField()
    count = models.IntegerField()
    signs = models.BinaryField()  # each distinct run of punctuation and of characters outside ASCII
    pairs = models.BinaryField()  # a Bloom filter of the places where one word follows another
    words = models.BinaryField()  # each distinct run of ASCII letters, digits and underscores

    class Meta:
        constraints = [models.UniqueConstraint(fields=["session", "first"], name="one_search_filter")]


class SearchChunk(models.Model):
    """The words of a piece of one content, however many messages have that.

    A migration adds the database's inverted index. On SQLite, one that remakes this table must add its triggers again.
    """

    id = models.BigIntegerField(primary_key=True)  # made of the content's id and the piece's number
    content = models.ForeignKey(Content, models.CASCADE, related_name="search_chunks")
    hashes = models.TextField()  # of its words, with spaces between them
