"""What a learner is told about a task that `ksi mine` made."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from ksi.errors import WorkspaceError
from ksi.files.exported import without_exports
from ksi.tasks.protection import matches
from ksi.text import clip
from ksi.workspace import checkouts

_INTRODUCTION = """\
These tasks were made from one repository, by going back to before a fix or by removing a \
function's body. Each task's bug is already mended in today's code, and its function is there. \
Your reader works on today's code, on other problems. So write only what is true today, and never \
what a task lacked or how it was solved. Worth a line is what a newcomer would spend steps on or \
get wrong: which file holds what, where its tests are, the project's conventions, and traps. What \
opening the file would show is not."""
# In the order of their worth, since a small window cuts them short.
_GUIDES = (
    *("/AGENTS.md", "/CLAUDE.md", "[Cc][Oo][Nn][Tt][Rr][Ii][Bb][Uu][Tt][Ii][Nn][Gg]*"),
    *("PULL_REQUEST_TEMPLATE*", "pull_request_template*", "/.pre-commit-config.yaml"),
    *("/.gitlab-ci.yml", "/.circleci/config.yml", "/tox.ini", "/Makefile"),
)
_WORKFLOWS = ".github/workflows/"
_GUIDE_CHARS, _ALL_GUIDES_CHARS, _MOST_GUIDES = 4_000, 14_000, 12
_PROSE = (".md", ".rst", ".adoc")
_ENTRY_FOLDERS = ("changelog.d/", "changelog/", "changes/", "newsfragments/", ".changeset/")


def is_documentation(path: str) -> bool:
    """Whether this is a page of documentation, or an entry of a changelog."""
    return path.endswith(_PROSE) or path.startswith(("docs/", *_ENTRY_FOLDERS))


def companion_of(path: str) -> str:
    """The folder of a changelog that has a file for each entry, and else the path itself."""
    return next((it for it in _ENTRY_FOLDERS if path.startswith(it)), path)


@cache
def background(repository: Path) -> str:
    """Where the tasks come from, then the guides and CI files of the checked-out commit."""
    try:
        guides = clip("\n\n".join(_guides(repository)), _ALL_GUIDES_CHARS)
    except WorkspaceError:  # A resumed run needs no checkout.
        guides = ""
    return f"{_INTRODUCTION}\n\n{guides}".strip()


def real_change(
    message: str, start: Mapping[str, str], solved: Mapping[str, object], *, with_code: bool
) -> str:
    """A commit as a diff. Without `with_code`, only its documentation is shown in full."""
    parts = [f"The maintainers' own commit: {message}"] if message else []
    for path, text in solved.items():
        if isinstance(text, str) and (with_code or is_documentation(path)):
            old, new = start.get(path, "").splitlines(), text.splitlines()
            parts.append("\n".join(difflib.unified_diff(old, new, path, path, lineterm="")))
        else:
            parts.append(f"It changed {path}")
    return "\n".join(parts) if message or with_code else ""


def texts_at(repository: Path, commit: str, paths: Mapping[str, object]) -> dict[str, str]:
    """Those of the paths that the commit has. Nothing, if the checkout is gone."""
    try:
        files = checkouts.files_at(repository, commit)
        found = checkouts.contents({path: files[path] for path in paths if path in files})
        return {path: data.decode(errors="replace") for path, data in found}
    except WorkspaceError:
        return {}


def _guides(repository: Path) -> Iterator[str]:
    files = checkouts.files_at(repository, "HEAD")
    near_top = [path for path in sorted(files) if path.count("/") <= 2]
    paths = [path for glob in _GUIDES for path in near_top if matches(path, [glob])]
    for path, data in checkouts.contents({it: files[it] for it in paths[:_MOST_GUIDES]}):
        if own := without_exports(data):
            text = clip(own.decode(errors="replace").strip(), _GUIDE_CHARS)
            yield f"The repository's {path}, as a record:\n{text}"
    workflows = {path: file for path, file in files.items() if path.startswith(_WORKFLOWS)}
    if commands := _ci_commands([data for _, data in checkouts.contents(workflows)]):
        yield f"What its CI runs, as a record:\n{clip(commands, _GUIDE_CHARS)}"


def _ci_commands(workflows: Sequence[bytes]) -> str:
    """The commands of the workflows that check a pull request, or of all if none does."""
    import yaml

    commands = []
    for workflow in [it for it in workflows if b"pull_request" in it] or workflows:
        with suppress(yaml.YAMLError, AttributeError, TypeError):
            for job in yaml.safe_load(workflow).get("jobs", {}).values():
                commands += [it["run"].strip() for it in job.get("steps", ()) if "run" in it]
    return "\n".join(dict.fromkeys(commands))
