"""Small git repositories for tests."""

import subprocess
from pathlib import Path

from ksi.workspace.writing import overlay

_SETTINGS = ("user.name=t", "user.email=t@localhost", "protocol.file.allow=always")


def git(folder, *words):
    settings = [word for each in _SETTINGS for word in ("-c", each)]
    done = subprocess.run(["git", *settings, *words], cwd=folder, check=True, capture_output=True)
    return done.stdout.decode().strip()


def commit(folder, files, message="A commit"):
    """Write the files into a repository, which is made if need be, and commit them."""
    overlay(files, Path(folder))
    if not Path(folder, ".git").exists():
        git(folder, "init", "--quiet")
    git(folder, "add", "--force", "--", *files)
    git(folder, "commit", "--quiet", "--message", message)
    return git(folder, "rev-parse", "HEAD")
