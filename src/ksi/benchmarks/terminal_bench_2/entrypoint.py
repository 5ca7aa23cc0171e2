"""Harbor lets an image's entrypoint run, with an idle command. KSI's containers skip it."""

import json
import re
import shlex
from pathlib import Path

from ksi.files.inputs import read_text

_IDLE = ("sh", "-c", "sleep infinity")
_STAGE = re.compile(r"^[ \t]*FROM[ \t]+(?:--\S+[ \t]+)*\S+(?:[ \t]+AS[ \t]+\S+)?\s*$", re.I | re.M)
_ENTRYPOINT = re.compile(r"^[ \t]*ENTRYPOINT[ \t]+([^=\s].*)", re.I | re.M)


def entrypoint_command(dockerfile: Path) -> str:
    """What the entrypoint of the Dockerfile's last stage runs. Empty if it sets none."""
    text = re.sub(r"\\[ \t]*\n", "", read_text(dockerfile)) if dockerfile.is_file() else ""
    *_, argument = "", *_ENTRYPOINT.findall(_STAGE.split(text)[-1])
    words = _words(argument) if argument else []
    return shlex.join([*words, *_IDLE]) if any(words) else ""


def _words(argument: str) -> list[str]:
    """As for Docker, whatever is not a JSON list is a shell command."""
    try:
        words = json.loads(argument)
    except ValueError:
        words = None
    return [*map(str, words)] if isinstance(words, list) else ["/bin/sh", "-c", argument]
