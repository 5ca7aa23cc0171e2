"""Makes tasks from a repository's commits and from today's code, and keeps the sound ones."""

import json
import logging
import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ksi.attempts.cancellation import run_all
from ksi.config.settings import GenerationConfig
from ksi.experiments.mining import statements
from ksi.experiments.mining.checking import Checker, Dropped, TaskRecord, TestRun
from ksi.experiments.mining.commands import working_commands
from ksi.experiments.mining.functions import changed_functions
from ksi.experiments.mining.history import Commit, History
from ksi.experiments.mining.journal import (
    Candidate,
    MinedFiles,
    Outcome,
    Statement,
    dropped,
    is_settled,
    kept,
    outcome_of,
    tasks_in,
    try_in_order,
)
from ksi.experiments.mining.removals import Head, Pool, Removal, copied
from ksi.llm.chat import ChatModel
from ksi.orchestrator.lifecycle import open_run
from ksi.orchestrator.run import Run
from ksi.report.compare.interval import detectable_points
from ksi.sandbox.toolchains import toolchains_for
from ksi.text import counted, digest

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
    if "--no-fail-fast" not in (command := options.test_command):
        # Cargo would stop at a test that always fails, and no task could be graded past it.
        command = command.replace("cargo test", "cargo test --no-fail-fast")
        options = replace(options, test_command=command)
    with open_run(replace(config, knowledge_db_path=None), with_agent=False) as run:
        miner = _Miner(options, run)
        if options.at_head:
            miner.test_todays_code()
        else:
            miner.test_commits()
            found = len(kept(miner.commit_outcomes()))
            if not detectable_points(_holdout_count(found, options), USUAL_SEEDS):
                log.info("%s from commits are too few for a verdict", counted(found, "task"))
                miner.test_todays_code()
        miner.try_commands()
        return miner.write()


