"""Small helpers that keep text inside a budget."""

import hashlib
import re
from collections.abc import Sequence

# Code and JSON run near three characters a token, so prose errs on the safe side.
CHARS_PER_TOKEN = 3
# What is assumed of a model whose context window is not known.
USUAL_CONTEXT_TOKENS = 128_000
_SHORT_LINE = 20
# A data URL, or bare base64 that starts as a PNG, JPEG, GIF, WebP or PDF file does.
_ATTACHMENT = re.compile(
    r"(?:data:([\w/+.-]+);base64,|iVBORw0KGgo|/9j/|R0lGOD|UklGR|JVBERi0)[A-Za-z0-9+/]{40,}=*"
)


def estimate_tokens(text: str) -> int:
    return -(-len(text) // CHARS_PER_TOKEN)


def clip(text: str, limit: int) -> str:
    """Return at most `limit` characters: the head and the tail, with a notice between."""
    if len(text) <= limit:
        return text
    notice = "\n[... cut ...]\n"
    room = limit - len(notice)
    if room < 2:
        return text[: max(limit, 0)]
    return text[: room - room // 2] + notice + text[-(room // 2) :]


def without_attachments(text: str) -> str:
    """Name each image or file that the text holds as base64, in place of its content."""
    return _ATTACHMENT.sub(lambda found: f"[{found[1] or 'image or file'}, left out]", text)


def without_lines_of(served: str, text: str) -> str:
    """Remove from the text each line that `served` has, as it is or inside a longer line."""
    lines = set(filter(None, map(str.strip, served.splitlines())))
    text = text.replace(served.strip(), "") if len(lines) > 1 else text
    kept = "".join(each for each in text.splitlines(keepends=True) if each.strip() not in lines)
    for line in sorted((each for each in lines if len(each) > _SHORT_LINE), key=len, reverse=True):
        kept = kept.replace(line, "")
    return kept.strip()


def well_formed(text: str) -> str:
    """Replace lone surrogates, which JSON can carry and UTF-8 cannot."""
    return text.encode(errors="replace").decode()


def digest(*parts: object) -> str:
    """A stable hexadecimal hash of the parts."""
    joined = "\0".join(str(part) for part in parts)
    return hashlib.sha256(joined.encode(errors="backslashreplace")).hexdigest()


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Sequence[object], most: int) -> str:
    """Name the first few items, and count the rest."""
    named = ", ".join(map(str, items[:most]))
    return f"{named} and {len(items) - most} more" if len(items) > most else named


def dollars(cost_usd: float | None) -> str:
    if cost_usd is None:
        return "unknown"
    return f"${cost_usd:.4f}" if 0 < cost_usd < 0.1 else f"${cost_usd:,.2f}"


def share(part: int, whole: int) -> str:
    """Format a count with its percentage. Only none is 0%, and only all is 100%."""
    if not whole:
        return "-"
    percent = f"{part / whole:.0%}"
    if 0 < part < whole:
        percent = {"0%": "<1%", "100%": ">99%"}.get(percent, percent)
    return f"{part}/{whole} ({percent})"
