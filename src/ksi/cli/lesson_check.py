"""`ksi lessons check`, and the same check before an export."""

from __future__ import annotations

import logging
from argparse import ArgumentParser, Namespace
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ksi.cli.parser import add_settings, config_from
from ksi.errors import InputError
from ksi.report.terminal import command_line, say, say_json

if TYPE_CHECKING:
    from ksi.experiments.lesson_check import Claims, Finding
    from ksi.knowledge.versions import LessonVersion
    from ksi.memory.store import Experiment

log = logging.getLogger(__name__)

_MODEL_FLAGS = ("model", "base_url", "provider_profile", "context_tokens", "price")
_FLAGS = (
    *_MODEL_FLAGS,
    *(f"knowledge_{name}" for name in _MODEL_FLAGS),
    *("max_cost_usd", "max_tokens", "sandbox", "container_image", "toolchains"),
)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("path", type=Path, metavar="PATH", help="an exported file, skill or folder of lessons")
    add("--repo", type=Path, metavar="DIR", help="the checkout (default: the one that holds PATH)")
    add("--setup", metavar="CMD", help="installs dependencies (default: that of the tasks)")
    add("--json", action="store_true", help="print JSON")
    add_settings(parser, groups=(), also=_FLAGS)


def execute(args: Namespace) -> int:
    from ksi.experiments.lesson_check import Claims, check, claims_in
    from ksi.workspace.checkouts import root_of

    path = args.path.expanduser()
    if not path.exists():
        raise InputError(f"there is no file or folder {path}")
    if not (checkout := args.repo or root_of(path.resolve().parent)):
        raise InputError(f"{path} is in no git checkout. Name the repository with --repo")
    recorded = Claims.beside(path)
    earlier = recorded.model_copy(deep=True)
    setup = recorded.setup if args.setup is None else args.setup
    present = recorded.model_copy(update={"claims": claims_in(path, recorded), "setup": setup})
    flags = {name: value for name, value in vars(args).items() if name in _FLAGS}
    if recorded.model and not flags.keys() & {"model", "provider_profile"}:
        flags["model"] = recorded.model
    try:
        findings = check(config_from(flags), checkout.expanduser(), present)
    finally:
        claims = earlier.claims | present.claims
        if claims != earlier.claims:
            present.model_copy(update={"claims": claims}).write_beside(path)
    if args.json:
        say_json({"lessons": [asdict(each) for each in findings]})
    else:
        _print(findings)
    outcomes = {each.outcome for each in findings}
    return 1 if "stale" in outcomes else 2 if "unsettled" in outcomes else 0


@dataclass(frozen=True)
class Checked:
    """The `version` with the lessons that hold, and the `stale` ones' texts with the reasons."""

    version: LessonVersion
    stale: dict[str, str] = field(default_factory=dict)
    claims: Claims | None = None

    def note_beside(self, exports: list[Path]) -> None:
        """Write what `ksi lessons check` needs."""
        for path in exports:
            if self.claims:
                self.claims.write_beside(path)


def checked_for_export(
    experiment: Experiment | None, version: LessonVersion, exports: list[Path], repo: Path | None
) -> Checked:
    """Leave out what is untrue of the tasks' checkout, or of `repo`.

    `exports` are the destinations. Lessons that were not learned on one repository all stay.
    """
    from ksi.experiments.lesson_check import Claims, check, claims_of, repository_task
    from ksi.orchestrator.setup.stored_settings import stored_flags

    if not (experiment and exports and (task := repository_task(experiment))):
        return Checked(version)
    lessons = version.lessons
    known = {key: it for each in exports for key, it in Claims.beside(each).claims.items()}
    flags = {name: it for name, it in stored_flags(experiment).items() if name in _FLAGS and it}
    flags["toolchains"] = [*flags.get("toolchains", ()), *task.metadata.get("toolchains", ())]
    claims = Claims(
        setup=task.metadata.get("setup"),
        image=task.metadata.get("image"),
        model=flags.get("knowledge_model") or flags.get("model"),
        claims=claims_of(lessons.cross_task, known, experiment),
    )
    if not claims.claims:
        return Checked(version)
    findings = check(config_from(flags), repo or Path(task.metadata["repo_path"]), claims)
    for each in findings:
        if each.outcome == "unsettled":
            raise InputError(f"{each.lesson_id}: {each.reason}. To export it unread: --no-check")
    stale = {each.lesson_id: each for each in findings if each.outcome == "stale"}
    for each in stale.values():
        log.warning("%s is left out, as untrue of today's code: %s", each.lesson_id, each.reason)
        claims.claims[each.lesson_id].text = claims.claims[each.lesson_id].conditions = ""
    reasons = {each.text: each.reason for each in stale.values()}
    return Checked(_without(version, stale, exports[0]) if stale else version, reasons, claims)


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


def _print(findings: list[Finding]) -> None:
    for each in findings:
        if each.outcome != "holds":
            say(f"{each.lesson_id} is {each.outcome}: {each.reason}\n    {each.text}\n")
    counts = Counter(each.outcome for each in findings)
    summary = ", ".join(f"{outcome}: {number}" for outcome, number in counts.items())
    say(summary.capitalize() or "No lesson names a file or a command.")
