"""Looks through a task's sandbox for copies of the code that was removed."""

import shlex
from collections.abc import Sequence
from pathlib import PurePosixPath

from ksi.experiments.mining.checking import Dropped
from ksi.experiments.mining.removals import Removal
from ksi.sandbox.base import Sandbox

_TIMEOUT_SEC = 600
_MAX_OUTPUT_BYTES = 64 * 1024**2


def copied(sandbox: Sandbox, removals: Sequence[Removal], *, whole_system: bool) -> set[str]:
    """The keys of the removals whose code stands in a text file of this sandbox.

    All of `repo/` and the home folder is read. Elsewhere, as in a toolchain's own packages, only
    files with the name of a changed file are.
    """
    traceable = [it for it in removals if it.telltale]
    if not traceable:
        return set()
    lines = f"{sandbox.workspace}/removed-lines"
    sandbox.write(lines, "".join(f"{it.telltale}\n" for it in traceable).encode())
    grep = f"grep -IohFf {shlex.quote(lines)}"
    searches = [f'find . "$HOME" -type f -exec {grep} {{}} +']
    if whole_system:
        names = {PurePosixPath(path).name for it in traceable for path in it.files}
        named = " -o ".join(f"-name {shlex.quote(name)}" for name in sorted(names))
        skipped = rf"\( -path /proc -o -path /sys -o -path {sandbox.workspace} \) -prune"
        searches.append(rf"find / {skipped} -o -type f \( {named} \) -exec {grep} {{}} +")
    # The first line shows that this sandbox's programs can find anything at all.
    probe = f"find {shlex.quote(lines)} -exec {grep} {{}} + | grep -q ."
    result = sandbox.run(
        f"export LC_ALL=C; {probe} && {{ {'; '.join(searches)}; }} | sort -u",
        timeout_sec=_TIMEOUT_SEC,
        max_output_bytes=_MAX_OUTPUT_BYTES,
    )
    if result.exit_code:
        raise Dropped("the search for copies of the code failed", result.stderr, is_final=False)
    found = set(result.stdout.split("\n"))
    return {it.key for it in traceable if it.telltale in found}
