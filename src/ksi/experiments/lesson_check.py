"""Checks lessons about a repository against its present checkout.

Code settles whether a lesson's files are there and its commands work. A model reads the files only
if they have changed since the lesson was learned or last checked.
"""

import json
import logging
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from ksi.config.settings import GenerationConfig
from ksi.errors import InputError, ProviderConfigError, WorkspaceError
from ksi.eval.reports import feedback_from, read_report
from ksi.files.inputs import read_json, read_text
from ksi.knowledge.formats import is_folder_or_bundle, read_lessons
from ksi.knowledge.formats.sources import record_path, update_record
from ksi.knowledge.lesson_set import LessonSet
from ksi.knowledge.privacy import task_hash
from ksi.knowledge.reply_shapes import asking_for
from ksi.knowledge.versions import LessonVersion
from ksi.memory.records import Lesson
from ksi.memory.store import Experiment
from ksi.memory.tasks import StoredTask, stored_tree
from ksi.models import TaskSpec
from ksi.orchestrator.lifecycle import open_run
from ksi.orchestrator.options import LESSON_CHECK_FLAGS, complete
from ksi.orchestrator.run import Run
from ksi.orchestrator.setup.stored_settings import stored_flags
from ksi.orchestrator.task_check import task_sandbox
from ksi.report.terminal import command_line
from ksi.report.verdict import spend_text
from ksi.sandbox.base import WORKSPACE, Sandbox
from ksi.sandbox.toolchains import toolchains_for
from ksi.tasks.protection import matches
from ksi.text import clip, digest
from ksi.text.redaction import scrub
from ksi.workspace.checkouts import root_of
from ksi.workspace.starting import starting_tree
from ksi.workspace.trees import Origin, Tree, files_of

log = logging.getLogger(__name__)

_COMMAND_SEC = 600
_MAX_OUTPUT_BYTES, _DETAIL_CHARS = 2 * 1024**2, 400
_PLACEHOLDER = re.compile(r"<\w[\w -]*>")


class Claim(BaseModel):
    """A lesson, and what it rests on.

    `files` has a hash of each path, and `checkout` one of all files, from when the lesson was last
    known to hold. If a model has read those very files and found it false, `refuted` says why.
    Unless the lesson `names_files`, they are those of its tasks, and need not be there any more.
    """

    text: str
    conditions: str = ""
    subject: str
    """A hash of all that the lesson says, which outlasts the text of one that was left out."""
    files: dict[str, str] = {}
    names_files: bool = True
    commands: list[str] = []
    checkout: str = ""
    refuted: str = ""


class Claims(BaseModel):
    """What stands beside an export, so that it can be checked later without its experiment."""

    setup: str | None = None
    image: str | None = None
    model: str | None = None
    claims: dict[str, Claim] = {}

    @classmethod
    def beside(cls, export: Path) -> "Claims":
        if not (path := record_path(export)).exists():
            return cls()
        try:
            return cls.model_validate(read_json(path))
        except ValidationError as error:
            raise InputError(f"{path} is damaged. Delete it, and export again") from error

    def write_beside(self, export: Path) -> None:
        update_record(export, json.loads(scrub(self.model_dump_json())))


@dataclass(frozen=True)
class Finding:
    """`outcome` is `unsettled` if a model is needed and there is none."""

    lesson_id: str
    text: str
    outcome: Literal["holds", "stale", "unsettled"]
    reason: str = ""


class _Reply(BaseModel):
    model_config = asking_for("reason", "holds", "files", "commands")

    reason: str
    holds: bool
    files: list[str] = []
    commands: list[str] = []


def _repository_task(experiment: Experiment) -> TaskSpec | None:
    """One of the tasks, if they all start from commits of one checkout."""
    first = None
    for task_id in experiment.tasks.by_id:
        task = experiment.tasks.spec(task_id)
        first = first or task
        folder = task.metadata.get("repo_path")
        if "repo_commit" not in task.metadata or folder != first.metadata["repo_path"]:
            return None
    return first


