"""`foldctl run` with an agent that npm has installed on Windows."""

import pytest

from foldctl.cli import run
from sessions.errors import Refused

ENV = {"Path": "C:\\bin"}


@pytest.mark.parametrize("prompt", ["one\ntwo", "a&b", 'say "a | b" aloud', "print %PATH%"])
def test_a_prompt_that_cmd_would_change_is_refused(prompt):
    with pytest.raises(Refused, match="batch file"):
        run._check_batch_file(["codex.CMD", prompt], ENV)
    run._check_batch_file(["codex.exe", prompt], ENV)


@pytest.mark.parametrize("prompt", ["fix a & b", "from 5% to 10%", 'openai_base_url="http://127.0.0.1:1/g/x/a~codex"'])
def test_one_that_it_would_leave_alone_is_not(prompt):
    run._check_batch_file(["codex.cmd", prompt], ENV)
