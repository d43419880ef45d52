import pytest
from django.test import Client


@pytest.fixture
def visit():
    """A client signed in as the user given."""

    def signed_in(user):
        client = Client(headers={"host": "localhost"})
        client.force_login(user)
        return client

    return signed_in


@pytest.fixture
def client(visit, user):
    return visit(user)
