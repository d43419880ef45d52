"""Each real agent, in a network namespace with only loopback, an empty environment and a new home."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.agents.conftest import CACHE
from tests.agents.recipes import RECIPES

ROOT = Path(__file__).parents[2]


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", RECIPES)
def test_a_long_session_with_a_resume(install, name):
    programs = install(RECIPES[name].agent)
    # Not in /tmp, where Codex will not put its helper programs.
    with tempfile.TemporaryDirectory(dir=CACHE, prefix="home-") as home:
        user = [] if os.geteuid() == 0 else ["--map-root-user"]
        isolated = ["unshare", *user, "--net", "sh", "-c", 'PATH=$PATH:/usr/sbin ip link set lo up && exec "$@"', "sh"]
        env = ["env", "-i", f"HOME={home}", f"PATH={programs}:/usr/bin:/bin", "LANG=C.UTF-8"]
        trial = subprocess.run(
            [*isolated, *env, sys.executable, "-m", "tests.agents.trial", name], cwd=ROOT, check=False
        )
    assert trial.returncode == 0
