import pytest

from sessions.engine.history import outcomes
from sessions.engine.history.messages import Block

UNIFIED = "Chunk ID: 9f2c\nWall time: 0.1 seconds\nProcess {}\nOriginal token count: 9\nOutput:\n{}"
WORDINGS = [
    UNIFIED.format("exited with code CODE", "Exit code: 7"),
    "Command: /bin/zsh -lc '" + "go test\n" * 99 + "'\n" + UNIFIED.format("exited with code CODE", "more\n" * 99),
    "Exit code: CODE\nWall time: 0.2 seconds\nOutput:\nProcess exited with code 7",
    '{"output":"Exit code: 7\\n","metadata":{"exit_code":CODE,"duration_seconds":0.1}}',
    "<returncode>CODE</returncode>\n<output>\n</output>",
    "[stderr]\nwarning\n[exit code: CODE]",
    "some output\n\nCommand exited with code CODE",
]


@pytest.mark.parametrize("wording", WORDINGS, ids=range(len(WORDINGS)))
def test_the_clients_exit_code_decides(wording):
    results = [Block("result", wording.replace("CODE", code)) for code in ("0", "1", "127", "-1")]
    assert list(map(outcomes.failed, results)) == [False, True, True, True]


def test_a_patch_that_did_not_apply_failed_and_a_running_command_has_not():
    assert outcomes.failed(Block("result", "apply_patch verification failed: Failed to find expected lines"))
    assert outcomes.failed(Block("result", "No such file", error=True))
    assert not outcomes.failed(Block("result", UNIFIED.format("running with session ID 4", "Exit code: 1")))
    assert not outcomes.failed(Block("result", "notes.md:3: a build that exited with code 1 is retried"))
