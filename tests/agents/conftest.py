"""Installs the real agents, once, into a cache folder: AGENT_CACHE, or the platform's."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from platformdirs import user_cache_path

CACHE = Path(os.environ.get("AGENT_CACHE") or user_cache_path("foldctl-test-agents")).absolute()
PACKAGES = {
    "claude": ["@anthropic-ai/claude-code@2.1.358"],
    "codex": ["@openai/codex@0.177.4", "node@22.24.0"],
    "opencode": ["opencode-ai@1.19.5"],
    "opencode2": ["@opencode/cli@2.2.5"],
    "pi": ["@earendil-works/pi-coding-agent@1.11.0", "node@22.24.0"],
    "dsh": ["deepseek-harness-runtime-bin==0.2.1rc2"],
    "copilot": ["@github/copilot@1.0.102", "node@22.24.0"],
    "aider": ["aider-chat==0.86.2"],
    "qwen": ["@qwen-code/qwen-code@0.35.1", "node@22.24.0"],
    "frameworks": [
        "anthropic==2.25.0",
        "pydantic-ai-slim[anthropic,openai]==2.85.0",
        "langchain==1.7.1",
        "langchain-anthropic==1.9.3",
        "langchain-openai==1.8.11",
        "openai-agents==0.30.0",
    ],
    "vercel": ["ai@6.0.357", "@ai-sdk/anthropic@3.0.146", "@ai-sdk/openai@3.0.141", "zod@4.7.2", "node@22.24.0"],
}
FROM_PYPI = ("dsh", "aider", "frameworks")


@pytest.fixture(scope="session")
def database():
    """Each trial has a store of its own."""


@pytest.fixture(scope="session")
def install():
    def programs_of(agent):
        folder = CACHE / agent
        packages = PACKAGES[agent]
        stamp = folder / "installed"
        if not stamp.exists() or stamp.read_text().split() != packages:
            commands = [
                ["npm", "install", "--no-audit", "--no-fund", "--loglevel=error", "--prefix", folder, *packages]
            ]
            if agent in FROM_PYPI:
                commands = [[sys.executable, "-m", "venv", folder], [folder / "bin/pip", "install", "-q", *packages]]
            for command in commands:
                subprocess.run(command, check=True)
            stamp.write_text(" ".join(packages))
        return folder / ("bin" if agent in FROM_PYPI else "node_modules/.bin")

    return programs_of
