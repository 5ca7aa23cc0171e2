"""Makes tasks from a repository's commits and from today's code, and keeps the sound ones."""

import json
import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from ksi.attempts.cancellation import Cancellation, run_all
from ksi.config.settings import GenerationConfig
from ksi.experiments.mining import statements
from ksi.experiments.mining.checking import Checker, Dropped, TaskRecord, TestRun
from ksi.experiments.mining.commands import working_commands
from ksi.experiments.mining.copies import copied
from ksi.experiments.mining.files import MinedFiles, Outcome, Statement
from ksi.experiments.mining.functions import changed_functions
from ksi.experiments.mining.history import Commit, History
from ksi.experiments.mining.removals import Head, Pool, Removal
from ksi.llm.build import build_model
from ksi.llm.chat import Unmetered
from ksi.memory.ledger import Spend
from ksi.orchestrator.budget import SpendLimit
from ksi.report.compare.interval import detectable_points
from ksi.sandbox.toolchains import toolchains_for
from ksi.text import counted, digest
from ksi.text.redaction import scrub
from ksi.tokens import Charge
from ksi.workspace.templates import remove_idle_templates

log = logging.getLogger(__name__)

USUAL_SEEDS = 3
_USUAL_TASKS_AT_HEAD = 60
_CANDIDATES_FOR_A_TASK = 4
_TODAY = "today"
_SETUP_HINT = (
    "\nThe setup runs on files whose functions have no bodies. If it needs some, name their files "
    "with --exclude. If it builds or copies the code, leave that to the test command."
)


@dataclass(frozen=True)
class MiningOptions:
    """Without a `setup`, the usual one for the repository's kind is taken.

    Without `at_head`, today's code is used only if the commits give too few tasks for a verdict.
    """

    repository: Path
    output: Path
    test_command: str
    setup: str | None
    max_commits: int
    timeout_sec: float
    feedback: str
    holdout_fraction: float
    at_head: bool = False
    max_tasks: int | None = None
    exclude: Sequence[str] = ()
    lint_command: str | None = None


@dataclass(frozen=True)
class Mined:
    """The outcomes of the `commits`, oldest first, and of the candidates `at_head`."""

    commits: list[Outcome]
    at_head: list[Outcome]
    tasks: list[TaskRecord]
    holdouts: list[str]
    files: MinedFiles


def mine(options: MiningOptions, config: GenerationConfig) -> Mined:
    """Write the task file. What an earlier run has tested with the same settings is not redone."""
    miner = _Miner(options, config)
    try:
        if not options.at_head:
            miner.test_commits()
        from_commits = len(miner.kept(miner.commit_outcomes()))
        if options.at_head:
            miner.test_todays_code()
        elif not detectable_points(_holdout_count(from_commits, options), USUAL_SEEDS):
            log.info("%s from commits are too few for a verdict", counted(from_commits, "task"))
            miner.test_todays_code()
        miner.try_commands()
    finally:
        remove_idle_templates()
    return miner.write()


@dataclass(frozen=True)
class _Candidate:
    """`check` returns its task or raises `Dropped`. `outcome` has all but the result."""

    key: str
    outcome: Outcome
    check: Callable[[], TaskRecord]