def claims_of(
    lessons: Sequence[Lesson], known: Mapping[str, Claim], experiment: Experiment | None = None
) -> dict[str, Claim]:
    """The claims of those lessons that rest on something. One that is `known` is taken as it is.

    With their `experiment`, files are hashed as the lesson's tasks had them. A lesson that names
    none rests on those that it mentions and that its tasks changed, whose bugs it may describe.
    """
    claims = {}
    for lesson in lessons:
        paths, trees = [*map(_plain_path, lesson.files)], []
        if experiment and (tasks := _tasks_behind(lesson, experiment)):
            trees = [files_of(stored_tree(experiment.database, it)) for it in tasks]
            specs = (experiment.tasks.spec(it.id).metadata for it in tasks)
            solved = (path for it in specs for path in it.get("reference_files", ()))
            words = (_plain_path(it.strip("`'\"(),;").rstrip(".`")) for it in lesson.text.split())
            mentioned = [word for word in words if any(word in tree for tree in trees)]
            paths = paths or [*dict.fromkeys([*mentioned, *solved])]
        hashes = {path: {_hash(tree, path) for tree in trees} for path in paths}
        note = LessonSet(form="plain").entry(lesson)
        claim = Claim(
            text=lesson.text,
            conditions=note.removeprefix(lesson.text.strip()),
            subject=digest(note, lesson.files, lesson.commands)[:12],
            files={path: it.pop() if len(it) == 1 else "" for path, it in hashes.items()},
            names_files=bool(lesson.files),
            commands=[*lesson.commands],
        )
        earlier = known.get(lesson.id)
        if earlier and earlier.subject == claim.subject:
            claim = earlier.model_copy(update={"text": claim.text, "conditions": claim.conditions})
        if claim.files or claim.commands:
            claims[lesson.id] = claim
    return claims


def _tasks_behind(lesson: Lesson, experiment: Experiment) -> list[StoredTask]:
    """Those that it cites, or else all that its author read."""
    tasks, cited = experiment.tasks.by_id.values(), {it.task_id for it in lesson.evidence}
    read = (it for it in tasks if task_hash(it.visible_text) in lesson.sources)
    return [it for it in tasks if it.id in cited] or [*read]


def claims_in(export: Path, recorded: Claims) -> dict[str, Claim]:
    """The claims that an exported file or folder makes now, after any edits."""
    if is_folder_or_bundle(export):
        return claims_of(read_lessons(export).lessons.lessons, recorded.claims)
    files = sorted(export.rglob("*.md")) if export.is_dir() else [export]
    words = _letters("".join(map(read_text, files)))
    if not recorded.claims:
        raise InputError(
            f"nothing says what the lessons of {export} rest on. For lessons about a repository, "
            f"ksi export writes that into {record_path(export)}: keep the two together"
        )
    return {
        key: it for key, it in recorded.claims.items() if it.text and _letters(it.text) in words
    }


def check(config: GenerationConfig, checkout: Path, claims: Claims) -> list[Finding]:
    """Check each claim against the files on disk, and note in it what was seen.

    Args:
        config: Names the sandbox, the model and the caps.
        checkout: The repository, which is only read.
        claims: They are changed in place, also if the check stops midway.
    """
    with open_run(replace(config, knowledge_db_path=None), with_agent=False) as run:
        checker = _Checker(run, checkout, claims)
        findings = [checker.finding(key, claim) for key, claim in claims.claims.items()]
    if run.spend_limit.spend.calls:
        log.info("checking the lessons took %s", spend_text(run.spend_limit.spend))
    return findings


@dataclass(frozen=True)
class Checked:
    """The `version` with the lessons that hold, and the `stale` ones' texts with the reasons."""

    version: LessonVersion
    stale: dict[str, str] = field(default_factory=dict)
    claims: Claims | None = None


