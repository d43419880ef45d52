"""The real llama-server and Ollama, from conda-forge, each running the puppet on loopback."""

import os
import shutil
import socket
import subprocess
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from tests.server import until

CACHE = Path(os.environ.get("SERVER_CACHE") or user_cache_path("foldctl-test-servers")).absolute()
# Each has a folder of its own, since Ollama crashes on llama.cpp's libraries.
PACKAGES = {"llama-server": "llama.cpp=9222=cpu*", "ollama": "ollama=0.24.0=cpu*"}
HERE = Path(__file__).parent
WINDOW = 8_192


def install():
    for program, package in PACKAGES.items():
        stamp = CACHE / program / "installed"
        if stamp.exists() and stamp.read_text() == package:
            continue
        assert shutil.which("micromamba"), "These tests install their servers with micromamba. Put it on the path."
        options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix", stamp.parent]
        subprocess.run(["micromamba", "create", *options, package], check=True)
        stamp.write_text(package)


@contextmanager
def llama_server(folder, model, strict):
    port = _free_port()
    template = "{%- set strict = true -%}" * strict + (HERE / "chat.jinja").read_text()
    (folder / "chat.jinja").write_text(template)
    command = ["llama-server", "--model", model, "--chat-template-file", "chat.jinja", "--offline", "--threads", "1"]
    command += ["--ctx-size", str(2 * WINDOW), "--parallel", "2", "--host", "127.0.0.1", "--port", str(port)]
    with _running(folder, command, {}, f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def ollama(folder, model):
    """Its log, `server.log` in the folder, says whenever it cuts a prompt."""
    url = f"http://127.0.0.1:{_free_port()}"
    env = {"OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1", "OLLAMA_DEBUG": "1", "OLLAMA_CONTEXT_LENGTH": str(WINDOW)}
    (folder / "Modelfile").write_text(f"FROM {model}\n{(HERE / 'Modelfile').read_text()}")
    with _running(folder, ["ollama", "serve"], env, url) as env:
        subprocess.run(["ollama", "create", "puppet"], cwd=folder, env=env, check=True, capture_output=True)
        yield url


@contextmanager
def _running(folder, command, env, ready):
    env = env | {"HOME": str(folder), "PATH": str(CACHE / command[0] / "bin")}
    log = folder / "server.log"
    with log.open("w") as out, subprocess.Popen(command, cwd=folder, env=env, stdout=out, stderr=out) as process:
        try:
            until(lambda: process.poll() is not None or _answers(ready), 60)
            assert process.poll() is None, log.read_text()
            yield env
        finally:
            process.terminate()


def _answers(url):
    try:
        urllib.request.urlopen(url, timeout=5).close()
    except OSError:
        return False
    return True


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as held:
        return held.getsockname()[1]