class _Miner:
    def __init__(self, options: MiningOptions, config: GenerationConfig) -> None:
        self._options, self._config = options, config
        self._history = History(options.repository, options.max_commits)
        self._common = _common_keys(options, self._history, config)
        settings = digest(json.dumps(self._common), options.test_command, config.sandbox)
        self._files = MinedFiles(options.output, settings)
        self._known = self._files.journal.verdicts
        self._checker = Checker(config, options.output)
        stop = self._checker.cancellation
        self._writer = _Writer(config, self._files, stop) if config.model else None
        ids = enumerate(self._history.ids())
        recent = [it for at, it in ids if at < options.max_commits or it in self._known]
        self._commits = {each: self._history.commit(each) for each in recent}

    def test_commits(self) -> None:
        """The newest first, so that `max_tasks` keeps those."""
        waiting = [it for it in self._commits.values() if not self._is_settled(it.id)]
        unfit = {it.id: _outcome(it.subject, why) for it in waiting if (why := it.why_unfit())}
        self._files.update(verdicts=unfit)
        fit = [it for it in waiting if it.id not in unfit]
        setup_commits = self._setup_commits(fit) if "setup" in self._common else {}

        def check(commit: Commit) -> TaskRecord:
            prompt = statements.from_message(self._history, commit)
            record = self._record(commit.id[:8], prompt, commit.parent, commit.tests)
            record |= {"solution_commit": commit.id, "reference": [*commit.fix]}
            if commit.id in setup_commits:
                record["setup_commit"] = setup_commits[commit.id]
            return self._checker.checked(record | {"tags": {"kind": "commit", "date": commit.date}})

        log.info("testing %s with changes to source and tests", counted(len(fit), "commit"))
        candidates = [_Candidate(it.id, _outcome(it.subject), partial(check, it)) for it in fit]
        self._test(candidates, self._options.max_tasks)
        self._drop_repeats()

    def test_todays_code(self) -> None:
        most = self._options.max_tasks or _USUAL_TASKS_AT_HEAD
        self._known.pop(_TODAY, None)
        if len(self.kept(self._known)) >= most:
            return
        head = Head(self._history, self._options.exclude)
        earlier = [it for it in self.kept(self._known).values() if it.head != self._history.head]
        taken = {*self._functions_of_commits(), *(key for it in earlier for key in it.functions)}
        fixes = [it for it in self._commits.values() if it.id not in self.kept(self._known)]
        pool = head.pool(fixes, taken, most * _CANDIDATES_FOR_A_TASK)
        try:
            try:
                candidates = self._candidates(pool)
            except Dropped as why:
                if not any(it.commit for it in pool.removals):
                    raise
                log.info("with old fixes undone, %s. Trying without them", why.reason)
                candidates = self._candidates(head.pool([], taken, most * _CANDIDATES_FOR_A_TASK))
        except Dropped as why:
            if "setup" in self._common:
                why.detail += _SETUP_HINT
            outcome = _outcome("today's code", head=self._history.head)
            self._files.update(verdicts={_TODAY: _dropped(outcome, why)})
        else:
            self._test(candidates, most)
            self._drop_repeats()

    def try_commands(self) -> None:
        """On today's code, in the sandbox of the latest task, so that no other setup is needed."""
        options, journal = self._options, self._files.journal
        outcomes = self.commit_outcomes() | self.head_outcomes()
        tasks = [it.task for it in outcomes.values() if it.task]
        if not tasks or journal.commands_tried == [journal.settings, options.lint_command]:
            return
        shared = {key: it for key, it in tasks[-1].items() if key.startswith("setup")}
        record = self._record(_TODAY, "No change", self._history.head, ()) | shared
        with suppress(Dropped), self._checker.sandbox(record) as sandbox:
            journal.commands = working_commands(
                sandbox,
                self._history.texts(self._history.head),
                setup=self._common.get("setup", ""),
                tests=options.test_command,
                lint=options.lint_command,
                timeout_sec=options.timeout_sec,
            )
            journal.commands_tried = [journal.settings, options.lint_command]
        if options.lint_command and options.lint_command not in journal.commands.values():
            log.warning("--lint-command fails on today's code in the sandbox, so it is left out")

    def commit_outcomes(self) -> dict[str, Outcome]:
        return {key: self._known[key] for key in reversed(self._commits) if key in self._known}

    def head_outcomes(self) -> dict[str, Outcome]:
        return {key: self._known[key] for key in sorted(self._known) if self._known[key].head}

    @staticmethod
    def kept(outcomes: Mapping[str, Outcome]) -> dict[str, Outcome]:
        return {key: it for key, it in outcomes.items() if it.task}

    def write(self) -> Mined:
        commits, at_head = self.commit_outcomes(), self.head_outcomes()
        kept = [(key, it.task) for key, it in (commits | at_head).items() if it.task]
        workers, stop = self._config.max_concurrent_tasks, self._checker.cancellation
        records = run_all(lambda pair: self._finished(*pair), kept, workers, stop)
        tasks, holdouts = [], []
        if records:
            journal = self._files.journal
            trained_on = journal.written.keys() - set(journal.holdouts)
            tasks = self._files.write_tasks(records)
            present = {each.get("task_id") for each in tasks}
            oldest_first, others = (
                [it.task["task_id"] for it in each.values() if it.task]
                for each in (commits, at_head)
            )
            others.sort(key=lambda it: (it not in trained_on, digest(it)))
            for ids in (oldest_first, others):
                ids = [it for it in ids if it in present]
                holdouts += ids[len(ids) - _holdout_count(len(ids), self._options) :]
            self._files.write_holdouts(holdouts)
        return Mined([*commits.values()], [*at_head.values()], tasks, holdouts, self._files)

    def _is_settled(self, key: str) -> bool:
        """What gave no task at an earlier head may have been given tests since."""
        if not (known := self._known.get(key)):
            return False
        return bool(known.task) or (known.is_final and known.head in ("", self._history.head))

    def _test(self, candidates: Sequence[_Candidate], most: int | None) -> None:
        """Until there are `most` tasks. Which those are does not depend on the workers' timing."""
        room = len(candidates) if most is None else most - len(self.kept(self._known))
        passed: list[str] = []
        finished = count(1)

        def test(candidate: _Candidate) -> None:
            if len(passed) >= room:
                return
            try:
                outcome = candidate.outcome.model_copy(update={"task": candidate.check()})
                passed.append(candidate.key)
            except Dropped as why:
                outcome = _dropped(candidate.outcome, why)
            self._files.update(verdicts={candidate.key: outcome})
            place = f"{next(finished)}/{len(candidates)}"
            log.info("%s %.70s: %s", place, outcome.subject, outcome.reason or "kept")

        run_all(test, candidates, self._config.max_concurrent_tasks, self._checker.cancellation)
        for surplus in [it.key for it in candidates if it.key in passed][max(room, 0) :]:
            del self._known[surplus]
        self._files.update()

    def _record(self, name: str, prompt: str, commit: str, hidden: Sequence[str]) -> TaskRecord:
        grading = {"command": self._options.test_command, "timeout_sec": self._options.timeout_sec}
        return {
            "task_id": re.sub(r"[^\w.-]+", "-", f"{self._history.folder.name}-{name}"),
            "prompt": prompt,
            "commit": commit,
            "eval": grading | ({"hidden_files": [*hidden]} if hidden else {}),
            **self._common,
        }

    def _candidates(self, pool: Pool) -> list[_Candidate]:
        """Sets up once for all of them, on files that have none of their code."""
        waiting = [it for it in pool.removals if not self._is_settled(it.key)]
        if not waiting:
            return []
        head = self._history.head
        shared = {"solution_commit": head}
        if "setup" in self._common:
            shared["setup_files"] = self._files.write_setup_files(pool.setup_files)
        unchanged = self._record(_TODAY, "No change", head, ()) | shared
        today = self._checker.unchanged(unchanged)
        if today.failed:
            log.warning("%s on today's code will not count", counted(len(today.failed), "failure"))
        with self._checker.sandbox(unchanged | {"files": pool.setup_files}) as sandbox:
            exposed = copied(sandbox, waiting, whole_system=self._config.sandbox != "local")

        def check(removal: Removal) -> TaskRecord:
            if removal.key in exposed:
                raise Dropped("the sandbox has a copy of its code", removal.telltale)
            return self._checked_at_head(removal, shared, today)

        log.info("testing up to %s from today's code", counted(len(waiting), "candidate"))
        return [
            _Candidate(
                it.key,
                _outcome(it.subject, head=head, functions=sorted(it.functions)),
                partial(check, it),
            )
            for it in waiting
        ]

    def _checked_at_head(self, removal: Removal, shared: TaskRecord, today: TestRun) -> TaskRecord:
        fix = removal.commit
        hidden = [it for it in fix.tests if it in removal.files] if fix else []
        short_name = removal.subject.rpartition("::")[2][-40:]
        name = f"undo-{fix.id[:8]}" if fix else f"{short_name}-{digest(removal.key)[:6]}"
        record = self._record(name, removal.prompt, self._history.head, hidden) | shared
        record |= {
            "reference": [it for it in removal.files if it not in hidden],
            "tags": {"kind": "undone fix" if fix else "body"},
            "files": {**removal.files},
        }
        return self._checker.checked_against(record, today, must_run=not fix)

    def _setup_commits(self, commits: Sequence[Commit]) -> dict[str, str]:
        """Commits with the same dependencies share one setup.

        It sees the oldest of their trees, so that nothing which it builds holds one of their fixes.
        """
        earlier = [it.task.get("setup_commit") for it in self._known.values() if it.task]
        age = {commit_id: at for at, commit_id in enumerate(self._history.ids())}
        starts = {*(it for it in age if it in earlier), *(each.parent for each in commits)}
        sets = {start: self._history.dependencies(start) for start in starts}
        oldest = {sets[start]: start for start in sorted(starts, key=age.__getitem__)}
        return {each.id: oldest[sets[each.parent]] for each in commits}

    def _functions_of_commits(self) -> set[str]:
        found = set()
        for commit in map(self._commits.__getitem__, self.kept(self.commit_outcomes())):
            old, new = (self._history.texts(it, commit.source) for it in (commit.parent, commit.id))
            for path in commit.source:
                found |= changed_functions(path, old.get(path, ""), new.get(path, ""))
        return found

    def _drop_repeats(self) -> None:
        """Keep one change from being both trained on and held out.

        A fix may have been picked onto another branch. Of such tasks the oldest stays, unless the
        task file has another already. A task from today's code yields to one from a commit.
        """
        at_head, written = self.kept(self.head_outcomes()), self._files.journal.written
        taken = self._functions_of_commits() if at_head else set()
        first: dict[str, str] = {}
        tasks = [
            (key, it.task) for key, it in (self.commit_outcomes() | at_head).items() if it.task
        ]
        for key, task in sorted(tasks, key=lambda pair: pair[1]["task_id"] not in written):
            outcome = self._known[key]
            title = " ".join(task["prompt"].partition("\n")[0].casefold().split())
            if taken.intersection(outcome.functions):
                self._known[key] = _dropped(outcome, Dropped("a commit's task has its function"))
            elif (twin := first.setdefault(title, key)) != key:
                self._known[key] = _dropped(outcome, Dropped("another task has its title", twin))
        self._files.update()

    def _finished(self, key: str, task: TaskRecord) -> TaskRecord:
        commit_id = key.removeprefix("undo:")
        commit = None if key.startswith("body:") else self._history.commit(commit_id)
        if self._writer and commit:
            self._writer.rewrite(self._history, commit)
        statement = self._files.journal.statements.get(commit_id)
        prompt = statement.text if statement else task["prompt"]
        # Where the agent can run the tests itself, their output hides nothing.
        feedback = self._options.feedback if "hidden_files" in task["eval"] else "output"
        grading = {"timeout_sec": self._options.timeout_sec, "feedback": feedback}
        message = statements.cleaned(commit.message) if commit else ""
        mined = {"message": message, "commands": self._files.journal.commands}
        return task | {"prompt": prompt, "eval": task["eval"] | grading, "mined": mined}


