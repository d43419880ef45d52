"""The product's settings, in a home of their own, with no real provider in reach.

TEST_POSTGRES_URL names a server on which each test process makes a database; TEST_REDIS_URL, a Redis to use.
"""

import atexit
import os
import shutil
import tempfile

HOME = tempfile.mkdtemp(prefix="foldctl-tests-")
atexit.register(shutil.rmtree, HOME, ignore_errors=True)
for name in [name for name in os.environ if name.startswith("FOLDCTL_") or name in ("DATABASE_URL", "REDIS_URL")]:
    if name != "FOLDCTL_LOG_FORMAT":
        del os.environ[name]
for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "PI_CODING_AGENT_DIR", "DSH_HOME"):  # they lead to real logs
    os.environ.pop(name, None)
os.environ["FOLDCTL_HOME"] = HOME
for name in ("ANTHROPIC", "OPENAI", "DEEPSEEK"):
    os.environ[f"FOLDCTL_UPSTREAM_{name}"] = "http://127.0.0.1:0"

if postgres := os.environ.get("TEST_POSTGRES_URL"):
    from tests.backends import new_database

    os.environ["DATABASE_URL"] = new_database(postgres)
if redis := os.environ.get("TEST_REDIS_URL"):
    os.environ["REDIS_URL"] = f"{redis}/{os.environ.get('PYTEST_XDIST_WORKER', 'gw9').removeprefix('gw')}"

from foldctl.settings import *  # noqa: E402, F403
