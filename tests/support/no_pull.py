"""Puts no_pull.sh in the place of each container engine."""

import os
import shutil
from pathlib import Path


def guard_engines(folder):
    for name in ("docker", "podman"):
        if real := shutil.which(name):
            stand_in = Path(shutil.copy(Path(__file__).with_suffix(".sh"), Path(folder, name)))
            stand_in.chmod(0o755)
            Path(folder, f"{name}.real").write_text(real)
    os.environ["PATH"] = f"{folder}{os.pathsep}{os.environ['PATH']}"