class _Miner:
    def __init__(self, options: MiningOptions, run: Run) -> None:
        config = run.config
        self._options, self._run, self._config = options, run, config
        self._history = History(options.repository, options.max_commits)
        self._common = _common_keys(options, self._history, config)
        settings = digest(json.dumps(self._common), options.test_command, config.sandbox)
        self._files = MinedFiles(options.output, settings)
        self._known = self._files.journal.verdicts
        self._checker = Checker(run, options.output)
        self._model = run.components.knowledge_model if config.model else None
        if self._model:
            run.components.check_model(self._model)
            self._meter = run.meter(0, "statement", "miner")
            run.spend_limit.spend = self._files.journal.spend
        ids = enumerate(self._history.ids())
        recent = [it for at, it in ids if at < options.max_commits or it in self._known]
        self._commits = {each: self._history.commit(each) for each in recent}
        self._companions = self._history.companions(self._commits.values())

    def test_commits(self) -> None:
        """The newest first, so that `max_tasks` keeps those."""
        waiting = [it for it in self._commits.values() if not self._is_settled(it.id)]
        unfit = {it.id: outcome_of(it.subject, why) for it in waiting if (why := it.why_unfit())}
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
        candidates = [Candidate(it.id, outcome_of(it.subject), partial(check, it)) for it in fit]
        try_in_order(candidates, self._options.max_tasks, self._files, self._run)
        self._drop_repeats()

    def test_todays_code(self) -> None:
        most = self._options.max_tasks or _USUAL_TASKS_AT_HEAD
        self._known.pop(_TODAY, None)
        if len(kept(self._known)) >= most:
            return
        try:
            candidates = self._candidates_at_head(most * _CANDIDATES_FOR_A_TASK)
        except Dropped as why:
            if "setup" in self._common:
                why.detail += _SETUP_HINT
            outcome = outcome_of("today's code", head=self._history.head)
            self._files.update(verdicts={_TODAY: dropped(outcome, why)})
        else:
            try_in_order(candidates, most, self._files, self._run)
            self._drop_repeats()

    def try_commands(self) -> None:
        """On today's code, in the sandbox of the latest task, so that no other setup is needed."""
        options, journal = self._options, self._files.journal
        tasks = [*tasks_in(self.commit_outcomes() | self.head_outcomes()).values()]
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

    def write(self) -> Mined:
        commits, at_head = self.commit_outcomes(), self.head_outcomes()
        workers, stop = self._config.max_concurrent_tasks, self._run.cancellation
        found = [*tasks_in(commits | at_head).items()]
        records = run_all(lambda pair: self._finished(*pair), found, workers, stop)
        tasks, holdouts = [], []
        if records:
            journal = self._files.journal
            trained_on = journal.written.keys() - set(journal.holdouts)
            tasks = self._files.write_tasks(records)
            holdouts = self._holdouts({each.get("task_id") for each in tasks}, trained_on)
            self._files.write_holdouts(holdouts)
        return Mined([*commits.values()], [*at_head.values()], tasks, holdouts, self._files)

    def _holdouts(self, present: Collection[object], trained_on: Collection[str]) -> list[str]:
        """The newest commits, and of the other tasks those that no run can have trained on."""
        oldest_first, others = (
            [it["task_id"] for it in tasks_in(outcomes).values() if it["task_id"] in present]
            for outcomes in (self.commit_outcomes(), self.head_outcomes())
        )
        others.sort(key=lambda it: (it not in trained_on, digest(it)))
        return [
            each
            for ids in (oldest_first, others)
            for each in ids[len(ids) - _holdout_count(len(ids), self._options) :]
        ]

    def _is_settled(self, key: str) -> bool:
        return is_settled(self._known.get(key), self._history.head)

    def _record(self, name: str, prompt: str, commit: str, hidden: Sequence[str]) -> TaskRecord:
        grading = {"command": self._options.test_command, "timeout_sec": self._options.timeout_sec}
        return {
            "task_id": re.sub(r"[^\w.-]+", "-", f"{self._history.folder.name}-{name}"),
            "prompt": prompt,
            "commit": commit,
            "eval": grading | ({"hidden_files": [*hidden]} if hidden else {}),
            **self._common,
        }

    def _candidates_at_head(self, size: int) -> list[Candidate]:
        head = Head(self._history, self._options.exclude)
        earlier = [it for it in kept(self._known).values() if it.head != self._history.head]
        taken = {*self._functions_of_commits(), *(key for it in earlier for key in it.functions)}
        fixes = [it for it in self._commits.values() if it.id not in kept(self._known)]
        pool = head.pool(fixes, taken, size)
        try:
            return self._candidates(pool)
        except Dropped as why:
            if not any(it.commit for it in pool.removals):
                raise
            log.info("with old fixes undone, %s. Trying without them", why.reason)
            return self._candidates(head.pool([], taken, size))

    def _candidates(self, pool: Pool) -> list[Candidate]:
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
                raise Dropped("the sandbox has a copy of its code", removal.unique_line)
            return self._checked_at_head(removal, shared, today)

        log.info("testing up to %s from today's code", counted(len(waiting), "candidate"))
        return [
            Candidate(
                it.key,
                outcome_of(it.subject, head=head, functions=sorted(it.functions)),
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
        for commit in map(self._commits.__getitem__, kept(self.commit_outcomes())):
            old, new = (self._history.texts(it, commit.source) for it in (commit.parent, commit.id))
            for path in commit.source:
                found |= changed_functions(path, old.get(path, ""), new.get(path, ""))
        return found

    def _drop_repeats(self) -> None:
        """Keep one change from being both trained on and held out.

        A fix may have been picked onto another branch. Of such tasks the oldest stays, unless the
        task file has another already. A task from today's code yields to one from a commit.
        """
        at_head, written = kept(self.head_outcomes()), self._files.journal.written
        taken = self._functions_of_commits() if at_head else set()
        first: dict[str, str] = {}
        tasks = tasks_in(self.commit_outcomes() | at_head).items()
        for key, task in sorted(tasks, key=lambda pair: pair[1]["task_id"] not in written):
            outcome = self._known[key]
            title = " ".join(task["prompt"].partition("\n")[0].casefold().split())
            if taken.intersection(outcome.functions):
                self._known[key] = dropped(outcome, Dropped("a commit's task has its function"))
            elif (twin := first.setdefault(title, key)) != key:
                self._known[key] = dropped(outcome, Dropped("another task has its title", twin))
        self._files.update()

    def _finished(self, key: str, task: TaskRecord) -> TaskRecord:
        commit_id = key.removeprefix("undo:")
        commit = None if key.startswith("body:") else self._history.commit(commit_id)
        if self._model and commit:
            self._rewrite_prompt(commit, self._model)
        statement = self._files.journal.statements.get(commit_id)
        prompt = statement.text if statement else task["prompt"]
        # Where the agent can run the tests itself, their output hides nothing.
        feedback = self._options.feedback if "hidden_files" in task["eval"] else "output"
        grading = {"timeout_sec": self._options.timeout_sec, "feedback": feedback}
        message = statements.cleaned(commit.message) if commit else ""
        commands = self._files.journal.commands
        mined = {"message": message, "commands": commands, "companions": self._companions}
        return task | {"prompt": prompt, "eval": task["eval"] | grading, "mined": mined}

    def _rewrite_prompt(self, commit: Commit, model: ChatModel) -> None:
        journal = self._files.journal
        if (earlier := journal.statements.get(commit.id)) and earlier.model == model.name:
            return
        try:
            text = statements.rewritten(self._history, commit, model, self._meter)
            self._files.update(statements={commit.id: Statement(model=model.name, text=text)})
        finally:
            journal.spend = self._run.spend_limit.spend
            self._files.update()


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
    # The usual setup names the toolchain that a command such as `make test` would hide.
    commands = (options.test_command, setup, history.usual_setup())
    needed = [] if config.container_image else toolchains_for(*commands)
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
