"""The project that a folder belongs to. A repository's worktrees are one project, under its main folder's name."""

import os
import re
from contextlib import suppress
from pathlib import Path

from django.contrib.auth.models import User

# Claude Code makes its worktrees here, so their paths tell even after they have been removed.
CLAUDE_WORKTREE = re.compile(r"[/\\]\.claude[/\\]worktrees[/\\][^/\\]+")
# A worktree's `.git` is a file that names a folder in the repository, which may be a bare one.
GIT_LINK = re.compile(r"gitdir: (?P<repository>.+?)(?:/\.git|/\.bare)?/worktrees/[^/\n]+\n?")
LONGEST_LINK = 4096


def of(folder: str, user_id: int) -> str:
    """The folder that stands in the main worktree where this one stands in its own.

    Only an admin's sessions may have this machine's folders looked at.
    """
    if User.objects.filter(pk=user_id, is_superuser=True).exists():
        with suppress(OSError, ValueError):
            folder = _in_main_worktree(folder)
    return CLAUDE_WORKTREE.sub("", folder)


def _in_main_worktree(folder: str) -> str:
    path = Path(folder)
    if not path.is_absolute() or folder.startswith(("//", "\\\\")):  # on Windows, that is another machine
        return folder
    top = next((each for each in (path, *path.parents) if (each / ".git").exists()), None)
    if top is None or not (top / ".git").is_file():
        return folder
    with (top / ".git").open() as file:
        link = GIT_LINK.fullmatch(file.read(LONGEST_LINK))
    return os.path.normpath(top / link["repository"] / path.relative_to(top)) if link else folder
