"""`ksi learn`: lessons from transcripts that exist already."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from ksi.cli.parser import add_settings, config_from
from ksi.config.options import flag_of
from ksi.errors import InputError, RunStopped
from ksi.experiments.learn import LearningPlan, learn, require_learned
from ksi.llm.settings import MODEL_FLAGS
from ksi.memory.store import Experiment, Store, default_store_path
from ksi.orchestrator.setup.stored_settings import stored_flags
from ksi.report.summary import cap_line, window_text
from ksi.report.terminal import ProgressDisplay, command_line, how_to_go_on, note, say
from ksi.text import counted, dollars
from ksi.text.redaction import scrub
from ksi.transcripts.files import Skipped, TranscriptFiles

_NAME = "learned"
_OTHER_FLAGS = (
    *("solved_threshold", "llm_temperature", "seed", "max_concurrent_forum_tasks", "background"),
    "verbatim_examples",
    *("seed_bundle_path", "learner_context_share", "require_vector", "max_cost_usd", "max_tokens"),
    "dry_run",
)
_FIXED_FLAGS = ("solved_threshold", "seed_bundle_path")


def add_learn_flags(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s FILE... [flags]"
    help = "chat messages, agents' logs, exported traces, or folders of them"
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE", help=help)
    help = f"an experiment that exists goes on, and reads only what is new (default: {_NAME})"
    parser.add_argument("--experiment-name", metavar="NAME", help=help)
    help = "finish the transcripts that are stored; no FILE is needed"
    parser.add_argument("--resume", action="store_true", help=help)
    help = "the score that says how well a task was done, where logs keep several; '': none"
    parser.add_argument("--score-name", metavar="NAME", help=help)
    add_settings(parser, groups=(), also=(*MODEL_FLAGS, *_OTHER_FLAGS, "knowledge_db_path"))


def learn_ignores_in_config(args: Namespace) -> tuple[str, ...]:
    """The name in a run's settings is that of the run."""
    return ("experiment_name",)


def learn_command(args: Namespace) -> int:
    flags = dict(vars(args))
    files, resume, score_name = flags.pop("files"), flags.pop("resume"), flags.pop("score_name")
    if not (files or resume):
        raise InputError("name the files or folders to learn from (see ksi learn --help)")
    name = flags["experiment_name"] = flags["experiment_name"] or _NAME
    where = ["--experiment-name", name] if name != _NAME else []
    if flags.setdefault("knowledge_db_path", default_store_path(name)) != default_store_path(name):
        where += ["--knowledge-db-path", str(flags["knowledge_db_path"])]
    config = config_from(_over_stored_flags(flags, must_exist=not files))
    needs_threshold = config.solved_threshold == 1 and "solved_threshold" not in flags
    transcripts = TranscriptFiles(files, score_name, needs_threshold)
    planned: list[LearningPlan] = []

    def announce(plan: LearningPlan) -> None:
        planned.append(plan)
        _print_plan(plan)

    try:
        with learn(config, transcripts, [ProgressDisplay()], announce) as experiment:
            if config.dry_run:
                say("No model was called, and nothing was stored.")
            else:
                _print_result(experiment, where)
    except (RunStopped, KeyboardInterrupt) as stop:
        if planned:
            stop.add_note(how_to_go_on(["learn", "--resume", *where], stop))
        raise
    return 0


def _over_stored_flags(flags: dict[str, Any], *, must_exist: bool) -> dict[str, Any]:
    """Another model takes none of the earlier one's settings, least of all its address."""
    name, path = flags["experiment_name"], Path(flags["knowledge_db_path"]).expanduser()
    stored: dict[str, Any] = {}
    if path.is_file():
        with Store(path, writable=False) as store:
            if (experiment := store.find(name)) and experiment.is_running_or_has_work:
                require_learned(experiment)
                stored = stored_flags(experiment)
    if not stored:
        if must_exist:
            raise InputError(f"nothing to resume: {path} holds no experiment {name!r}")
        return flags
    given = config_from(flags).flags()
    changed = {flag for flag in flags if given[flag] != stored.get(flag)}
    if fixed := changed.intersection(_FIXED_FLAGS):
        flag = flag_of(min(fixed))
        raise InputError(f"{name!r} began with another {flag}; choose a new --experiment-name")
    same_model = not changed & {"model", "provider_profile"}
    kept = (*_OTHER_FLAGS, *(MODEL_FLAGS if same_model else ()))
    return {flag: stored[flag] for flag in kept if flag in stored} | flags


def _print_plan(plan: LearningPlan) -> None:
    intake = plan.intake
    counts = [f"{intake.new:,} new, {intake.scored:,} of them with a score"]
    counts += [f"{intake.known:,} stored before"] if intake.known else []
    counts += [f"{intake.waiting:,} stored and still to learn from"] if intake.waiting else []
    say(f"Transcripts: {'; '.join(counts)}")
    if len(intake.files.score_names) == 1:
        say(f"Score:       {scrub(min(intake.files.score_names))}")
    _print_skipped(intake.files.damaged, "damaged record")
    _print_skipped(intake.files.other_files, "file")
    if unknown := intake.unknown_lessons:
        note(
            f"ksi: the records name {counted(len(unknown), 'lesson')} that the experiment lacks, "
            f"such as {scrub(min(unknown))!r:.40}. A new one takes them with --seed-bundle-path"
        )
    if plan.calls:
        cost = "cost unknown without --price" if plan.cost_usd is None else dollars(plan.cost_usd)
        say(f"Model:       {plan.model.name}, with {window_text(plan.model)}")
        say(cap_line(plan.config))
        say(f"Estimate:    {counted(plan.calls, 'call')}, {plan.tokens:,} tokens, {cost}")
    if intake.example:
        say(f"\nThe first, as the learner will read it:\n{intake.example}\n")


def _print_skipped(skipped: Skipped, noun: str) -> None:
    if skipped.count:
        say(f"Skipped:     {counted(skipped.count, noun)}")
    for example in skipped.examples:
        say(f"             {scrub(example)}")


def _print_result(experiment: Experiment, where: list[str]) -> None:
    spend, lessons = experiment.ledger.total(), len(experiment.lessons.active())
    calls, cost = counted(spend.calls, "call"), dollars(spend.cost_usd)
    say(f"\nExperiment:  {experiment.name}, with {counted(lessons, 'lesson')}")
    say(f"Spent:       {calls}, {spend.usage.total:,} tokens, cost {cost}, since it began")
    refusals = experiment.steps.refusals()
    for reason in refusals:
        say(f"Not read:    {reason}")
    if dropped := sum(experiment.steps.dropped_counts().values()) - len(refusals):
        say(f"Dropped:     {counted(dropped, 'call')} with no usable reply")
    say(f"Store:       {experiment.database.path}")
    say("\nNo task has tested these lessons. Read them, export them, and measure the file:")
    say(f"  {command_line('lessons', *where)}")
    say(f"  {command_line('export', '--agents-md', 'AGENTS.md', *where)}")
    say(f"  {command_line('trial', 'AGENTS.md', '--tasks-path', 'tasks.jsonl')}")
