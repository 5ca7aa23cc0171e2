"""The served text as a file, for a service that puts it into its prompts without KSI."""

from pathlib import Path

from ksi.errors import InputError
from ksi.files.exported import checksum
from ksi.files.outputs import replacing
from ksi.knowledge.formats.markdown import left_out_text
from ksi.knowledge.formats.sources import recorded_checksum, write_sources
from ksi.knowledge.selector import Selector
from ksi.knowledge.versions import ExportOptions, LessonVersion
from ksi.text import counted


def write_text(version: LessonVersion, path: Path, options: ExportOptions) -> str:
    """Write the text that every task gets, to the byte. A retrieved tail cannot be written."""
    lessons, step = version.lessons, options.step
    fixed, pool, *_ = lessons.layout(step)
    if options.everything:
        fixed, pool = [*fixed, *pool], ()
    if pool and not fixed:
        raise InputError(
            "every one of these lessons is retrieved for its task, so no text is the same for all. "
            "Serve them with load_knowledge or ksi mcp, or write them all with --all"
        )
    present = path.read_bytes() if path.is_file() else b""
    if present.strip() and checksum(present) != recorded_checksum(path) and not options.force:
        raise InputError(
            f"{path} is in the way, and is not as KSI wrote it; "
            "choose another path, or replace it with --force"
        )
    text = Selector(lessons, evidence=options.evidence).text_of(fixed, step)
    with replacing(path) as file:
        file.write(text)
    write_sources(path, fixed, checksum(text.encode(errors="replace")))
    reason = "that a search adds for each task, so this text alone was not measured"
    return counted(len(fixed), "lesson") + left_out_text(pool, reason)
