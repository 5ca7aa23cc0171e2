"""Goes through a repository's commits, and keeps those that make a sound task."""

import json
import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from ksi.attempts.cancellation import Cancellation, run_all
from ksi.config.settings import GenerationConfig
from ksi.experiments.mining import statements
from ksi.experiments.mining.checking import Checker, Dropped, TaskRecord
from ksi.experiments.mining.files import Journal, MinedFiles, Statement, Verdict
from ksi.experiments.mining.history import Commit, History
from ksi.llm.build import model_from_env
from ksi.llm.chat import Unmetered
from ksi.llm.settings import provider_environment
from ksi.memory.ledger import Spend
from ksi.orchestrator.budget import SpendLimit
from ksi.text import counted, digest
from ksi.text.redaction import scrub
from ksi.tokens import Charge
from ksi.workspace.templates import remove_idle_templates

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MiningOptions:
    """Without a `setup`, the usual one for the repository's kind is taken."""

    repository: Path
    output: Path
    test_command: str
    setup: str | None
    max_commits: int
    timeout_sec: float
    feedback: str
    holdout_fraction: float


@dataclass(frozen=True)
class Mined:
    """`verdicts` go by commit. They and the tasks stand oldest first."""

    verdicts: dict[str, Verdict]
    tasks: list[TaskRecord]
    holdouts: list[str]
    files: MinedFiles


def mine(options: MiningOptions, config: GenerationConfig) -> Mined:
    """Commits that an earlier run has judged with the same settings are not tested again."""
    history = History(options.repository)
    common = _common_keys(options, history, config)
    settings = digest(json.dumps(common), options.test_command, config.sandbox)
    files = MinedFiles(options.output, settings)
    checker = Checker(config, options.output)
    writer = _Writer(config, files, checker.cancellation) if config.model else None
    known = files.journal.verdicts
    ids = [it for at, it in enumerate(history.ids()) if at < options.max_commits or it in known]
    commits = [history.commit(each) for each in reversed(ids)]
    waiting = [it for it in commits if it.id not in known or not known[it.id].is_final]
    _judge(waiting, history, options, common, checker, files, config.max_concurrent_tasks)

    files.update(verdicts=_repeats(commits, files.journal))
    verdicts = {each.id: known[each.id] for each in commits}
    kept = [(it, task) for it in commits if (task := verdicts[it.id].task)]

    def finished(pair: tuple[Commit, TaskRecord]) -> TaskRecord:
        commit, task = pair
        if writer:
            writer.rewrite(history, commit)
        statement = files.journal.statements.get(commit.id)
        prompt = statement.text if statement else task["prompt"]
        grading = {"timeout_sec": options.timeout_sec, "feedback": options.feedback}
        return task | {"prompt": prompt, "eval": task["eval"] | grading}

    records = run_all(finished, kept, config.max_concurrent_tasks, checker.cancellation)
    if not records:
        return Mined(verdicts, [], [], files)
    tasks = files.write_tasks(records)
    present = {each.get("task_id") for each in tasks}
    holdouts = _newest([it["task_id"] for it in records if it["task_id"] in present], options)
    files.write_holdouts(holdouts)
    return Mined(verdicts, tasks, holdouts, files)


def _common_keys(options: MiningOptions, history: History, config: GenerationConfig) -> TaskRecord:
    """The sandbox's flags go into each task, so that the file runs without them."""
    setup = history.usual_setup() if options.setup is None else options.setup.strip()
    if setup and options.setup is None:
        log.info("no --setup is given, so dependencies are installed with: %s", setup)
    beside = options.output.resolve().parent
    paths = [it for it in config.toolchains if "/" in it or it.startswith(".")]
    keys = {
        "workspace_dir": os.path.relpath(history.folder, beside),
        "setup": setup,
        "image": config.container_image,
        "network": config.allow_network,
        "toolchains": [
            str(Path(it).expanduser().absolute()) if it in paths else it for it in config.toolchains
        ],
    }
    return {key: value for key, value in keys.items() if value}


