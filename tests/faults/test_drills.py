import json
import subprocess
import sys

import pytest

from tests.faults.drill import KILLS, SESSIONS
from tests.work import SMALL


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("setup", ["team", "alone"])
def test_sessions_stay_whole_while_their_servers_are_killed(setup, tmp_path, capsys):
    with subprocess.Popen(
        [sys.executable, "-m", "tests.faults.drill", setup, tmp_path], stdout=subprocess.PIPE
    ) as drill:
        try:
            output = drill.communicate()[0]
        finally:
            drill.terminate()  # on which it stops all that it started
    assert drill.returncode == 0
    figures = json.loads(output)
    with capsys.disabled():
        print(f"\n{setup}: {json.dumps(figures)}")
    assert (figures["breaches"], figures["refusals"], figures["failed jobs"]) == ([], [], [])
    assert figures["kills"] >= KILLS and figures["jobs delivered again"] >= KILLS
    assert figures["revisions"] >= 3 * SESSIONS
    if setup == "team":
        assert figures["restarts of redis"] >= 3 and figures["restarts of postgres"] >= 3
        assert figures["sessions folded with the broker down"] == SESSIONS
        assert figures["retries with the broker down"] == 0
        assert figures["largest prompt with the broker down"] <= SMALL["window"]
