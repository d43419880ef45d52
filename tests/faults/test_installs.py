"""The package as a user gets it: installed outside the checkout, on each Python that can be found."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.server import Server
from tests.standin import Agent
from tests.team.visitor import Visitor
from tests.work import turn

ROOT = Path(__file__).parents[2]
PAGES = ("/", "/sessions/", "/sessions/1/", "/sessions/1/archive/", "/policy/", "/settings/data/", "/api/docs")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def interpreter(version):
    """On PATH, or among pyenv's. A pyenv shim may be there and still not run."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    for path in filter(None, [shutil.which(f"python{version}"), *pyenv.glob(f"versions/{version}.*/bin/python")]):
        if subprocess.run([path, "--version"], capture_output=True).returncode == 0:
            return path
    return pytest.skip(f"Python {version} is not installed.")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Of the last commit, as the git address is."""
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, f"git+{ROOT.as_uri()}")
    return next(folder.glob("*.whl"))


@pytest.mark.timeout(900)
@pytest.mark.parametrize("version", ["3.11", "3.13"])
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_serves_styled_pages_and_folds_a_session(source, version, wheel, provider, tmp_path, monkeypatch):
    run(interpreter(version), "-m", "venv", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    run(python, "-m", "pip", "install", wheel if source == "wheel" else f"git+{ROOT.as_uri()}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setattr(sys, "executable", str(python))
    assert run(python, "-c", "import foldctl; print(foldctl.__file__)").startswith(str(tmp_path))

    with Server(tmp_path / "home", **provider.env) as server, Visitor(server.url) as visitor:
        url = run(tmp_path / "venv/bin/foldctl", "url", "anthropic", env=server.env).strip()
        agent = Agent(url, model="claude-opus-4-5")
        provider.binds = False
        turn(agent, provider, "Read it all.", steps=20, lines=1_000)
        assert "[fold-index]" in provider.last.text and provider.refusals == []
        server.command("verify")

        visitor.get(server.command("login").stdout.strip())
        pages = [visitor.get(path) for path in PAGES]
        assert [page.status_code for page in pages] == [200] * len(PAGES)
        assets = {path for page in pages for path in re.findall(r'(?:href|src)="(/static/[^"#]+)', page.text)}
        assert {visitor.get(path).status_code for path in assets} == {200}
        assert "--accent" in visitor.get("/static/foldctl.css").text and "/static/foldctl.css" in assets
        assert "会话" in visitor.get("/sessions/", headers={"accept-language": "zh-CN"}).text