def checked_for_export(
    source: Experiment | Path, version: LessonVersion, exports: list[Path], repo: Path | None
) -> Checked:
    """Leave out what is untrue of the checkout. Lessons that are not about one all stay.

    Args:
        source: The experiment, or the folder or bundle, that holds the lessons.
        version: The lessons.
        exports: The destinations.
        repo: The checkout. By default it is that of the experiment's tasks, or else the one that
            holds a destination or the source.
    """
    known = {key: it for each in exports for key, it in Claims.beside(each).claims.items()}
    lessons = version.lessons.cross_task
    if exports and isinstance(source, Path) and (repo or Claims.beside(source).claims):
        claims = Claims.beside(source)
        claims.claims = claims_of(lessons, claims.claims | known)
        flags: dict[str, Any] = {"model": claims.model} if claims.model else {}
        repo = repo or _checkout_holding([*exports, source])
    elif exports and isinstance(source, Experiment) and (task := _repository_task(source)):
        stored = stored_flags(source)
        flags = {name: stored[name] for name in LESSON_CHECK_FLAGS if stored.get(name)}
        flags["toolchains"] = [*flags.get("toolchains", ()), *task.metadata.get("toolchains", ())]
        claims = Claims(
            setup=task.metadata.get("setup"),
            image=task.metadata.get("image"),
            model=flags.get("knowledge_model") or flags.get("model"),
            claims=claims_of(lessons, known, source),
        )
        repo = repo or Path(task.metadata["repo_path"])
    else:
        return Checked(version)
    if not claims.claims:
        return Checked(version)
    findings = check(complete(GenerationConfig.from_flags(flags)), repo, claims)
    return _with_findings(version, claims, findings, exports[0])


def _checkout_holding(paths: Sequence[Path]) -> Path:
    for path in paths:
        folder = next(each for each in path.resolve().parents if each.is_dir())
        if root := root_of(folder):
            return root
    raise InputError(
        "these lessons are about a repository. Name its checkout with --repo, "
        "or export them unchecked with --no-check"
    )


def _with_findings(
    version: LessonVersion, claims: Claims, findings: Sequence[Finding], export: Path
) -> Checked:
    for each in findings:
        if each.outcome == "unsettled":
            raise InputError(f"{each.lesson_id}: {each.reason}. To export it unread: --no-check")
    stale = {each.lesson_id: each for each in findings if each.outcome == "stale"}
    for each in stale.values():
        log.warning("%s is left out, as untrue of today's code: %s", each.lesson_id, each.reason)
        claims.claims[each.lesson_id].text = claims.claims[each.lesson_id].conditions = ""
    reasons = {each.text: each.reason for each in stale.values()}
    return Checked(_without(version, stale, export) if stale else version, reasons, claims)


def _without(version: LessonVersion, stale: dict[str, Finding], export: Path) -> LessonVersion:
    """They count as retired, so that a folder which holds them already loses them."""
    histories = dict(version.histories)
    for key, finding in stale.items():
        changes = {"active": False, "operation": "retire", "reason": finding.reason}
        histories[key] = [*histories[key], histories[key][-1].model_copy(update=changes)]
    kept = [each for each in version.lessons.lessons if each.id not in stale]
    command = command_line("trial", str(export), "--tasks-path", "TASKS")
    return replace(
        version,
        lessons=replace(version.lessons, lessons=kept),
        histories=histories,
        how_to_try=f"To try it, run: {command}",
    )