def _outcome(subject: str, reason: str = "", **details: Any) -> Outcome:
    return Outcome(subject=scrub(subject), reason=reason, **details)


def _dropped(outcome: Outcome, why: Dropped) -> Outcome:
    result = {"task": None, "reason": why.reason, "detail": why.detail, "is_final": why.is_final}
    return outcome.model_copy(update=result)


def _holdout_count(tasks: int, options: MiningOptions) -> int:
    """At least one task is left to train on."""
    wanted = max(round(options.holdout_fraction * tasks), 1) if options.holdout_fraction else 0
    return max(min(wanted, tasks - 1), 0)


def _common_keys(options: MiningOptions, history: History, config: GenerationConfig) -> TaskRecord:
    """The sandbox's flags go into each task, so that the file runs without them."""
    setup = history.usual_setup() if options.setup is None else options.setup.strip()
    if setup and options.setup is None:
        log.info("no --setup is given, so dependencies are installed with: %s", setup)
    beside = options.output.resolve().parent
    needed = [] if config.container_image else toolchains_for(options.test_command, setup)
    toolchains = [
        str(Path(it).expanduser().absolute()) if "/" in it or it.startswith(".") else it
        for it in dict.fromkeys([*config.toolchains, *needed])
    ]
    keys = {
        "workspace_dir": os.path.relpath(history.folder, beside),
        "setup": setup,
        "image": config.container_image,
        "network": config.allow_network,
        "toolchains": toolchains,
    }
    return {key: value for key, value in keys.items() if value}


class _Writer(Unmetered):
    """Has the model write each statement once, and is the meter of those calls."""

    def __init__(self, config: GenerationConfig, files: MinedFiles, stop: Cancellation) -> None:
        self._model = build_model(config.agent_model_settings)
        self._model.look_up()
        self._files = files
        self._stop = stop
        self._limit = SpendLimit(config, stop)
        self._limit.add_model(self._model.name, config.agent_model_settings)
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
