"""Each real agent, in a network namespace with only loopback, an empty environment and a new home."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.agents.background import STARTS
from tests.agents.conftest import CACHE
from tests.agents.frameworks import LOOPS
from tests.agents.recipes import RECIPES
from tests.agents.scenes import SCENES

ROOT = Path(__file__).parents[2]
AGENTS = [name for name, recipe in RECIPES.items() if name == recipe.package]
pytestmark = pytest.mark.timeout(900)


def isolated(programs, module, name):
    # Not in /tmp, where Codex will not put its helper programs.
    with tempfile.TemporaryDirectory(dir=CACHE, prefix="home-") as home:
        user = [] if os.geteuid() == 0 else ["--map-root-user"]
        apart = ["--net", "--pid", "--fork", "--mount-proc"]  # a daemon that an agent leaves ends with the trial
        offline = ["unshare", *user, *apart, "sh", "-c", 'PATH=$PATH:/usr/sbin ip link set lo up && "$@"; exit', "sh"]
        env = ["env", "-i", f"HOME={home}", f"PATH={programs}:/usr/bin:/bin", "LANG=C.UTF-8", f"PYTHONPATH={ROOT}"]
        trial = subprocess.run(
            [*offline, *env, sys.executable, "-m", f"tests.agents.{module}", name], cwd=ROOT, check=False
        )
    return trial.returncode


@pytest.mark.parametrize("name", RECIPES)
def test_a_long_session_with_a_resume(install, name):
    assert isolated(install(RECIPES[name].package), "trial", name) == 0


@pytest.mark.parametrize("name", SCENES)
def test_what_the_user_said_in_a_terminal_outlives_two_folds(install, name):
    assert isolated(install(SCENES[name].recipe.agent), "dialogue", name) == 0


@pytest.mark.parametrize("name", STARTS)
def test_a_background_command_is_listed_after_folds_until_it_ends(install, name):
    programs = str(install(RECIPES[name].package))
    if name == "dsh":
        sandbox = shutil.which("bwrap") or pytest.skip("DSH runs no command without a sandbox: install bubblewrap")
        programs += f":{Path(sandbox).parent}"
    assert isolated(programs, "background", name) == 0


@pytest.mark.parametrize("agent", AGENTS)
def test_an_agents_own_logs_give_the_bill_after_a_rewind_a_fork_and_a_compaction(install, agent):
    assert isolated(install(agent), "logs", agent) == 0


@pytest.mark.parametrize("agent", AGENTS)
def test_a_model_can_search_what_its_agent_compacted_away(install, agent):
    assert isolated(install(agent), "compaction", agent) == 0


@pytest.mark.parametrize("agent", AGENTS)
def test_the_connect_pages_set_up(install, agent):
    assert isolated(install(agent), "connect", agent) == 0


@pytest.mark.parametrize("name", [*AGENTS, "claude-login", "codex-login", "pi-login"])
def test_an_enabled_agents_plain_command_goes_through_the_gateway(install, name):
    assert isolated(install(name.removesuffix("-login")), "enabled", name) == 0


@pytest.mark.parametrize("name", LOOPS)
def test_a_frameworks_tool_loop_is_one_session(install, name):
    assert isolated(install(LOOPS[name].package), "frameworks", name) == 0


@pytest.mark.parametrize("agent", ["aider", "qwen"])
def test_the_manuals_recipe(install, agent):
    assert isolated(install(agent), "manual", agent) == 0


@pytest.mark.parametrize("agent", ["opencode", "opencode2"])
def test_opencode_on_a_subscription_gets_the_tools_over_mcp(install, agent):
    assert isolated(install(agent), "opencode_login", agent) == 0