def _judge(
    commits: Sequence[Commit],
    history: History,
    options: MiningOptions,
    common: TaskRecord,
    checker: Checker,
    files: MinedFiles,
    workers: int,
) -> None:
    unfit = {it.id: _verdict(it, reason=why) for it in commits if (why := it.why_unfit())}
    files.update(verdicts=unfit)
    candidates = [it for it in commits if it.id not in unfit]
    setup_commits = _setup_commits(candidates, history, files) if "setup" in common else {}
    log.info("testing %s with changes to source and tests", counted(len(candidates), "commit"))
    finished = count(1)

    def judge(commit: Commit) -> None:
        record = _record(commit, history, options) | common
        if commit.id in setup_commits:
            record["setup_commit"] = setup_commits[commit.id]
        try:
            verdict = _verdict(commit, task=checker.checked(record))
        except Dropped as why:
            verdict = _verdict(commit, reason=why.reason, detail=why.detail, is_final=why.is_final)
        files.update(verdicts={commit.id: verdict})
        place, outcome = f"{next(finished)}/{len(candidates)}", verdict.reason or "kept"
        log.info("%s %s %.50s: %s", place, commit.id[:8], verdict.subject, outcome)

    try:
        run_all(judge, candidates, workers, checker.cancellation)
    finally:
        remove_idle_templates()


def _verdict(commit: Commit, **details: Any) -> Verdict:
    return Verdict(subject=scrub(commit.subject), **details)


def _setup_commits(
    commits: Sequence[Commit], history: History, files: MinedFiles
) -> dict[str, str]:
    """Commits with the same dependencies share one setup.

    It sees the oldest of their trees, so that nothing which it builds holds one of their fixes.
    """
    earlier = [it.task["setup_commit"] for it in files.journal.verdicts.values() if it.task]
    age = {commit_id: at for at, commit_id in enumerate(history.ids())}
    starts = {*(it for it in earlier if it in age), *(each.parent for each in commits)}
    sets = {start: history.dependencies(start) for start in starts}
    oldest = {sets[start]: start for start in sorted(starts, key=age.__getitem__)}
    return {each.id: oldest[sets[each.parent]] for each in commits}


def _record(commit: Commit, history: History, options: MiningOptions) -> TaskRecord:
    name = re.sub(r"[^\w.-]+", "-", history.folder.name)
    return {
        "task_id": f"{name}-{commit.id[:8]}",
        "prompt": statements.from_message(history, commit),
        "commit": commit.parent,
        "solution_commit": commit.id,
        "reference": [*commit.fix],
        "eval": {
            "command": options.test_command,
            "timeout_sec": options.timeout_sec,
            "hidden_files": [*commit.tests],
        },
        "tags": {"date": commit.date},
    }


def _repeats(commits: Sequence[Commit], journal: Journal) -> dict[str, Verdict]:
    """A fix that was picked onto another branch could be both trained on and held out.

    Of such tasks the oldest stays, unless the task file has another already.
    """
    kept = [(it, task) for it in commits if (task := journal.verdicts[it.id].task)]
    first: dict[str, str] = {}
    repeats = {}
    for commit, task in sorted(kept, key=lambda pair: pair[1]["task_id"] not in journal.written):
        title = " ".join(task["prompt"].partition("\n")[0].casefold().split())
        if (twin := first.setdefault(title, commit.id)) != commit.id:
            repeats[commit.id] = _verdict(commit, reason="another task has its title", detail=twin)
    return repeats


def _newest(ids: list[str], options: MiningOptions) -> list[str]:
    """No training task then starts from files that hold the fix of a hold-out."""
    wanted = max(round(options.holdout_fraction * len(ids)), 1) if options.holdout_fraction else 0
    return ids[max(len(ids) - wanted, 1) :]


class _Writer(Unmetered):
    """Has the model write each statement once, and is the meter of those calls."""

    def __init__(self, config: GenerationConfig, files: MinedFiles, stop: Cancellation) -> None:
        self._model = model_from_env(provider_environment(config.to_args()), config.to_args())
        self._model.look_up()
        self._files = files
        self._stop = stop
        self._limit = SpendLimit(config, self._model.name)
        self._limit.require_prices([self._model.name])
        self._limit.spend = files.journal.spend

    def rewrite(self, history: History, commit: Commit) -> None:
        name, earlier = self._model.name, self._files.journal.statements.get(commit.id)
        if not (earlier and earlier.model == name):
            text = statements.rewritten(history, commit, self._model, self)
            self._files.update(statements={commit.id: Statement(model=name, text=text)})

    def check(self) -> None:
        self._stop.check()
        self._limit.check()

    def charge(self, charge: Charge) -> None:
        self._limit.add(self._files.journal, Spend.of(self._limit.priced(charge)))
        self._files.update()

    def wait(self, seconds: float) -> None:
        self._stop.wait(seconds)
