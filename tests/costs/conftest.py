from tests.api.conftest import api
from tests.importing.conftest import load
from tests.pages.conftest import client, visit

__all__ = ["api", "client", "load", "visit"]
