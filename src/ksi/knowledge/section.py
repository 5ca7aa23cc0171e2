"""KSI's marked section in a file of the user's, such as AGENTS.md."""

import re

BEGIN, END = "<!-- ksi:lessons:begin -->", "<!-- ksi:lessons:end -->"
USUAL_FILES = ("AGENTS.md", "CLAUDE.md")
# With the line ends that an export adds around it.
_SECTION = re.compile(rf"(?:^\r?\n)?^{BEGIN}.*?^{END}(?:\r?\n)?".encode(), re.M | re.S)


def without_section(content: bytes) -> bytes:
    return _SECTION.sub(b"", content)