class _Checker:
    def __init__(self, run: Run, checkout: Path, claims: Claims) -> None:
        self._run, self._setup = run, claims.setup
        if not checkout.is_dir():
            raise InputError(f"there is no checkout {checkout}. Name it with --repo")
        try:
            self._tree = starting_tree(Origin(checkout.resolve()), {}, run.blobs)
        except WorkspaceError as error:
            raise InputError(f"{checkout}: {error}") from error
        self._files = files_of(self._tree)
        self._hash = digest(*((path, it.digest) for path, it in self._files.items()))[:12]
        commands = [it for claim in claims.claims.values() for it in claim.commands]
        metadata = {
            "task_source": "custom",
            "repo_path": str(checkout.resolve()),
            "setup": claims.setup,
            "image": claims.image,
            "toolchains": [] if claims.image else toolchains_for(claims.setup or "", *commands),
        }
        self._task = TaskSpec("lessons-check", prompt="", metadata=metadata)

    def finding(self, lesson_id: str, claim: Claim) -> Finding:
        hashes = {path: _hash(self._files, path) for path in claim.files}
        has_changed = hashes != claim.files
        # Commands with no files may rest on any.
        is_due = not claim.checkout if claim.names_files else claim.checkout != self._hash
        if not (has_changed or is_due):
            return _settled(lesson_id, claim)
        if problem := self._missing_file(claim) or self._failing_command(claim):
            return Finding(lesson_id, claim.text, "stale", problem)
        if has_changed:
            try:
                reply = self._read(claim)
            except ProviderConfigError as error:
                changed = (it for it in hashes if hashes[it] != claim.files[it])
                reason = f"a model must read {', '.join(changed)} again: {error}"
                return Finding(lesson_id, claim.text, "unsettled", reason)
            claim.refuted = "" if reply.holds else scrub(reply.reason) or "a model finds it false"
            if reply.holds and not (claim.names_files or claim.checkout or claim.commands):
                # Its author named nothing, so its first reader says what it rests on.
                hashes = {path: it for path, it in hashes.items() if path in reply.files}
                claim.commands = [it for it in reply.commands if it.strip() and it in claim.text]
                claim.files = hashes
                if problem := self._failing_command(claim):
                    return Finding(lesson_id, claim.text, "stale", problem)
        claim.files, claim.checkout = hashes, self._hash
        return _settled(lesson_id, claim)

    def _missing_file(self, claim: Claim) -> str:
        absent = [it for it in claim.files if claim.names_files and not _named(self._files, it)]
        if absent and self._setup:
            with self._sandbox() as sandbox:
                absent = [it for it in absent if not _exists(sandbox, it)]
        return f"there is no {', '.join(absent)}" if absent else ""

    def _failing_command(self, claim: Claim) -> str:
        """A test command works if its tests run, even though some fail today."""
        commands = [it for it in claim.commands if it != self._setup]
        if not (commands := [it for it in commands if not _PLACEHOLDER.search(it)]):
            return ""
        with self._sandbox() as sandbox:
            for command in commands:
                result = sandbox.run(
                    command, timeout_sec=_COMMAND_SEC, max_output_bytes=_MAX_OUTPUT_BYTES
                )
                report = read_report(result.output)
                if result.exit_code and not (report and report.passed):
                    said = scrub(feedback_from(result.output, _DETAIL_CHARS)).strip()
                    return f"`{command}` ends with exit code {result.exit_code}: {said}"
        return ""

    def _read(self, claim: Claim) -> _Reply:
        run = self._run
        run.components.check_model(run.components.knowledge_model)
        caller = run.structured_caller(run.meter(0, "check", "check"))
        room = caller.limits.cases // len(claim.files)
        files = {it: clip(self._text(it), room) for it in claim.files}
        return caller.ask("still_true", _Reply, note=claim.text + claim.conditions, files=files)

    def _text(self, path: str) -> str:
        named = _named(self._files, path)
        if len(named) == 1:
            return self._run.blobs.get(self._files[named[0]].digest).decode(errors="replace")
        return "\n".join(named) or "(Git tracks no such file.)"

    def _sandbox(self) -> AbstractContextManager[Sandbox]:
        return task_sandbox(self._task, self._tree, self._run.blobs, self._run.config)


def _settled(lesson_id: str, claim: Claim) -> Finding:
    return Finding(lesson_id, claim.text, "stale" if claim.refuted else "holds", claim.refuted)


def _plain_path(path: str) -> str:
    """A learner may spell a path as its agent saw it, or with a line or a function."""
    for prefix in (f"{WORKSPACE}/repo/", "./"):
        path = path.strip().removeprefix(prefix)
    return path.partition(":")[0].strip("/")


def _named(files: Tree, path: str) -> list[str]:
    """The file itself, or else the files of a folder or a pattern."""
    return [path] if path in files else [it for it in files if matches(it, [path])]


def _hash(files: Tree, path: str) -> str:
    """Of a folder or a pattern, only the names count."""
    named = _named(files, path)
    return digest(*named, *(files[it].digest for it in named if len(named) == 1))[:12]


def _exists(sandbox: Sandbox, path: str) -> bool:
    return not sandbox.run(f"test -e {shlex.quote(path)}", timeout_sec=_COMMAND_SEC).exit_code


def _letters(text: str) -> str:
    """Markdown's escapes and a formatter's changes leave these as they are."""
    return "".join(filter(str.isalnum, text))
